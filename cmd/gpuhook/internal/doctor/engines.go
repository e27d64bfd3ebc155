package doctor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/daemon"
	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines"
)

// engine is one engine's check.
type engine struct {
	*checker
	name string
	// rootless is set if it is the calling user's own.
	rootless bool
	// files is empty unless readable is set.
	files    engines.Status
	readable bool
}

func (e *engine) sudo(command string) string {
	if e.rootless {
		return command
	}
	return "sudo " + command
}

func (e *engine) systemctl(verb string) string {
	if e.rootless {
		verb = "--user " + verb
	}
	return e.sudo("systemctl " + verb + " " + e.name)
}

// configure is the command that registers gpuhook, and has a daemon load that.
func (e *engine) configure() string {
	command := e.sudo("gpuhook configure " + e.name)
	if e.name != string(engines.Podman) {
		command += " && " + e.systemctl("restart")
	}
	return command
}

// readEngine reads an engine's files, and reports the entries in them that cannot work.
func (c *checker) readEngine(name engines.Engine, rootless bool) *engine {
	e := &engine{checker: c, name: string(name), rootless: rootless}
	host, err := engines.LocalHost()
	if err != nil {
		e.unseen(e.name, "its settings: %v", err)
		return e
	}
	if !rootless {
		host.UserConfig = ""
	}
	files, err := host.Inspect(name, "")
	switch {
	case errors.Is(err, fs.ErrPermission):
		e.unseen(e.name, "its settings, which need root: %v", err)
		return e
	case err != nil:
		e.fail(e.name, edit(host.ConfigFile(name)), "its settings are malformed: %v", err)
		return e
	}
	e.files, e.readable = files, true
	for _, entry := range files.Runtimes {
		switch {
		case entry.Ours && entry.Missing:
			e.fail(e.name, e.configure(), "the runtime %s in %s runs %s, which does not exist", entry.Name, entry.File, entry.Program)
		case entry.Toolkit && entry.Missing && entry.Name == files.Default:
			e.fail("toolkit", install(compatPackage), "no container can start, as the default runtime %s in %s runs %s, which does not exist", entry.Name, entry.File, entry.Program)
		case entry.Toolkit:
			e.warn("toolkit", install(compatPackage), "the runtime %s in %s still runs the toolkit's %s; remove that entry, or let gpuhook serve it", entry.Name, entry.File, entry.Program)
		}
	}
	for _, entry := range files.Hooks {
		switch remove := "sudo rm " + quote(entry.File); {
		case entry.Ours && entry.Missing:
			e.fail(e.name, e.configure(), "the hook %s runs %s, which does not exist", entry.File, entry.Program)
		case entry.Toolkit && entry.Missing:
			e.fail("toolkit", remove, "%s runs the hook %s, whose program %s does not exist", e.name, entry.File, entry.Program)
		case entry.Toolkit:
			e.warn("toolkit", remove, "%s still runs the toolkit's hook %s", e.name, entry.File)
		}
	}
	return e
}

// checkRegistered judges an engine by its files alone.
func (e *engine) checkRegistered() {
	ours := slices.DeleteFunc(slices.Concat(e.files.Runtimes, e.files.Hooks), func(entry engines.Entry) bool { return !entry.Ours })
	switch {
	case !e.readable:
	case len(ours) == 0:
		e.reportUnregistered()
	case !ours[0].Missing:
		e.ok(e.name, "gpuhook is registered in %s", ours[0].File)
	}
}

func (e *engine) reportUnregistered() {
	if hook := findProgram("nvidia-container-runtime-hook"); e.name == string(engines.Docker) && hook != "" && e.isOurs(hook) {
		e.ok(e.name, "it has no runtime gpuhook, but --gpus runs gpuhook as %s", hook)
		return
	}
	e.warn(e.name, e.configure(), "gpuhook is not registered with it")
}

// checkHookEngines checks the engines that have no daemon which can be asked.
func (c *checker) checkHookEngines(context.Context) {
	if findProgram("podman") != "" {
		c.readEngine(engines.Podman, plainUser()).checkRegistered()
	}
	if findProgram("crio") != "" {
		c.readEngine(engines.CRIO, false).checkRegistered()
		c.unseen("crio", "whether the running CRI-O has loaded its settings; `sudo crio status config` shows that")
	}
}

// found reports whether there is anything to check of a daemon.
func found(program string, socket daemon.Socket) bool {
	_, err := os.Stat(socket.Path)
	return findProgram(program) != "" || socket.Variable != "" || err == nil
}

func (c *checker) checkDocker(ctx context.Context) {
	docker := daemon.FindDocker()
	if !found("dockerd", docker.Socket) {
		return
	}
	e := c.readEngine(engines.Docker, docker.Rootless())
	if info, err := docker.Info(ctx); err != nil {
		e.reportNoAnswer(ctx, err)
	} else {
		e.checkLoaded(info)
	}
}

func (c *checker) checkContainerd(ctx context.Context) {
	containerd := daemon.FindContainerd()
	if !found("containerd", containerd.Socket) {
		return
	}
	e := c.readEngine(engines.Containerd, containerd.Rootless())
	info, err := containerd.Info(ctx)
	registered := e.files.Registered()
	// Docker brings a containerd, but names the runtime for each container itself.
	forDocker := !registered && findProgram("dockerd") != "" && findProgram("kubelet") == "" && containerd.Variable == ""
	switch {
	case forDocker && (err == nil || errors.Is(err, daemon.ErrNotRunning) || errors.Is(err, fs.ErrPermission)):
		e.ok(e.name, "gpuhook is not registered with it, which Docker does not need")
	case err != nil:
		e.reportNoAnswer(ctx, err)
	case info.Runtimes != nil:
		e.checkLoaded(info)
	case registered && e.files.CRIDisabled:
		e.warn(e.name, edit(e.files.Files[0]), "gpuhook is registered, but only the CRI plugin reads that, and disabled_plugins lists it")
	case registered:
		e.fail(e.name, e.systemctl("restart"), "gpuhook is registered, but the running containerd %s has no CRI plugin; `ctr plugins ls` says why", info.Version)
	default:
		e.ok(e.name, "containerd %s runs without its CRI plugin, so there is nothing to register", info.Version)
	}
}

// reportNoAnswer judges an engine by its files, and says why its daemon could not be asked.
func (e *engine) reportNoAnswer(ctx context.Context, err error) {
	e.checkRegistered()
	switch {
	case errors.Is(err, daemon.ErrNotRunning), errors.Is(err, daemon.ErrRemote), errors.Is(err, fs.ErrPermission):
		e.unseen(e.name, "what its daemon has loaded: %v", err)
	case ctx.Err() != nil:
		e.fail(e.name, e.systemctl("restart"), "its daemon does not answer in time: %v", err)
	default:
		e.fail(e.name, e.systemctl("status"), "its daemon does not answer properly: %v", err)
	}
}

// checkLoaded compares the files with what the daemon runs with. The daemon
// decides, since it may have been given other files or flags.
func (e *engine) checkLoaded(info daemon.Info) {
	for _, entry := range e.files.Runtimes {
		if entry.Ours && !entry.Missing && info.Runtimes[entry.Name].Program != entry.Program {
			e.fail(e.name, e.systemctl("restart"), "the runtime %s is in %s, but the running daemon has not loaded it", entry.Name, entry.File)
			return
		}
	}
	var loaded []string
	for _, name := range slices.Sorted(maps.Keys(info.Runtimes)) {
		if program := info.Runtimes[name].Program; program != "" && e.isOurs(findProgram(program)) {
			loaded = append(loaded, name)
		}
	}
	usual := info.Runtimes[info.Default]
	e.ok("cgroup", "%s uses the cgroup driver %s", e.name, cmp.Or(usual.CgroupDriver, "of its runtime"))
	if len(loaded) == 0 {
		if !e.files.Registered() {
			e.reportUnregistered()
		}
		return
	}
	switch ours := info.Runtimes[loaded[0]]; {
	case usual.CgroupDriver != "" && ours.CgroupDriver != usual.CgroupDriver:
		e.fail("cgroup", e.configure(), "%s's runtime %s uses the cgroup driver %s, but %s uses %s, so its pods will crash",
			e.name, loaded[0], ours.CgroupDriver, info.Default, usual.CgroupDriver)
	case e.files.IsDefault() && e.files.Default != info.Default:
		e.fail(e.name, e.systemctl("restart"), "%s is the default runtime in its settings, but the running daemon still uses %s", e.files.Default, info.Default)
	default:
		e.ok(e.name, "the running daemon, %s, has loaded the runtime %s; its default is %s", info.Version, loaded[0], info.Default)
	}
}
