package assets

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// unpackConda unpacks packages into dir, made to work once dir is renamed to final.
func unpackConda(dir, final string, packages []string, dependencies bool) error {
	if _, err := exec.LookPath("micromamba"); err != nil {
		return errors.New("micromamba is not on PATH: install it, since this comes from conda-forge")
	}
	// micromamba takes an empty folder for somebody else's.
	if err := os.Remove(dir); err != nil {
		return fmt.Errorf("an asset cannot mix Debian and conda packages: %w", err)
	}
	if !dependencies {
		packages = append([]string{"--no-deps"}, packages...)
	}
	// The linters are fetched as the user and the rest as root.
	root := filepath.Join(filepath.Dir(dir), fmt.Sprint("mamba-", os.Geteuid()))
	return withLock(root, func() error {
		return run("/", append([]string{
			"env", "MAMBA_REGISTER_ENVS=false", "micromamba", "create", "--quiet", "--yes", "--always-copy",
			"--root-prefix", root, "--prefix", dir, "--relocate-prefix", final,
			"--override-channels", "--channel", "conda-forge",
		}, packages...)...)
	})
}
