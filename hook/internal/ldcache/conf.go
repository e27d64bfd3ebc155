package ldcache

import (
	"path"
	"strings"
)

// maxConfigured bounds the files, patterns and directories that an image's configuration can make us follow.
const maxConfigured = 256

// ConfiguredDirs returns the directories that ldconfig would find in the files
// that match some patterns, and in those that they include.
func ConfiguredDirs(glob func(pattern string) []string, read func(file string) []byte, patterns ...string) (dirs []string) {
	visited := map[string]bool{}
	for i := 0; i < min(len(patterns), maxConfigured); i++ {
		for _, file := range glob(patterns[i]) {
			if visited[file] || max(len(visited), len(dirs), len(patterns)) >= maxConfigured {
				continue
			}
			visited[file] = true
			listed, includes := ParseConf(read(file))
			dirs = append(dirs, listed...)
			for _, include := range includes {
				if !path.IsAbs(include) {
					include = path.Join(path.Dir(file), include)
				}
				patterns = append(patterns, include)
			}
		}
	}
	return dirs
}

// ParseConf returns the directories and the include patterns of one ld.so.conf file,
// each in its order, as ldconfig reads them. A relative pattern counts from the
// file's own directory.
func ParseConf(data []byte) (dirs, includes []string) {
	const space = " \t\n\v\f\r"
	isBlank := func(r rune) bool { return r == ' ' || r == '\t' }
	for line := range strings.Lines(string(data)) {
		if end := strings.IndexAny(line, "#\n\x00"); end >= 0 {
			line = line[:end]
		}
		line = strings.TrimLeft(line, space)
		keyword, rest := "", ""
		if end := strings.IndexFunc(line, isBlank); end >= 0 {
			keyword, rest = line[:end], line[end:]
		}
		switch {
		case keyword == "include":
			includes = append(includes, strings.FieldsFunc(rest, isBlank)...)
		case strings.EqualFold(keyword, "hwcap"):
		default:
			// A directory may be followed by a library type, as in "/lib=libc5".
			dir, _, _ := strings.Cut(line, "=")
			if dir = strings.TrimRight(strings.TrimRight(dir, space), "/"); dir != "" {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs, includes
}
