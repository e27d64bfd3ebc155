package driver

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"
)

// modprobeDeadline allows for the nvidia module's probing of many GPUs.
const modprobeDeadline = time.Minute

// mayChange tells whether modules may be loaded and nodes made.
func (h Host) mayChange() bool { return h.LoadModules && realRoot() }

// realRoot tells the host's root from a user namespace's.
func realRoot() bool {
	if os.Geteuid() != 0 {
		return false
	}
	text, err := os.ReadFile("/proc/self/uid_map")
	if err != nil {
		return os.IsNotExist(err) // a kernel without user namespaces
	}
	return slices.Equal(strings.Fields(string(text)), []string{"0", "0", "4294967295"})
}

// modprobeArgs takes the module from a driver container's root if that has any.
func (h Host) modprobeArgs(root, module string) []string {
	if root != h.onSystem() {
		if _, err := os.Stat(path.Join(root, "lib/modules")); err == nil {
			return []string{"-d", root, module}
		}
	}
	return []string{module}
}

// modprobe inherits nothing: a hook's environment may be the container's.
func (h Host) modprobe(root, module string) error {
	if h.BeforeModprobe != nil {
		if err := h.BeforeModprobe(); err != nil {
			return err
		}
	}
	dirs := []string{"/usr/sbin", "/sbin", "/usr/bin", "/bin", "/run/current-system/sw/bin"}
	i := slices.IndexFunc(dirs, func(dir string) bool {
		_, err := os.Stat(h.onSystem(dir, "modprobe"))
		return err == nil
	})
	if i < 0 {
		return fmt.Errorf("load %s: no modprobe in %s", module, strings.Join(dirs, ", "))
	}
	ctx, cancel := context.WithTimeout(context.Background(), modprobeDeadline)
	defer cancel()
	cmd := exec.CommandContext(ctx, h.onSystem(dirs[i], "modprobe"), h.modprobeArgs(root, module)...)
	// Debian's rules for these modules run modprobe again, through a shell.
	cmd.Env = []string{"PATH=" + strings.Join(dirs, ":"), "LC_ALL=C"}
	cmd.Dir = "/"
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	output = bytes.TrimSpace(output)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%s: no answer in %v", cmd, modprobeDeadline)
	case len(output) == 0:
		return fmt.Errorf("%s: %w", cmd, err)
	}
	return fmt.Errorf("%s: %w: %s", cmd, err, output)
}
