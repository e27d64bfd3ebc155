package driver

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"testing"
)

func TestParseVersion(t *testing.T) {
	for banner, want := range map[string]string{
		"NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.261.03  Sat Jun 14 16:17:22 UTC 2025\nGCC version:  gcc version 12.2.0": "535.261.03",
		"NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  580.142  Release Build  (a@b)":                                    "580.142",
		"NVRM version: none\nGCC version:  gcc version 12.2.0":                                                                       "",
		"NVRM version: ../1.2 1..2 7": "",
	} {
		if got := parseVersion(banner); got != want {
			t.Errorf("%q has version %q; want %q", banner, got, want)
		}
	}
}

func TestNumberNeedsTheWholeKey(t *testing.T) {
	const text = "gpu1/gi10/access 99\ngpu1/gi1/access 12\nDeviceFileModeX: 1\nDeviceFileMode: 438\nbad: -1\n"
	for key, want := range map[string]uint32{"gpu1/gi1/access": 12, "DeviceFileMode": 438, "gpu1/gi1": 0, "bad": 0} {
		if got, ok := number(text, key); got != want || ok != (want != 0) {
			t.Errorf("%s is %d, %v; want %d", key, got, ok, want)
		}
	}
}

func FuzzVersion(f *testing.F) {
	f.Add("NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.261.03  Sat\n")
	f.Add("NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.95.05  Release Build")
	f.Fuzz(func(t *testing.T, text string) {
		// The version becomes part of paths.
		if v := parseVersion(text); strings.Trim(v, "0123456789.") != "" || strings.Contains(v, "..") || !strings.Contains(text, v) {
			t.Errorf("version is %q", v)
		}
	})
}

func FuzzNumber(f *testing.F) {
	f.Add("config 1\ngpu0/gi0/access 3\n", "gpu0/gi0/access")
	f.Add("DeviceFileMode: 438", "DeviceFileMode")
	f.Fuzz(func(t *testing.T, text, key string) {
		if n, ok := number(text, key); ok && !hasAll(text, []string{key, fmt.Sprint(n)}) {
			t.Errorf("%q is %d", key, n)
		}
	})
}

func FuzzMajors(f *testing.F) {
	f.Add("Character devices:\n195 nvidia\n509 nvidia-uvm\n\nBlock devices:\n  8 sd\n")
	f.Fuzz(func(t *testing.T, text string) {
		for name, major := range parseMajors(text) {
			if major >= 1<<12 || !strings.Contains(text, fmt.Sprint(major, " ", name)) {
				t.Errorf("%q has major %d", name, major)
			}
		}
	})
}

func FuzzList(f *testing.F) {
	f.Add("dev, /dev/nvmap\nlib,/usr/lib/../lib/x.so\r\nsym, relative\ndir, /\n# note")
	f.Fuzz(func(t *testing.T, text string) {
		for _, l := range parseList(text) {
			if !path.IsAbs(l.path) || l.path != path.Clean(l.path) || l.path == "/" || len(l.kind) != 3 {
				t.Errorf("line is %q", l)
			}
		}
	})
}

func FuzzManifest(f *testing.F) {
	f.Add([]byte(`{"ICD": {"library_path": "/usr/lib64/libGLX_nvidia.so.0"}}`), true)
	f.Add([]byte(`{"layers": [{"library_path": "/a/b"}, {"library_path": 1}]}`), true)
	f.Add([]byte("/nix/store/a/lib/libnvidia-opencl.so\n"), false)
	f.Fuzz(func(t *testing.T, text []byte, isJSON bool) {
		rename := func(string) string { return "libx.so.1" }
		result, err := portableManifest(text, isJSON, rename)
		if err != nil || result == nil {
			return
		}
		if again, err := portableManifest(result, isJSON, rename); again != nil || err != nil || isJSON && !json.Valid(result) {
			t.Errorf("%s then became %s, %v", result, again, err)
		}
	})
}
