// Package callers finds the running containers whose engine calls a given OCI
// runtime. An engine keeps the runtime's path for as long as a container runs,
// and calls it for each exec and signal, whatever its settings say by then.
//
// It reads what the engines' monitor processes have recorded, so it needs no
// daemon's socket, and sees the containers of rootless engines too. It changes nothing.
package callers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/internal/cmdline"
	"github.com/gpuhook/gpuhook/internal/hostfile"
	"github.com/gpuhook/gpuhook/internal/symlink"
)

// maxFile bounds what is read of a file. Any user can start a process that looks like a monitor.
const maxFile = 4 << 20

// Container is a container that has been started and not yet deleted from its runtime.
type Container struct {
	// Engine names the engine for a person.
	Engine string
	// Name is empty where the monitor does not know it, as under Docker.
	ID, Name string
	// Runtime is a path, or a name to look for in searchPath, the monitor's PATH.
	Runtime    string
	searchPath string
}

// Docker is the Engine of Docker's containers.
const Docker = "Docker"

// Of returns the containers that this user can see and that cannot be managed
// without program, which is an absolute path and may be a link.
func Of(program string) []Container {
	var all []Container
	namespaces := map[[2]uint64]bool{}
	processes, _ := filepath.Glob("/proc/[0-9]*") // The pattern is valid.
	for _, process := range processes {
		switch string(bytes.TrimSpace(read(process + "/comm"))) {
		case "containerd-shim": // The kernel cuts the name short.
			all = append(all, underContainerd(process, namespaces)...)
		case "conmon":
			all = append(all, underConmon(process))
		}
	}
	all = slices.DeleteFunc(all, func(c Container) bool { return c.ID == "" || !c.needs(program) })
	slices.SortFunc(all, func(a, b Container) int { return cmp.Or(cmp.Compare(a.Engine, b.Engine), cmp.Compare(a.ID, b.ID)) })
	// Each exec has a conmon of its own.
	return slices.CompactFunc(all, func(a, b Container) bool { return a.Engine == b.Engine && a.ID == b.ID })
}

// underContainerd lists the containers in a shim's namespace, unless that has
// been seen. A shim works in the bundle of one container but may serve a whole
// pod, and the bundles of a namespace share a directory.
func underContainerd(process string, seen map[[2]uint64]bool) (containers []Container) {
	// The kernel resolves this in the shim's mount namespace, so it must not be cleaned.
	dir := process + "/cwd/../"
	var st unix.Stat_t
	if unix.Stat(dir, &st) != nil || seen[[2]uint64{st.Dev, st.Ino}] {
		return nil
	}
	seen[[2]uint64{st.Dev, st.Ino}] = true
	engine := Docker
	if namespace := cmdline.Value(list(process, "cmdline"), "-namespace"); !strings.HasPrefix(namespace, "moby") {
		engine = "containerd, namespace " + namespace
	}
	searchPath := pathOf(process)
	bundles, _ := os.ReadDir(dir) // The shim may have ended.
	for _, entry := range bundles {
		bundle := dir + entry.Name()
		var options struct {
			BinaryName string `json:"binary_name"`
		}
		var config struct{ Annotations map[string]string }
		if json.Unmarshal(read(bundle+"/options.json"), &options) != nil {
			continue
		}
		_ = json.Unmarshal(read(bundle+"/config.json"), &config) // The ID is enough to find the container.
		const cri = "io.kubernetes.cri."
		notes := config.Annotations
		name := cmp.Or(notes["nerdctl/name"], filepath.Join(notes[cri+"sandbox-namespace"], notes[cri+"sandbox-name"], notes[cri+"container-name"]))
		containers = append(containers, Container{engine, entry.Name(), name, unwrap(cmp.Or(options.BinaryName, "runc")), searchPath})
	}
	return containers
}

func underConmon(process string) Container {
	args := list(process, "cmdline")
	return Container{
		Engine: "Podman or CRI-O", ID: cmdline.Value(args, "-c", "--cid"), Name: cmdline.Value(args, "-n", "--name"),
		Runtime: cmdline.Value(args, "-r", "--runtime"), searchPath: pathOf(process),
	}
}

// unwrap returns the program in the script that Docker writes for a runtime with runtimeArgs.
func unwrap(runtime string) string {
	if filepath.Base(filepath.Dir(runtime)) != "runtimes" {
		return runtime
	}
	script, ok := strings.CutPrefix(string(read(runtime)), "#!/bin/sh\n")
	if words := strings.Fields(strings.TrimPrefix(script, "exec ")); ok && len(words) > 0 {
		return words[0]
	}
	return runtime
}

// needs tells whether the container's runtime is reached only through program.
// A bare name is looked up at each call, so another program of that name will do.
func (c Container) needs(program string) bool {
	if filepath.IsAbs(c.Runtime) {
		return leadsThrough(c.Runtime, program)
	}
	needed := false
	for _, dir := range filepath.SplitList(c.searchPath) {
		file := filepath.Join(dir, c.Runtime)
		if leadsThrough(file, program) {
			needed = true
		} else if unix.Access(file, unix.X_OK) == nil {
			return false
		}
	}
	return needed
}

// leadsThrough tells whether file is program, or a link that gets to its target by way of program.
func leadsThrough(file, program string) (passed bool) {
	wanted, _ := os.Lstat(program)
	symlink.Follow(file, func(name string) string {
		info, _ := os.Lstat(name)
		passed = passed || os.SameFile(info, wanted)
		target, _ := os.Readlink(name)
		return target
	})
	return passed
}

// list returns a process's arguments or its environment, from the file of that name.
func list(process, name string) []string {
	return strings.Split(string(read(process+"/"+name)), "\x00")
}

func pathOf(process string) string { return cmdline.Value(list(process, "environ"), "PATH") }

// read returns the start of a regular file, or nothing, since a process can end at any time.
func read(name string) []byte {
	data, _ := hostfile.Read(name, maxFile)
	return data
}
