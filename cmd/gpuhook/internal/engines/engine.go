// Package engines registers gpuhook with container engines by editing their
// settings, undoes that, and reports what an engine's settings say.
//
// A run first edits every file in memory, so that a refusal changes nothing.
// What it changed is kept in a record, which Unconfigure follows backwards.
// It writes only the engines' files and its own state directory, and restarts no engine.
package engines

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines/internal/document"
)

// Engine is a container engine, by its name on the command line.
type Engine string

// The engines that can be configured.
const (
	Docker     Engine = "docker"
	Containerd Engine = "containerd"
	Podman     Engine = "podman"
	CRIO       Engine = "crio"
)

// All lists the engines.
func All() []Engine { return []Engine{Docker, Containerd, Podman, CRIO} }

// Parse checks an engine's name.
func Parse(name string) (Engine, error) {
	if name == "cri-o" {
		return CRIO, nil
	}
	if !slices.Contains(All(), Engine(name)) {
		return "", fmt.Errorf("unknown engine %q: use docker, containerd, podman or crio", name)
	}
	return Engine(name), nil
}

// usualName is the name that engines know us by, unless a request gives another.
const usualName = "gpuhook"

const (
	runtimeProgram = "gpuhook-runtime"
	hookProgram    = "gpuhook-prestart"
	dropInName     = "99-gpuhook.conf"
)

type (
	key   = document.Key
	table = document.Table
)

// Host says where a machine keeps things.
type Host struct {
	Etc        string // /etc
	Share      string // /usr/share
	UserConfig string // a plain user's XDG config directory; empty for root
	StateDir   string // records and backups
	BinDir     string // our programs
}

// LocalHost describes this machine, for the calling user.
func LocalHost() (Host, error) {
	self, err := os.Executable()
	if err != nil {
		return Host{}, fmt.Errorf("find own program: %w", err)
	}
	host := Host{Etc: "/etc", Share: "/usr/share", StateDir: "/var/lib/gpuhook/engines", BinDir: filepath.Dir(self)}
	if os.Geteuid() == 0 {
		return host, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return Host{}, fmt.Errorf("find home folder: %w", err)
	}
	host.UserConfig = cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config"))
	host.StateDir = filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local/state")), "gpuhook/engines")
	return host, nil
}

// ConfigFile returns the file that is edited when a request names none. A
// plain user gets the rootless engine's, except for CRI-O, which has none.
func (h Host) ConfigFile(engine Engine) string {
	base := cmp.Or(h.UserConfig, h.Etc)
	switch engine {
	case Docker:
		return filepath.Join(base, "docker/daemon.json")
	case Containerd:
		return filepath.Join(base, "containerd/config.toml")
	case Podman:
		return filepath.Join(base, "containers/containers.conf.d", dropInName)
	default:
		return filepath.Join(h.Etc, "crio/crio.conf.d", dropInName)
	}
}

// site is one set of an engine's settings, known by the file given as --config.
type site struct {
	engine Engine
	config string
}

func (h Host) site(engine Engine, config string) (site, error) {
	engine, err := Parse(string(engine))
	if err != nil {
		return site{}, err
	}
	config, err = filepath.Abs(cmp.Or(config, h.ConfigFile(engine)))
	return site{engine, config}, err
}

// restartAdvice says how a change to the engine's files takes effect.
func (h Host) restartAdvice(engine Engine) string {
	switch {
	case engine == Podman:
		return "Podman needs no restart, unless its API service (podman.service) is running."
	case h.UserConfig != "" && engine != CRIO:
		return fmt.Sprintf("Restart the rootless %[1]s to apply this: systemctl --user restart %[1]s\n"+
			"For the system's %[1]s, run gpuhook as root.", engine)
	}
	return fmt.Sprintf("Restart %[1]s to apply this: systemctl restart %[1]s", engine)
}
