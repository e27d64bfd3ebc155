package host

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// modprobeDeadline allows for the nvidia module's probing of many GPUs.
const modprobeDeadline = time.Minute

// modprobe inherits nothing: a hook's environment may be the container's.
func modprobe(m model.Module) error {
	dirs := []string{"/usr/sbin", "/sbin", "/usr/bin", "/bin", "/run/current-system/sw/bin"}
	i := slices.IndexFunc(dirs, func(dir string) bool {
		_, err := os.Stat(dir + "/modprobe")
		return err == nil
	})
	if i < 0 {
		return fmt.Errorf("load %s: no modprobe in %s", m.Name, strings.Join(dirs, ", "))
	}
	ctx, cancel := context.WithTimeout(context.Background(), modprobeDeadline)
	defer cancel()
	cmd := exec.CommandContext(ctx, dirs[i]+"/modprobe", driver.ModprobeArgs(m)...)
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
