package spec

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"testing"
)

func FuzzBundle(f *testing.F) {
	f.Add([]byte(`{"process":{"env":["NVIDIA_VISIBLE_DEVICES=0"]},"root":{"path":"r"},"mounts":[{"destination":"/dev/shm"}],"x":[1]}`))
	f.Add([]byte(`{"hooks":{"createRuntime":[{"path":"/gpuhook-prestart","args":["a","--grant"],"env":["GPUHOOK_ADDED={"]}]}}`))
	f.Add([]byte(`{"process":null,"linux":null,"hooks":null}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		b := &Bundle{}
		if b.parse(data) != nil {
			return
		}
		// None of these may panic, whatever they make of it.
		_, _ = b.Request(DefaultPolicy())
		_, _ = b.Rootfs()
		_ = b.CheckStages()
		_, _ = b.Revert()
		_ = b.Apply(Edits{Env: []string{"A=1"}, Stage: CreateRuntime, Hook: Hook("/"+HookName, CreateRuntime, []string{"0"})})
		if !json.Valid(b.JSON()) {
			t.Errorf("edited to %s", b.JSON())
		}
	})
}

func FuzzState(f *testing.F) {
	f.Add([]byte(`{"id":"a","pid":7,"bundle":"/b","root":"/b/r"}`))
	f.Add([]byte(`{"pid":"7","bundle":"b"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		state, err := ReadState(bytes.NewReader(data))
		if err == nil && !filepath.IsAbs(state.Bundle) || err != nil && state != (State{}) {
			t.Errorf("got %+v, %v", state, err)
		}
	})
}
