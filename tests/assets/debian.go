package assets

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

// controlDir is where an unpacked package's maintainer scripts are kept, for Finish to read.
const controlDir = ".control"

// mirror returns the Debian archive that the machine's own apt uses.
func mirror() (string, error) {
	if uri := os.Getenv("GPUHOOK_TEST_MIRROR"); uri != "" {
		return uri, nil
	}
	out, err := exec.Command("sh", "-ec", `. /etc/os-release; [ "$ID" = debian ]
		apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $VERSION_CODENAME" 'Component: main'`).Output()
	uri, _, _ := strings.Cut(string(out), "\n")
	if err != nil || uri == "" {
		return "", errors.New("apt's sources name no Debian mirror: set GPUHOOK_TEST_MIRROR to one")
	}
	return uri, nil
}

// aptConfig returns a configuration file that points apt at package lists of
// our own, for one suite and architecture. The machine's proxy and keys still apply.
func aptConfig(cache, suite, arch string) (string, error) {
	dir := filepath.Join(cache, "apt-"+suite+"-"+arch)
	config, stamp := filepath.Join(dir, "apt.conf"), filepath.Join(dir, "updated")
	return config, withLock(dir, func() error {
		// Mirrors drop superseded packages, so old lists lead to missing files.
		if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()) < 6*time.Hour {
			return nil
		}
		uri, err := mirror()
		if err != nil {
			return err
		}
		settings := strings.NewReplacer("@DIR@", dir, "@ARCH@", arch).Replace(`
			Dir::Etc::SourceList "@DIR@/sources.list";
			Dir::Etc::SourceParts "-";
			Dir::State::Lists "@DIR@/lists";
			Dir::State::status "/dev/null";
			Dir::Cache "@DIR@";
			Dir::Cache::pkgcache "pkgcache.bin";
			APT::Architecture "@ARCH@";
			#clear APT::Architectures;
			APT::Architectures { "@ARCH@"; };
			APT::Sandbox::User "root";
			Acquire::Languages "none";
			Acquire::Retries "3";
			#clear Acquire::IndexTargets::deb::DEP-11;
			#clear APT::Update;
		`)
		sources := fmt.Sprintf("deb %s %s main contrib non-free non-free-firmware\n", uri, suite)
		if err := errors.Join(
			os.MkdirAll(filepath.Join(dir, "lists", "partial"), 0o755),
			os.WriteFile(config, []byte(strings.ReplaceAll(settings, "\t", "")), 0o644),
			os.WriteFile(filepath.Join(dir, "sources.list"), []byte(sources), 0o644),
		); err != nil {
			return err
		}
		if err := run(dir, "apt-get", "-c", config, "update", "--error-on=any"); err != nil {
			return err
		}
		return os.WriteFile(stamp, []byte(time.Now().String()), 0o644)
	})
}

// unpackDebs unpacks packages into dir, with /bin, /lib and /sbin merged into /usr.
func unpackDebs(dir, suite string, packages []string, dependencies bool) error {
	byArch := map[string][]string{}
	for _, p := range packages {
		name, arch, _ := strings.Cut(p, ":")
		arch = cmp.Or(arch, runtime.GOARCH)
		byArch[arch] = append(byArch[arch], name)
	}
	for arch, names := range byArch {
		config, err := aptConfig(filepath.Dir(dir), suite, arch)
		if err != nil {
			return err
		}
		download := []string{"download"}
		if dependencies {
			download = []string{
				"install", "--download-only", "--yes", "--no-install-recommends",
				"-o", "Dir::Cache::archives=" + dir, "-o", "Debug::NoLocking=true",
			}
		}
		if err := run(dir, slices.Concat([]string{"apt-get", "-c", config}, download, names)...); err != nil {
			return err
		}
	}
	return run(dir, "bash", "-euo", "pipefail", "-c", `umask 022
		for d in bin sbin lib lib64; do mkdir -p usr/$d; [ -e $d ] || ln -s usr/$d $d; done
		mkdir -p etc `+controlDir+`
		for deb in *.deb; do
			dpkg-deb --control "$deb" "`+controlDir+`/${deb%%_*}"
			dpkg-deb --fsys-tarfile "$deb" | tar -xp --keep-directory-symlink
			rm "$deb"
		done`)
}

// bootstrap installs a Debian system into dir. mmdebstrap keeps packages from starting daemons.
func bootstrap(dir, suite string, packages []string) error {
	if os.Geteuid() != 0 {
		return errors.New("building a Debian image needs root")
	}
	uri, err := mirror()
	if err != nil {
		return err
	}
	tool, err := (&Asset{Name: "mmdebstrap", Debs: []string{"mmdebstrap"}}).Dir()
	if err != nil {
		return err
	}
	// mmdebstrap ignores the machine's apt settings, so hand on those that reach the mirror.
	settings, err := exec.Command("apt-config", "dump", "--no-empty",
		"Acquire::http", "Acquire::https", "Acquire::Check-Valid-Until", "Acquire::Check-Date").Output()
	if err != nil {
		return fmt.Errorf("apt-config dump: %w", err)
	}
	// Its mounts get a namespace of their own, so that none outlives a killed run.
	args := []string{
		"unshare", "--mount", filepath.Join(tool, "usr/bin/mmdebstrap"), "--mode=root", "--variant=essential",
		"--include=" + strings.Join(packages, ","), `--aptopt=Acquire::Retries "3"`, "--dpkgopt=force-unsafe-io",
		// With dpkg's path-exclude instead, mmdebstrap would need Python and its own helper on the PATH.
		`--customize-hook=rm -rf "$1"/usr/share/doc/* "$1"/usr/share/locale/*`,
	}
	for line := range strings.Lines(string(settings)) {
		args = append(args, "--aptopt="+strings.TrimSpace(line))
	}
	return run("/", append(args, suite, dir, fmt.Sprintf("deb %s %s main", uri, suite))...)
}
