// Package cmdline finds a flag in the command line of another program, whose
// other flags are unknown. It touches no file.
package cmdline

import (
	"cmp"
	"slices"
	"strings"
)

// Values returns each value of a flag, whether "=" or a space precedes it.
func Values(args []string, spellings ...string) (values []string) {
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		if !slices.Contains(spellings, name) {
			continue
		}
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		values = append(values, value)
	}
	return values
}

// Value returns the first of Values that is not empty, or nothing.
func Value(args []string, spellings ...string) string { return cmp.Or(Values(args, spellings...)...) }
