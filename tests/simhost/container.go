package simhost

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// A Door is the way in which a container reaches gpuhook.
type Door string

// The three hook doors register "gpuhook-prestart STAGE" at that stage.
const (
	Plain           Door = "plain" // the runtime alone
	Prestart        Door = "prestart"
	CreateRuntime   Door = "createRuntime"
	CreateContainer Door = "createContainer"
	Shim            Door = "shim" // gpuhook-runtime, with only the chosen runtime on its PATH
)

// A Runtime is the name of an OCI runtime on the host's PATH.
type Runtime string

// The runtimes of every host.
const (
	Runc        Runtime = "runc" // 1.1
	RuncCurrent Runtime = "runc-1.4"
	Crun        Runtime = "crun"     // 1.21
	CrunOld     Runtime = "crun-1.8" // use on V1 hosts only
)

// Via says how to start a container. The default runtime is Runc.
type Via struct {
	Door    Door
	Runtime Runtime
}

// String is a name for a subtest.
func (v Via) String() string {
	return fmt.Sprintf("%s-%s", cmp.Or(v.Door, Plain), cmp.Or(v.Runtime, Runc))
}

// Run runs the container to its end, with args as its command if there are any.
// A start that is refused is not an error, but a Result with a non-zero exit code.
// A bundle can be run again, and keeps its Layer.
func (b *Bundle) Run(via Via, args ...string) (Result, error) {
	return b.launch(via, args, "run")
}

// Start is Run for a container that stays in the background. Follow it with
// Call(via, "exec", b.ID, ...) and the like. It ends with the host at the latest.
func (b *Bundle) Start(via Via, args ...string) (Result, error) {
	return b.launch(via, args, "run", "--detach")
}

func (b *Bundle) launch(via Via, args []string, verb ...string) (Result, error) {
	if len(args) > 0 {
		b.Spec.Process.Args = args
	}
	if err := b.WriteSpec(via); err != nil {
		return Result{}, err
	}
	return b.Call(via, append(verb, "--bundle", b.Dir, b.ID)...)
}

// WriteSpec writes Spec, with the door's hook, to Dir/config.json. Spec itself stays as it is.
func (b *Bundle) WriteSpec(via Via) error {
	data, err := json.Marshal(b.Spec)
	if err != nil {
		return err
	}
	s := specs.Spec{Annotations: map[string]string{}}
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	hooks := cmp.Or(s.Hooks, &specs.Hooks{})
	stages := map[Door]*[]specs.Hook{
		Prestart:        &hooks.Prestart, //nolint:staticcheck // Docker's --gpus still uses this stage
		CreateRuntime:   &hooks.CreateRuntime,
		CreateContainer: &hooks.CreateContainer,
	}
	if list := stages[via.Door]; list != nil {
		*list = append(*list, specs.Hook{
			Path: BinDir + "/gpuhook-prestart", Args: []string{"gpuhook-prestart", string(via.Door)}, Env: []string{"PATH=" + defaultPath},
		})
		s.Hooks = hooks
	}
	if via.Runtime == Crun || via.Runtime == CrunOld {
		s.Annotations["run.oci.hooks.stderr"] = b.hookLog()
	}
	if data, err = json.Marshal(s); err != nil {
		return err
	}
	path := b.Dir + "/config.json"
	return b.host.Do(func() error {
		return errors.Join(os.WriteFile(path, data, 0o644), os.Chown(path, b.uid, b.uid))
	})
}

// Command returns the command that calls the runtime, or the shim, with an
// engine's global flags and then args. Change it and pass it to Host.Run.
func (b *Bundle) Command(via Via, args ...string) Cmd {
	runtime := string(cmp.Or(via.Runtime, Runc))
	c := Cmd{UID: b.uid, Args: append([]string{runtime, "--log", b.runtimeLog(), "--log-format", "json"}, args...)}
	if via.Door == Shim {
		c.Args[0], c.Env = "gpuhook-runtime", []string{"PATH=/usr/libexec/runtimes/" + runtime}
	}
	return c
}

// Call runs Command, and adds to the result what that call logged.
func (b *Bundle) Call(via Via, args ...string) (Result, error) {
	r, err := b.host.Run(b.Command(via, args...))
	if err != nil {
		return r, err
	}
	err = b.host.Do(func() error {
		log, err := takeFile(b.runtimeLog())
		if err != nil {
			return err
		}
		for line := range strings.Lines(log) {
			var entry struct{ Msg string }
			if json.Unmarshal([]byte(line), &entry) == nil {
				line = entry.Msg + "\n"
			}
			r.RuntimeLog += line
		}
		r.HookStderr, err = takeFile(b.hookLog())
		return err
	})
	return r, err
}

func (b *Bundle) runtimeLog() string { return b.Dir + "/log.json" }
func (b *Bundle) hookLog() string    { return b.Dir + "/hook.log" }

// takeFile reads and removes a file, if there is one.
func takeFile(path string) (string, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), errors.Join(err, os.Remove(path))
}
