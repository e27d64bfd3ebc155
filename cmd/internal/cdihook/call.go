package cdihook

import (
	"encoding/csv"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuhook/gpuhook/hook"
)

var errUnknownHook = errors.New("unknown hook")

// call is one hook of a CDI spec.
type call struct {
	hook.Foreign
	warnings []hook.Note
}

// affectsLoader reports whether the call has a say in which library is loaded.
func (c call) affectsLoader() bool {
	return len(c.Links)+len(c.LibraryDirs) > 0 || c.ForwardCompat
}

// parseCall reads a hook's name and its flags.
func parseCall(args []string) (c call, err error) {
	const usualCompatDir = "/usr/local/cuda/compat"
	var links []string
	var known flags
	mode, compatDir := "0", usualCompatDir
	switch args[0] {
	case "create-symlinks":
		known = flags{"link": &links}
	case "update-ldcache", "create-soname-symlinks":
		// gpuhook updates the cache without running ldconfig.
		known = flags{"folder": &c.LibraryDirs, "ldconfig-path": nil}
	case "enable-cuda-compat":
		c.ForwardCompat = true
		// The libcuda that is mounted tells the host's version.
		known = flags{"cuda-compat-container-root": &compatDir, "host-driver-version": nil, "host-cuda-version": nil}
	case "disable-device-node-modification":
		c.MaskParams = true
	case "update-application-profile":
		c.Profile = true
	case "chmod":
		mode, known = "", flags{"path": &c.Chmod, "mode": &mode}
	default:
		return c, errUnknownHook
	}
	rest, err := known.parse(args[1:])
	if err != nil {
		return c, fmt.Errorf("%w; gpuhook, which provides this hook, does not support it", err)
	}
	if len(rest) > 0 {
		return c, fmt.Errorf("unexpected argument %q", rest[0])
	}
	for _, link := range links {
		parts := strings.Split(link, "::")
		if len(parts) != 2 || parts[0] == "" || parts[1] == "" {
			return c, fmt.Errorf("--link %q is not TARGET::LINK", link)
		}
		c.Links = append(c.Links, hook.Link{Target: parts[0], Path: path.Join("/", parts[1])})
	}
	for i, dir := range c.LibraryDirs {
		c.LibraryDirs[i] = path.Join("/", dir)
	}
	bits, err := strconv.ParseUint(mode, 8, 9)
	if err != nil {
		return c, fmt.Errorf("--mode %q is not an octal number up to 777", mode)
	}
	c.Mode = uint32(bits)
	if slices.Contains(c.Chmod, "") {
		return c, errors.New("--path is empty")
	}
	if compatDir != "" && path.Clean(compatDir) != usualCompatDir {
		c.ForwardCompat = false
		c.warnings = []hook.Note{{Code: "compat", Message: fmt.Sprintf("the host's libcuda is used: gpuhook supports compat libraries only in %s, not in %s", usualCompatDir, compatDir)}}
	}
	return c, nil
}

// flags maps each flag of a hook to where its value goes: a *string, a *[]string
// for a comma list that may be repeated, or nil if the value is not needed.
type flags map[string]any

// parse reads "--name value" and "--name=value", and returns the other arguments.
// Package flag would do, but its errors have neither a type nor the released wording.
func (f flags) parse(args []string) (rest []string, err error) {
	for i := 0; i < len(args); i++ {
		arg := args[i]
		switch {
		case arg == "--":
			return append(rest, args[i+1:]...), nil
		case len(arg) < 2 || arg[0] != '-':
			rest = append(rest, arg)
			continue
		case arg[1] != '-':
			return nil, fmt.Errorf("unknown shorthand flag: %q in %s", arg[1], arg)
		}
		name, value, joined := strings.Cut(arg[2:], "=")
		target, known := f[name]
		if !known {
			return nil, fmt.Errorf("unknown flag: --%s", name)
		}
		if !joined {
			if i++; i == len(args) {
				return nil, fmt.Errorf("flag needs an argument: %s", arg)
			}
			value = args[i]
		}
		switch target := target.(type) {
		case *string:
			*target = value
		case *[]string:
			items, err := csv.NewReader(strings.NewReader(value)).Read()
			if err != nil && value != "" {
				return nil, fmt.Errorf("invalid argument %q for %q flag: %w", value, "--"+name, err)
			}
			*target = append(*target, items...)
		}
	}
	return rest, nil
}
