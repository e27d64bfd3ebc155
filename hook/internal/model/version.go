package model

import "strings"

// IsDotted reports whether s is two or more numbers joined by dots.
func IsDotted(s string) bool {
	for part := range strings.SplitSeq(s, ".") {
		if part == "" || strings.Trim(part, "0123456789") != "" {
			return false
		}
	}
	return strings.Contains(s, ".")
}

// IsDriverVersion tells a driver's version, whose branch has three digits or more, from a library's own.
func IsDriverVersion(s string) bool { return IsDotted(s) && strings.Index(s, ".") >= 3 }
