package spec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
)

// Stage is the point in a container's creation at which a hook runs. Its
// value is the key of that stage's list under "hooks" in config.json.
type Stage string

// The stages at which a container can be prepared.
const (
	Prestart        Stage = "prestart"
	CreateRuntime   Stage = "createRuntime"
	CreateContainer Stage = "createContainer"
)

// State is the part of the OCI state that a hook needs.
type State struct {
	ID string `json:"id"`
	// PID is meaningless at CreateContainer: runc gives the number inside the
	// container and crun gives 0.
	PID    int    `json:"pid"`
	Bundle string `json:"bundle"`
	// Root is not in the specification. Only crun sends it.
	Root string `json:"root"`
}

// ReadState reads the state that a runtime writes to a hook's standard input.
// It may be of any size, since it carries all of the container's annotations.
func ReadState(r io.Reader) (State, error) {
	var state State
	data, err := readDocument(r)
	if err == nil {
		err = decode(data, &state)
	}
	if err != nil {
		if scanned, ok := scanState(io.MultiReader(bytes.NewReader(data), r)); ok {
			state, err = scanned, nil
		}
	}
	if err == nil && !filepath.IsAbs(state.Bundle) {
		err = errors.New(`"bundle" must be an absolute path`)
	}
	// crun reports its working directory, which it loses when it prepares devices
	// for a user namespace. The container's process, not yet pivoted, still has it.
	if err == nil && state.Bundle == "/" && state.Root != "" && state.PID > 1 {
		state.Bundle, err = os.Readlink("/proc/" + strconv.Itoa(state.PID) + "/cwd")
	}
	if err != nil {
		return State{}, fmt.Errorf("read container state: %w", err)
	}
	return state, nil
}

// scanState reads a state that is beyond the decoder's limits, and reports
// whether it has the fields that a hook needs.
func scanState(r io.Reader) (state State, ok bool) {
	s := newScanner(r)
	var badPID error
	s.object(fields{
		"id":     func() { state.ID = s.text() },
		"pid":    func() { state.PID, badPID = strconv.Atoi(s.text()) },
		"bundle": func() { state.Bundle = s.text() },
		"root":   func() { state.Root = s.text() },
	})
	return state, s.err == nil && badPID == nil && state.Bundle != ""
}
