package explain

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/daemon"
	"github.com/gpuhook/gpuhook/internal/cmdline"
	"github.com/gpuhook/gpuhook/internal/proc"
)

// daemonTimeout is how long each engine may take to look a container up.
const daemonTimeout = 10 * time.Second

// container is what a runtime's state says of one.
type container struct {
	id, bundle string
	pid        int
}

// stateDirs are where runc and crun keep a directory for each container: by
// themselves or under Podman, CRI-O, containerd and Docker.
var stateDirs = [...]string{"runc", "crun", "crio-*", "containerd/runc/*", "docker/runtime-*/*"}

// running lists the containers in the runtimes' states, which serves every engine alike.
func running() []container {
	var all []container
	for _, base := range []string{"/run", daemon.RuntimeDir()} {
		for _, pattern := range stateDirs {
			dirs, _ := filepath.Glob(filepath.Join(base, pattern, "*")) // A bad pattern matches nothing.
			for _, dir := range dirs {
				if c := readState(dir); c.pid > 0 && mountNamespace(c.pid) != "" {
					all = append(all, c)
				}
			}
		}
	}
	return all
}

func readState(dir string) container {
	var state struct {
		// crun's
		PID     int
		Bundle  string
		Started json.Number `json:"process-start-time"`
		// runc's
		InitPID     int         `json:"init_process_pid"`
		InitStarted json.Number `json:"init_process_start"`
		Config      struct{ Labels []string }
	}
	for _, name := range []string{"state.json", "status"} {
		if data, err := os.ReadFile(filepath.Join(dir, name)); err == nil && json.Unmarshal(data, &state) == nil {
			break
		}
	}
	c := container{filepath.Base(dir), cmp.Or(state.Bundle, cmdline.Value(state.Config.Labels, "bundle")), cmp.Or(state.PID, state.InitPID)}
	// The state outlives the container, whose pid may be another process's by now.
	stat, err := proc.ReadStat(strconv.Itoa(c.pid))
	if err != nil || strconv.FormatUint(stat.Started, 10) != string(cmp.Or(state.Started, state.InitStarted)) {
		return container{}
	}
	return c
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func mountNamespace(pid int) string {
	link, _ := os.Readlink(procFile(pid, "ns/mnt"))
	return link
}

// monitorName returns the name that Podman gave a container, from the command
// line of its conmon. Running podman would set up its storage, which is a change.
func (c container) monitorName() string {
	stat, _ := proc.ReadStat(strconv.Itoa(c.pid)) // A process that has ended has no name to find.
	data, _ := os.ReadFile(procFile(stat.Parent, "cmdline"))
	args := strings.Split(string(data), "\x00")
	if filepath.Base(args[0]) != "conmon" {
		return ""
	}
	return cmdline.Value(args, "-n", "--name")
}

// containerOf returns the container that a process is in, or nothing if no state names it.
func containerOf(pid int) (container, error) {
	namespace, err := os.Readlink(procFile(pid, "ns/mnt"))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return container{}, fmt.Errorf("read process %d: there is none; give the pid that the host sees, as `docker inspect` shows it", pid)
	case err != nil:
		return container{}, fmt.Errorf("read process %d: %w; run as root", pid, errors.Unwrap(err))
	case namespace == mountNamespace(os.Getpid()):
		return container{}, fmt.Errorf("read process %d: it is not in a container", pid)
	}
	for _, c := range running() {
		if mountNamespace(c.pid) == namespace {
			return c, nil
		}
	}
	return container{}, nil
}

// findContainer returns the first process of a container. As in the engines, a
// whole id comes before a name, and a name before the start of an id.
func findContainer(ctx context.Context, name string) (int, error) {
	all := running()
	matching := func(match func(container) bool) []container {
		return slices.DeleteFunc(slices.Clone(all), func(c container) bool { return !match(c) })
	}
	found := matching(func(c container) bool { return c.id == name || c.monitorName() == name })
	var unasked []string
	for _, ask := range []func(context.Context, string) (int, bool, error){daemon.FindDocker().Container, daemon.FindContainerd().Container} {
		if len(found) > 0 {
			break
		}
		ctx, cancel := context.WithTimeout(ctx, daemonTimeout)
		pid, known, err := ask(ctx, name)
		cancel()
		switch {
		case known && pid > 0:
			return pid, nil
		case errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0: // The advice to run as root covers it.
		case err != nil && !errors.Is(err, daemon.ErrNotRunning):
			unasked = append(unasked, err.Error())
		case known:
			return 0, fmt.Errorf("find container %q: it is not running; start it, or give its files with --rootfs", name)
		}
	}
	if len(found) == 0 {
		found = matching(func(c container) bool { return strings.HasPrefix(c.id, name) })
	}
	switch len(found) {
	case 1:
		return found[0].pid, nil
	case 0:
		cause := "no running container has that name or id"
		if os.Geteuid() != 0 {
			cause = "this user can see no running container with that name or id; run as root to see all"
		}
		return 0, fmt.Errorf("find container %q: %s", name, strings.Join(append([]string{cause}, unasked...), "; "))
	}
	var ids []string
	for _, c := range found {
		ids = append(ids, fmt.Sprintf("%.12s (pid %d)", c.id, c.pid))
	}
	return 0, fmt.Errorf("find container %q: it could be %s; give more of the id, or --pid", name, strings.Join(ids, " or "))
}
