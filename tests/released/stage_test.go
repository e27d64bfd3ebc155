package released

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/spf13/pflag"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// A stage is the host on which a transcript runs. It has these paths:
//
//	/bundle                  a bundle whose image has gcc; its layer lasts from step to step
//	/tools                   the release's copy of testdata/tools, also in the containers
//	/source/packaging        from the source tree under test
//	/usr/local/bin/program   tools/program.go, compiled against that tree
type stage struct {
	t      *testing.T
	host   *simtest.Host
	bundle *simtest.Bundle
	// base is the spec before a step changes it, as JSON.
	base []byte
}

func newStage(t *testing.T, r release, tr *transcript) *stage {
	t.Helper()
	h := newHost(t)
	b := h.NewBundle(simhost.BundleOptions{Image: assets.CompilerImage})
	// The bundle's own ID depends on the order of the tests.
	b.Spec.Hostname, b.Spec.Linux.CgroupsPath = "container", "/container"
	b.Spec.Mounts = append(b.Spec.Mounts, bindMount("/tools", "/tools"))
	base, err := json.Marshal(b.Spec)
	simtest.Check(t, err)

	copyDir(t, h, r.path("tools"), "/tools")
	copyDir(t, h, filepath.Join(sourceDir(t), "packaging"), "/source/packaging")
	program, err := buildProgram(sourceDir(t), r)
	simtest.Check(t, err)
	h.WriteFile(simhost.BinDir+"/program", program, 0o755)
	h.Sh(fmt.Sprintf("ln -s %s /bundle; ln -s %s/bin/kustomize %s", b.Dir, simtest.AssetDir(t, assets.Kustomize), simhost.BinDir))
	for _, file := range tr.files {
		if filepath.IsAbs(file.Name) {
			h.WriteFile(file.Name, string(file.Data), 0o644)
		}
	}
	restoreStored(t, h, tr.files)
	return &stage{t, h, b, base}
}

func bindMount(source, destination string) specs.Mount {
	return specs.Mount{Type: "bind", Source: source, Destination: destination, Options: []string{"rbind", "ro"}}
}

// programs holds, for each release, a function that builds its program once.
var programs sync.Map

// buildProgram compiles a release's program against source, and returns the binary.
// The file is outside that module, so it can import only what a user's program can.
func buildProgram(source string, r release) (string, error) {
	build, _ := programs.LoadOrStore(r, sync.OnceValues(func() (string, error) {
		file, err := filepath.Abs(r.path("tools/program.go"))
		if err != nil {
			return "", err
		}
		dir, err := os.MkdirTemp("", "released")
		if err != nil {
			return "", err
		}
		defer os.RemoveAll(dir)
		built := filepath.Join(dir, "program")
		if out, err := exec.Command("go", "-C", source, "build", "-ldflags=-s -w", "-o", built, file).CombinedOutput(); err != nil {
			return "", fmt.Errorf("build the program of release %s: %w\n%s", r, err, out)
		}
		data, err := os.ReadFile(built)
		return string(data), err
	}))
	return build.(func() (string, error))()
}

// step runs a step of a transcript, and returns the facts in its standard output.
func (s *stage) step(text string) ([]string, error) {
	prefix, command, _ := strings.Cut(text, "$ ")
	var r simhost.Result
	var err error
	if flags, inContainer := strings.CutPrefix(prefix, "run "); inContainer {
		r, err = s.container(strings.Fields(flags), command)
	} else {
		r = s.host.Run(simhost.Cmd{Args: []string{"bash", "-eo", "pipefail", "-c", command}})
		err = r.Err()
	}
	// Debian's driver is updated from time to time.
	return factsOf(strings.ReplaceAll(r.Stdout, simtest.DefaultMachine(s.t).DriverVersion, "DRIVER_VERSION")), err
}

// container writes a new config.json, as an engine does at each start, and runs the command in it.
func (s *stage) container(args []string, command string) (simhost.Result, error) {
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	via := flags.String("via", "shim", "the entry point: shim, a hook's stage, or plain for none")
	runtime := flags.String("runtime", "runc", "runc or crun")
	env := flags.StringArrayP("env", "e", nil, "a variable")
	devices := flags.StringArray("device", nil, "a CDI device")
	volume := flags.String("volume", "", "a bind mount, as SOURCE:DESTINATION")
	annotations := flags.StringToString("annotation", nil, "an annotation, as KEY=VALUE")
	user := flags.Uint32("user", 0, "the UID")
	admin := flags.Bool("admin", false, "add CAP_SYS_ADMIN to the bounding set")
	readOnly := flags.Bool("read-only", false, "make the root read-only, with a tmpfs at /tmp")
	refused := flags.Bool("refused", false, "the start must fail")
	if err := flags.Parse(args); err != nil {
		return simhost.Result{}, err
	}
	var config specs.Spec
	simtest.Check(s.t, json.Unmarshal(s.base, &config))
	process := config.Process
	process.Env = append(process.Env, *env...)
	config.Annotations = *annotations
	if source, destination, ok := strings.Cut(*volume, ":"); ok {
		config.Mounts = append(config.Mounts, bindMount(source, destination))
	}
	if *user != 0 {
		process.User = specs.User{UID: *user, GID: *user}
		process.Capabilities.Effective, process.Capabilities.Permitted = nil, nil
	}
	if *readOnly {
		config.Root.Readonly = true
		config.Mounts = append(config.Mounts, specs.Mount{Type: "tmpfs", Source: "tmpfs", Destination: "/tmp"})
	}
	if *admin {
		process.Capabilities.Bounding = append(process.Capabilities.Bounding, "CAP_SYS_ADMIN")
	}
	if len(*devices) > 0 {
		err := s.host.Host.Do(func() error {
			cache, _ := cdi.NewCache(cdi.WithAutoRefresh(false)) // It never returns an error.
			_, err := cache.InjectDevices(&config, *devices...)
			return err
		})
		if err != nil {
			return simhost.Result{}, err
		}
	}
	s.bundle.Spec = &config
	r := s.bundle.Run(simhost.Via{Door: simhost.Door(*via), Runtime: simhost.Runtime(*runtime)}, "sh", "-ec", command)
	if !*refused {
		return r, r.Err()
	}
	if r.ExitCode == 0 {
		return r, errors.New("the container was not refused")
	}
	return r, nil
}
