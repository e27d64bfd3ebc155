package driver

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/hostfile"
)

const procDriver = "/proc/driver/nvidia"

// moduleVersion returns the running module's version, or "" if none is loaded.
func (h Host) moduleVersion() (string, error) {
	name := h.onSystem(procDriver, "version")
	text, err := hostfile.Read(name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("read the kernel module's version: %w", err)
	}
	version := parseVersion(string(text))
	if version == "" {
		line, _, _ := strings.Cut(string(text), "\n")
		return "", fmt.Errorf("read %s: no driver version in %.200q", name, line)
	}
	return version, nil
}

// parseVersion finds the version in either module's banner:
//
//	NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.261.03  Sat Jun 14 ...
//	NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.95.05  Release Build ...
func parseVersion(text string) string {
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, "NVRM version:") {
			continue
		}
		for word := range strings.FieldsSeq(line) {
			if dotted(word) {
				return word
			}
		}
	}
	return ""
}

// dotted tells whether s is two or more numbers joined by dots.
func dotted(s string) bool {
	parts := 0
	for part := range strings.SplitSeq(s, ".") {
		if part == "" || strings.Trim(part, "0123456789") != "" {
			return false
		}
		parts++
	}
	return parts >= 2
}

// IsVersion tells a driver's version, whose branch has three digits or
// more, from a library's own.
func IsVersion(s string) bool {
	return dotted(s) && strings.Index(s, ".") >= 3
}
