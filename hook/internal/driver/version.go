package driver

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

const procDriver = model.ProcDriverDir

// moduleVersion returns the running module's version, or "" if none is loaded.
func (h Host) moduleVersion() (string, error) {
	name := h.onSystem(procDriver, "version")
	text, err := os.ReadFile(name)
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
			if model.IsDotted(word) {
				return word
			}
		}
	}
	return ""
}
