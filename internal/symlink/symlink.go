// Package symlink works out where a path leads, also if the files on the way do
// not exist yet. It touches no file itself: the caller says what each link holds.
//
// Its answer is a prediction, and no protection against a link that changes.
// Package rootfs has the walk that opens a container's files safely.
package symlink

import (
	"path"
	"strings"
)

// These limits bound the time that an image's links can cost.
const (
	maxSteps  = 256
	maxLength = 4096
)

// Follow returns an absolute path with every symbolic link in it replaced by its
// target, also a link to nothing. readlink is given each name on the way, as a
// path with no link before its last name, and returns "" if that is not a link.
// A path that has no end, such as a loop, is returned as it is.
func Follow(file string, readlink func(file string) string) string {
	done, rest := "/", file
	for steps := 0; rest != ""; steps++ {
		if steps == maxSteps || len(rest) >= maxLength {
			return file
		}
		var name string
		name, rest, _ = strings.Cut(strings.TrimLeft(rest, "/"), "/")
		next := path.Join(done, name)
		switch target := readlink(next); {
		case target == "":
			done = next
		case path.IsAbs(target):
			done, rest = "/", target+"/"+rest
		default:
			rest = target + "/" + rest
		}
	}
	return done
}
