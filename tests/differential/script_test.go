package differential

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A script is a shell file that lines starting with "#:" divide into steps. All
// steps run under "sh -e" on one layer, each in a container of its own.
//
//	#: image               a step that prepares the image, as root and never with a GPU
//	#: build UID           a step of a build, on a writable root
//	#: start UID...        the entry point, which runs twice; each UID is a case of its own
//	#: check UID           a step that reads the result, never with a GPU
//
// These lines hold for the steps that begin after them:
//
//	#: env NAME=VALUE...   variables, as ENV sets them
//
// These hold for the step that they are in:
//
//	#: exit CODE           the exit code without a GPU; the default is 0
//	#: unwritable always   without a GPU it fails on a cache or temporary directory, and with one it succeeds
//	#: unwritable maybe    it either does that, or succeeds in both runs
//
// These hold for the whole script:
//
//	#: roots writable read-only    the roots that the entry point runs on; the default is the first
//	#: caches private shared       the caches that it runs with; the default is the first
//	#: volume PATH UID MODE        an empty volume with that owner and mode
//	#: tmpfs PATH                  a tmpfs, as "docker run --tmpfs" mounts it
type script struct {
	steps         []step
	users         []uint32
	roots, caches []string
	volumes       []volume
	tmpfs         []string
}

type step struct {
	kind, body string
	uid        uint32
	env        []string
	exit       int
	unwritable string
}

type volume struct {
	path      string
	uid, mode uint32
}

func parseScript(text string) (*script, error) {
	s := &script{roots: []string{"writable"}, caches: []string{"private"}}
	var env []string
	for i, line := range strings.Split(text, "\n") {
		directive, isDirective := strings.CutPrefix(line, "#:")
		words := strings.Fields(directive)
		var err error
		switch {
		case isDirective && len(words) > 1 && words[0] == "env":
			env = slices.Concat(env, words[1:])
		case isDirective && len(words) > 0:
			err = s.addDirective(words[0], words[1:], env)
		case len(s.steps) > 0:
			s.steps[len(s.steps)-1].body += line + "\n"
		case line != "" && line[0] != '#':
			err = errors.New("a command comes before the first step")
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	if !slices.ContainsFunc(s.steps, func(st step) bool { return st.kind == "start" || st.kind == "build" }) {
		return nil, errors.New("no step runs with a GPU")
	}
	if s.users == nil {
		s.users = []uint32{0}
	}
	return s, nil
}

func (s *script) addDirective(name string, args, env []string) (err error) {
	number := func(word string, base int) uint32 {
		n, e := strconv.ParseUint(word, base, 32)
		err = errors.Join(err, e)
		return uint32(n)
	}
	among := func(allowed ...string) bool {
		return len(args) > 0 && !slices.ContainsFunc(args, func(arg string) bool { return !slices.Contains(allowed, arg) })
	}
	last := len(s.steps) - 1
	switch {
	case name == "image" && len(args) == 0:
		s.steps = append(s.steps, step{kind: name, env: env})
	case (name == "build" || name == "check") && len(args) == 1:
		s.steps = append(s.steps, step{kind: name, env: env, uid: number(args[0], 10)})
	case name == "start" && len(args) > 0 && s.users == nil:
		s.steps = append(s.steps, step{kind: name, env: env})
		for _, arg := range args {
			s.users = append(s.users, number(arg, 10))
		}
	case name == "exit" && len(args) == 1 && last >= 0:
		s.steps[last].exit = int(number(args[0], 10))
	case name == "unwritable" && len(args) == 1 && among("always", "maybe") && last >= 0:
		s.steps[last].unwritable = args[0]
	case name == "roots" && among("writable", "read-only"):
		s.roots = args
	case name == "caches" && among("private", "shared"):
		s.caches = args
	case name == "volume" && len(args) == 3:
		s.volumes = append(s.volumes, volume{args[0], number(args[1], 10), number(args[2], 8)})
	case name == "tmpfs" && len(args) == 1:
		s.tmpfs = append(s.tmpfs, args[0])
	default:
		return fmt.Errorf("the directive %q is unknown, misplaced, or does not take %q", name, args)
	}
	return err
}
