package packages

import (
	"debug/elf"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestLintian(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.Sh("lintian --fail-on error " + h.fetch(dist(t), "*.deb"))
}

func TestRpmlint(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	config := h.fetch(checkout(t, "packaging/lint"), "rpmlint.toml")
	r := h.Run(simhost.Cmd{Args: []string{"sh", "-c", "rpmlint --config " + config + " " + h.fetch(dist(t), "*.rpm")}})
	if !strings.Contains(r.Stdout, "4 packages and 0 specfiles checked; 0 errors") {
		t.Error(r)
	}
}

func TestChecksums(t *testing.T) {
	t.Parallel()
	got := mustRun(t, dist(t), "sha256sum --check SHA256SUMS")
	if want := mustRun(t, dist(t), `printf '%s: OK\n' gpuhook*`); got != want || strings.Count(got, "\n") != 10 {
		t.Errorf("got\n%swant ten files:\n%s", got, want)
	}
}

// Every program starts with CentOS 7's C library and nothing else, arm64's under QEMU.
func TestOldGlibc(t *testing.T) {
	t.Parallel()
	for arch, triplet := range map[string]string{"amd64": "x86_64", "arm64": "aarch64"} {
		t.Run(arch, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			sysroot := simtest.AssetDir(t, assets.Toolchain) + "/" + triplet + "-conda-linux-gnu/sysroot"
			h.Sh(fmt.Sprintf(`mkdir -p /old/lib64 /old/dev /old/proc; cp -a %s/lib64/*.so* /old/lib64/; ln -s lib64 /old/lib
				test -e /old/lib64/libc-2.17.so; mount --rbind /dev /old/dev; mount --rbind /proc /old/proc
				cp %s/usr/bin/qemu-aarch64-static /old/qemu; dpkg-deb -x %s /old`,
				sysroot, simtest.AssetDir(t, assets.Emulators), h.fetch(dist(t), "gpuhook_*_"+arch+".deb")))
			start := "chroot /old "
			if arch == "arm64" {
				start += "/qemu "
			}
			for _, program := range []string{"gpuhook", "gpuhook-nvml", "gpuhook-prestart"} {
				if got := h.Sh(start + "/usr/bin/" + program + " --version"); !strings.HasPrefix(got, program+" version ") {
					t.Errorf("%s --version: %s", program, got)
				}
			}
			h.fails(start+"/usr/bin/gpuhook-runtime state x", "runc")
			h.Sh(start + "/usr/bin/gpuhook configure docker; grep /usr/bin/gpuhook-runtime /old/etc/docker/daemon.json")
		})
	}
}

func TestLinking(t *testing.T) {
	t.Parallel()
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		dir := t.TempDir()
		mustRun(t, dir, `tar -xzf "$DIST"/*-`+arch+`.tar.gz --strip-components=1`, "DIST="+dist(t))
		for _, program := range []string{"gpuhook", "gpuhook-nvml", "gpuhook-prestart", "gpuhook-runtime"} {
			f, err := elf.Open(filepath.Join(dir, "bin", program))
			simtest.Check(t, err)
			defer f.Close()
			dynamic := f.Section(".dynamic") != nil
			if f.Machine != machine || dynamic != (program == "gpuhook-nvml") {
				t.Errorf("%s %s: machine %v, dynamic %v", arch, program, f.Machine, dynamic)
			}
			if dynamic {
				checkImports(t, arch, f)
			}
		}
	}
}

func checkImports(t *testing.T, arch string, f *elf.File) {
	t.Helper()
	symbols, err := f.ImportedSymbols()
	simtest.Check(t, err)
	for _, s := range symbols {
		var minor int
		if _, err := fmt.Sscanf(s.Version, "GLIBC_2.%d", &minor); s.Version != "" && (err != nil || minor > 17) {
			t.Errorf("%s: %s needs %s", arch, s.Name, s.Version)
		}
	}
	if !slices.ContainsFunc(symbols, func(s elf.ImportedSymbol) bool { return s.Name == "nvmlInit_v2" }) {
		t.Errorf("%s: nvmlInit_v2 is not left for the loader", arch)
	}
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		if paths, err := f.DynString(tag); err != nil || len(paths) > 0 {
			t.Errorf("%s: %v is %q, %v", arch, tag, paths, err)
		}
	}
	for tag, now := range map[elf.DynTag]uint64{elf.DT_FLAGS: uint64(elf.DF_BIND_NOW), elf.DT_FLAGS_1: uint64(elf.DF_1_NOW)} {
		values, err := f.DynValue(tag)
		simtest.Check(t, err)
		if len(values) > 0 && values[0]&now != 0 {
			t.Errorf("%s: %v turns lazy binding off", arch, tag)
		}
	}
}

func TestHeadersMustBeApacheLicensed(t *testing.T) {
	t.Parallel()
	nvtx, err := assets.NVTX.Dir()
	simtest.Check(t, err)
	dir := t.TempDir()
	env := []string{"NVTX=" + nvtx, "COPY=" + checkout(t, ".build/files/nvtx.sh")}
	mustRun(t, dir, `cp -RL "$NVTX/include" in; "$COPY" in out; diff -r -x LICENSE.txt in out
		grep 'Version 2.0' out/nvtx3/LICENSE.txt; grep 'LLVM Exceptions' out/nvtx3/LICENSE.txt
		echo '/* All rights reserved. */' >in/nvtx3/nvtxDetail/nvtxInit.h`, env...)
	for folder, reason := range map[string]string{"in": "nvtxInit.h is not under the Apache licence", "missing": "has no nvtx3/nvToolsExt.h"} {
		if out, err := run(t, dir, `"$COPY" `+folder+" out", env...); err == nil || !strings.Contains(out, reason) {
			t.Errorf("%s: %v: %s", folder, err, out)
		}
	}
}

func TestVersions(t *testing.T) {
	t.Parallel()
	ascending := [][2]string{
		{"1234567", "0.0.0+19700102000000.1234567"},
		{"1234567-dirty", "0.0.0+19700102000000.1234567.dirty"},
		{"v0.1.0-rc.1", "0.1.0~rc.1"},
		{"v0.1.0-rc.1-2-gabc1234", "0.1.0~rc.1+2.gabc1234"},
		{"v0.1.0", "0.1.0"},
		{"v0.1.0-9-gfff1234-dirty", "0.1.0+9.gfff1234+dirty"},
		{"v0.1.0-10-gabc1234", "0.1.0+10.gabc1234"},
		{"0.1.1", "0.1.1"},
	}
	h := newHost(t)
	for i, c := range ascending {
		cmd := exec.Command(checkout(t, "packaging/version.sh"), c[0])
		cmd.Env = append(cmd.Environ(), "SOURCE_DATE_EPOCH=86400")
		if got, err := cmd.Output(); err != nil || string(got) != c[1]+"\n" {
			t.Errorf("%s: got %q, %v; want %s", c[0], got, err, c[1])
		}
		if i > 0 {
			h.expect(fmt.Sprintf(`dpkg --compare-versions %s lt %s; rpm --eval '%%{lua:print(rpm.vercmp("%[1]s", "%[2]s"))}'`, ascending[i-1][1], c[1]), "-1\n")
		}
	}
}
