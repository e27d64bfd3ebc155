// Command gpuhook-runtime wraps runc or crun. When a container that asks for
// GPUs is created, it adds their devices and gpuhook's hook to the bundle. In
// every case it then becomes the runtime, with the same arguments, so that
// descriptors, signals and the exit status need no forwarding. It writes
// only the container's configuration, its logs and the discovery cache; a request
// may also make it load a kernel module.
//
//go:debug updatemaxprocs=0
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/gpuhook/gpuhook/cmd/internal/logging"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

func main() {
	started := time.Now()
	// The toolkit's variable can be trusted: the shim's environment is the engine's, never the image's.
	host := hook.Load(hook.Options{ToolkitConfigFile: os.Getenv("NVIDIA_CTK_CONFIG_FILE_PATH")})
	runtime, err := findRuntime(host.Runtimes())
	call := parseCall(os.Args[1:], isCrun(runtime))
	// Most calls are only passed on, and need no logger.
	if err == nil && !call.help {
		switch call.command {
		case "create", "run", "restore":
			err = editBundle(host, &call, started)
		case "checkpoint":
			err = checkCheckpoint(runtime, call)
		}
	}
	if err == nil {
		err = fmt.Errorf("run %s: %w", runtime, syscall.Exec(runtime, append([]string{runtime}, call.args...), os.Environ()))
	}
	newLogger(host, &call).Error(err)
	os.Exit(1)
}

// newLogger returns a logger that also writes where the call tells the runtime to.
func newLogger(host *hook.Host, call *call) *logrus.Entry {
	options := logging.Options{
		Level: host.Settings.Log.Level, File: host.Settings.Log.File,
		RuntimeLog: call.log, RuntimeFormat: call.logFormat, Syslog: logrus.ErrorLevel,
	}
	if call.debug {
		options.Level = "debug"
	}
	return logging.New(options).WithField("program", "shim")
}

// checkCheckpoint refuses what would fail deep inside CRIU: the runtime tells
// it only of the mounts in the spec, and the hook's are not there.
func checkCheckpoint(runtime string, call call) error {
	// If the container cannot be found, the runtime will say so in its own words.
	out, _ := exec.Command(runtime, slices.Concat(call.globals, []string{"state", call.id})...).Output()
	var state spec.State
	_ = json.Unmarshal(out, &state)
	if prepared, _ := hook.Prepared(state.PID); prepared {
		return errors.New("checkpoint is not supported for a container that gpuhook prepared: CRIU cannot save the driver, header and cache mounts, which are not in the spec")
	}
	return nil
}
