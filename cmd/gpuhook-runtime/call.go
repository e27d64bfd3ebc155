package main

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// call is what the shim needs to know of a runtime's command line. runc and
// runsc read theirs as Go's package flag does: one dash or two, and only whole
// names. crun uses glibc's argp: a long name may be shortened, and letters may
// be joined to each other and to a value. The shim reads both forms, and leaves
// it to the runtime to refuse a line that it does not accept.
type call struct {
	// args is the whole line, and globals the part before the command.
	args, globals []string
	// crun is set if the runtime is crun. It decides the few spellings that the two forms read differently.
	crun           bool
	command, id    string
	bundle, config string
	// configAt is the index of the argument that ends with config.
	configAt       int
	log, logFormat string
	debug          bool
	// help is set if the runtime will only print its help or its version.
	help bool
}

// flagNames lists long flags, before the command or after it.
type flagNames struct {
	// crun holds the flags that crun lets a user shorten. The first that fits is
	// taken: where several of one command's do, crun refuses the line.
	crun []string
	// valued holds the flags whose value may be the next argument, however that is spelt.
	valued []string
}

var (
	// --rootless is in neither list: it has a value in runc and crun, and none in runsc.
	globalFlags = flagNames{
		crun:   []string{"cgroup-manager", "debug", "help", "log", "log-format", "log-level", "root", "usage", "version"},
		valued: []string{"cgroup-manager", "criu", "debug-command", "debug-log", "host-uds", "log", "log-format", "log-level", "root"},
	}
	commandFlags = flagNames{
		crun: []string{
			"bundle", "console-socket", "config", "help", "image-path", "lsm-mount-context", "lsm-profile", "manage-cgroups-mode",
			"network-lock", "parent-path", "pid-file", "preserve-fds", "usage", "work-path",
		},
		valued: []string{
			"b", "bundle", "config", "console-socket", "empty-ns", "image-path", "lsm-mount-context", "lsm-profile",
			"manage-cgroups-mode", "network-lock", "page-server", "parent-path", "pid-file", "pidfd-socket", "preserve-fds",
			"status-fd", "work-path",
		},
	}
	// commands are those of runc and crun, and those of runsc that take free-form arguments.
	commands = []string{
		"checkpoint", "create", "debug", "delete", "do", "events", "exec", "features", "help", "kill", "list", "mounts", "pause",
		"port-forward", "ps", "restore", "resume", "run", "spec", "start", "state", "trace", "update", "wait",
	}
)

func parseCall(args []string, crun bool) call {
	c := call{args: args, crun: crun}
	flagsEnded := false
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--" && !flagsEnded:
			flagsEnded = true
		case isFlag(arg) && !flagsEnded:
			i = c.readFlag(i)
		case c.command == "":
			c.command, c.globals, flagsEnded = arg, args[:i], false
		case c.id == "":
			c.id = arg
		}
	}
	return c
}

func isFlag(arg string) bool { return len(arg) > 1 && arg[0] == '-' }

// readFlag reads the flag at args[i], and returns the index of its last argument.
func (c *call) readFlag(i int) int {
	global, names := c.command == "", commandFlags
	if global {
		names = globalFlags
	}
	name, value, joined := c.splitFlag(c.args[i], names)
	if !joined && i+1 < len(c.args) {
		next := c.args[i+1]
		// runsc has about a hundred global flags, and gains more with each release.
		// The word after one that we do not know is its value, unless it is a command.
		if slices.Contains(names.valued, name) || global && !slices.Contains(names.crun, name) && !isFlag(next) && !slices.Contains(commands, next) {
			i, value = i+1, next
		}
	}
	// Go's flags also take --help=false.
	on, err := strconv.ParseBool(value)
	on = on || err != nil
	switch {
	case slices.Contains([]string{"help", "h", "?", "usage"}, name), global && slices.Contains([]string{"version", "v", "V"}, name):
		c.help = c.help || on
	case global && name == "debug":
		c.debug = on
	case global && name == "log":
		// crun also takes journald:ID and syslog:ID, which are no files.
		if !strings.HasPrefix(value, "journald:") && !strings.HasPrefix(value, "syslog:") {
			c.log = strings.TrimPrefix(value, "file:")
		}
	case global && name == "log-format":
		c.logFormat = value
	case !global && (name == "bundle" || name == "b"):
		c.bundle = value
	case !global && name == "config":
		c.config, c.configAt = value, i
	}
	return i
}

// splitFlag returns a flag's whole name, and its value if that is in the same argument.
func (c *call) splitFlag(arg string, names flagNames) (name, value string, joined bool) {
	name, value, joined = strings.Cut(strings.TrimLeft(arg, "-"), "=")
	known := slices.Contains(names.valued, name)
	if strings.HasPrefix(arg, "--") {
		if at := slices.IndexFunc(names.crun, func(whole string) bool { return strings.HasPrefix(whole, name) }); at >= 0 && !known {
			name = names.crun[at]
		}
		return name, value, joined
	}
	// -d is crun's only letter that takes no value and lets the command go on.
	letters := strings.TrimLeft(arg[1:], "d")
	long, rest := "", ""
	if letters != "" {
		long, rest = map[byte]string{'b': "bundle", 'f': "config", '?': "help"}[letters[0]], letters[1:]
	}
	if c.command == "" || long == "" {
		return name, value, joined
	}
	// To crun, -bundle names the directory "undle". It may be installed under any
	// name, so its reading also holds for an unknown flag if there is such a file.
	if c.crun || !known && (rest == "" || exists(rest)) {
		return long, rest, rest != ""
	}
	return name, value, joined
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

// namesConfig reports whether the runtime reads another file than the bundle's config.json.
func (c *call) namesConfig() bool { return c.config != "" && c.config != "config.json" }

// replaceConfig makes the runtime read file in place of the one that the line names.
func (c *call) replaceConfig(file string) {
	c.args = slices.Clone(c.args)
	c.args[c.configAt] = strings.TrimSuffix(c.args[c.configAt], c.config) + file
	c.config = file
}
