package main

import (
	"path/filepath"
	"slices"
	"strings"
)

// call is what the shim needs to know of a runc or crun command line.
type call struct {
	// globals are the arguments before the command.
	globals        []string
	command, id    string
	bundle, config string
	log, logFormat string
	debug, help    bool
}

// These flags take a value, which may be the next argument and may be spelled
// like a command or a flag.
var (
	globalValueFlags  = []string{"root", "log", "log-format", "log-level", "rootless", "criu", "cgroup-manager"}
	commandValueFlags = []string{
		"bundle", "b", "config", "f", "console-socket", "pid-file", "pidfd-socket", "preserve-fds",
		"image-path", "work-path", "parent-path", "page-server", "status-fd", "manage-cgroups-mode", "empty-ns",
		"lsm-profile", "lsm-mount-context", "network-lock",
	}
)

func parseCall(args []string) call {
	c := call{bundle: "."}
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if arg == "--" {
			continue
		}
		if len(arg) < 2 || arg[0] != '-' {
			if c.command == "" {
				c.command, c.globals = arg, args[:i]
			} else if c.id == "" {
				c.id = arg
			}
			continue
		}
		name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		takesValue := commandValueFlags
		if c.command == "" {
			takesValue = globalValueFlags
		}
		switch {
		case slices.Contains(takesValue, name):
			if !joined && i+1 < len(args) {
				i++
				value = args[i]
			}
		case c.command != "" && (arg[1] == 'b' || arg[1] == 'f') && strings.ContainsAny(arg, "/."):
			name, value = arg[1:2], arg[2:] // crun takes -b/path.
		}
		c.set(name, value)
	}
	return c
}

func (c *call) set(name, value string) {
	global := c.command == ""
	switch {
	case name == "help" || name == "h" || name == "?" || name == "usage":
		c.help = true
	case global && name == "debug":
		c.debug = value != "false"
	case global && name == "log":
		// crun also takes journald:ID and syslog:ID, which are no files.
		if !strings.HasPrefix(value, "journald:") && !strings.HasPrefix(value, "syslog:") {
			c.log = strings.TrimPrefix(value, "file:")
		}
	case global && name == "log-format":
		c.logFormat = value
	case !global && (name == "bundle" || name == "b") && value != "":
		c.bundle = value
	case !global && (name == "config" || name == "f"):
		c.config = value
	}
}

// configFile is the file that the runtime will read. crun resolves a relative
// --config before it changes to the bundle.
func (c *call) configFile() string {
	if c.config != "" && c.config != "config.json" {
		return c.config
	}
	return filepath.Join(c.bundle, "config.json")
}
