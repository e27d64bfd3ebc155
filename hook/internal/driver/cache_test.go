package driver

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/nvml/memo"
)

// warm returns a host that has remembered its driver, and whose next change
// falls in a later tick of the file clock.
func (l layout) warm() Host {
	h := l.host()
	h.Cache = memo.Dir{Path: filepath.Join(l.t.TempDir(), "state"), TTL: time.Hour}
	w := newWatch()
	d, err := h.search(w, running, false)
	l.check(err)
	time.Sleep(time.Until(w.settled))
	w.began = w.settled
	h.storeCached(h.cacheKey(running, false), d, w)
	if got := h.loadCached(h.cacheKey(running, false), anyFile); !reflect.DeepEqual(got, d) {
		l.t.Fatalf("recalled %+v; want %+v", got, d)
	}
	return h
}

func TestMemoSeesEveryChange(t *testing.T) {
	const icd = "/etc/OpenCL/vendors/nvidia.icd"
	for name, change := range map[string]func(layout, *Host){
		"library added":   func(l layout, _ *Host) { l.library(triplet+"/libnvcuvid.so."+running, "libnvcuvid.so.1") },
		"library removed": func(l layout, _ *Host) { l.remove(triplet + "/libcuda.so." + running) },
		"library rewritten in place": func(l layout, _ *Host) {
			l.library(triplet+"/libcuda.so."+running, "libcuda.so.2")
		},
		"new folder":      func(l layout, _ *Host) { l.library("/usr/lib64/libnvcuvid.so."+running, "libnvcuvid.so.1") },
		"new sub-folder":  func(l layout, _ *Host) { l.library(triplet+"/vdpau/libvdpau_nvidia.so."+running, "") },
		"program added":   func(l layout, _ *Host) { l.program("/usr/bin/nvidia-debugdump") },
		"firmware added":  func(l layout, _ *Host) { l.write("/lib/firmware/nvidia/"+running+"/gsp.bin", "") },
		"manifest edited": func(l layout, _ *Host) { l.write(icd, "/opt/libnvidia-opencl.so.1\n") },
		"alternative switched": func(l layout, _ *Host) {
			l.remove("/etc/alternatives/smi")
			l.link("/etc/alternatives/smi", "/opt/b/nvidia-smi")
		},
		"module reloaded": func(l layout, _ *Host) { l.module(other) },
		"library-dirs":    func(_ layout, h *Host) { h.LibraryDirs = []string{"/opt/b"} },
		"extra row":       func(_ layout, h *Host) { h.Extra = []Entry{{Capability: ngx, Files: []string{"/opt/a"}}} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newDriverLayout(t)
			l.core(triplet, other)
			l.core("/opt/b", running)
			l.library(triplet+"/libnvidia-opencl.so."+running, "libnvidia-opencl.so.1")
			l.write(icd, "libnvidia-opencl.so.1\n")
			l.program("/opt/a/nvidia-smi")
			l.program("/opt/b/nvidia-smi")
			l.link("/usr/bin/nvidia-smi", "/etc/alternatives/smi")
			l.link("/etc/alternatives/smi", "/opt/a/nvidia-smi")
			h := l.warm()
			before := l.find(h)

			change(l, &h)
			after := l.find(h)
			h.Cache = memo.Dir{}
			if want := l.find(h); !reflect.DeepEqual(after.Files, want.Files) || reflect.DeepEqual(after.Files, before.Files) {
				t.Errorf("found %q; want %q", l.describe(after.Files), l.describe(want.Files))
			}
		})
	}
}

func TestMemoChecksTheFilesThatAreGiven(t *testing.T) {
	for _, c := range []struct {
		stem         string
		capabilities []string
		seen         bool
	}{
		{"libcuda", []string{compute}, true},
		{"libcuda", []string{video}, true},
		{"libcuda", []string{utility}, false},
		{"libcuda", nil, false},
		{"libnvidia-ml", nil, true},
	} {
		t.Run(fmt.Sprint(c.stem, c.capabilities), func(t *testing.T) {
			t.Parallel()
			l := newDriverLayout(t)
			h := l.warm()
			l.library(triplet+"/"+c.stem+".so."+running, "rewritten.so")
			rewritten := func(f File) bool { return f.Soname == "rewritten.so" }
			d, err := h.FindFor(c.capabilities)
			l.check(err)
			if got := slices.ContainsFunc(d.Files, rewritten); got != c.seen {
				t.Errorf("the change was seen: %v; want %v", got, c.seen)
			}
			if !slices.ContainsFunc(l.find(h).Files, rewritten) {
				t.Error("the next caller, who uses the file, missed the change")
			}
		})
	}
}

func TestMemoWatchesManyLinksByTheirFolder(t *testing.T) {
	l := newDriverLayout(t)
	programs := slices.Concat(catalogue()[0].Programs, catalogue()[1].Programs)
	for _, name := range programs {
		l.program("/opt/a/" + name)
		l.link("/usr/bin/"+name, "/etc/alternatives/"+name)
		l.link("/etc/alternatives/"+name, "/opt/a/"+name)
	}
	l.program("/opt/b/nvidia-smi")
	h := l.warm()
	key := h.cacheKey(running, false)
	var r record
	h.Cache.Load(cacheName, key, &r)
	got := slices.DeleteFunc(r.Watched, func(name string) bool { return !strings.Contains(name, "/alternatives") })
	if want := []string{h.onSystem("/etc/alternatives") + "/"}; !slices.Equal(got, want) {
		t.Errorf("watches %q; want %q", got, want)
	}

	l.remove("/etc/alternatives/nvidia-smi")
	l.link("/etc/alternatives/nvidia-smi", "/opt/b/nvidia-smi")
	if h.loadCached(key, anyFile) != nil {
		t.Error("a switched link went unseen")
	}
}

func TestMemoKeepsJetsonsDevices(t *testing.T) {
	l := newDriverLayout(t)
	h := l.warm()
	want := &Driver{Platform: model.Tegra, host: h, devices: []listedDevice{{"/dev/nvhost-*", true}}}
	h.storeCached("key", want, newWatch())
	if got := h.loadCached("key", anyFile); !reflect.DeepEqual(got, want) {
		t.Errorf("recalled %+v; want %+v", got, want)
	}
}

func TestMemoOutlivesUnrelatedChanges(t *testing.T) {
	l := newDriverLayout(t)
	l.write("/run/a", "")
	l.write("/etc/a", "")
	l.link("/run/opengl-driver", "/usr")
	h := l.warm()
	l.write("/run/b", "")
	l.write("/etc/b", "")
	if h.loadCached(h.cacheKey(running, false), anyFile) == nil {
		t.Error("the memo was dropped")
	}
}

func TestFilesOfThisTickAreNotRemembered(t *testing.T) {
	w := newWatch()
	l := newDriverLayout(t)
	h := l.host()
	h.Cache = memo.Dir{Path: filepath.Join(t.TempDir(), "state"), TTL: time.Hour}
	d, err := h.search(w, running, false)
	l.check(err)
	h.storeCached("key", d, w)
	if _, err := os.Stat(h.Cache.Path); err == nil {
		t.Error("files that were written during the search were remembered")
	}
}

// BenchmarkFind has every library of the catalogue, among 2,000 others.
func BenchmarkFind(b *testing.B) {
	l := newLayout(b)
	for _, row := range catalogue() {
		for _, name := range row.Libraries {
			stem, _ := splitName(name)
			l.library(triplet+"/"+stem+".so."+running, stem+".so.1")
		}
		for _, name := range row.Programs {
			l.program("/usr/bin/" + name)
		}
	}
	for i := range 2000 {
		l.write(fmt.Sprintf("%s/lib%d.so.1", triplet, i), "")
	}
	for name, h := range map[string]Host{"cold": l.host(), "warm": l.warm()} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				l.find(h).Select(everyCapability())
			}
		})
	}
}
