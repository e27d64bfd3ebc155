package ldcache

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func foreign(entries []Entry) []Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return ours([]byte(e.Path)) })
}

func randomName(r *rand.Rand) string {
	parts := []string{"cuda", "nv", "-", "_", "a", "Z", "1", "2", "10", "9", ".", "é"}
	name := "lib"
	for range 1 + r.IntN(3) {
		name += parts[r.IntN(len(parts))]
	}
	return fmt.Sprintf("%s.so.%d", name, 1+r.IntN(3)*5)
}

func TestMergeKeepsEveryForeignEntry(t *testing.T) {
	_, flags, hwcaps := host(t)
	dirs := []string{"/lib/", "/opt/", "/lib/glibc-hwcaps/" + hwcaps + "/", ourDir}
	for seed := range uint64(18) {
		r := rand.New(rand.NewPCG(seed, 0))
		var libraries []string
		for range 1 + r.IntN(120) {
			libraries = append(libraries, dirs[r.IntN(len(dirs))]+randomName(r))
		}
		data := realCache(t, layouts[seed%3], "/opt\n"+ourDir+"\n", libraries...)
		want := foreign(must(Parse(data))(t))
		bare := must(Merge(data, nil, ours))(t)
		// Each round is a restart with another driver.
		for range 20 {
			var add []Entry
			for range r.IntN(30) {
				add = append(add, additions(flags, randomName(r))...)
			}
			data = must(Merge(data, add, ours))(t)
			got := must(Parse(data))(t)
			if !slices.Equal(foreign(got), want) || len(got) != len(want)+len(add) {
				t.Fatalf("seed %d:\n got %v\nwant %v\n and %v", seed, got, want, add)
			}
			for _, e := range got {
				wantPath, _ := Lookup(bare, e.Name, flags)
				if slices.ContainsFunc(add, func(a Entry) bool { return a.Name == e.Name }) {
					wantPath = ourDir + e.Name
				}
				if path, ok := Lookup(data, e.Name, flags); !ok || path != wantPath {
					t.Fatalf("seed %d: %s resolves to %q, want %q", seed, e.Name, path, wantPath)
				}
			}
			for _, drop := range []func([]byte) bool{ours, nil} {
				if again := must(Merge(data, add, drop))(t); !bytes.Equal(again, data) {
					t.Fatalf("seed %d: merging again changes the cache", seed)
				}
			}
			if direct := must(Merge(bare, add, ours))(t); !bytes.Equal(direct, data) {
				t.Fatalf("seed %d: earlier merges left a trace", seed)
			}
		}
	}
}

func TestMergeKeepsArchitecturesApart(t *testing.T) {
	add := []Entry{
		{"libcuda.so.1", "/lib32/libcuda.so.1", flagsI386},
		{"libcuda.so.1", "/lib64/libcuda.so.1", flagsAMD64},
		{"libcuda.so.1", "/later/libcuda.so.1", flagsAMD64},
	}
	data := must(Merge(nil, add, nil))(t)
	for _, want := range add[:2] {
		if got, _ := Lookup(data, want.Name, want.Flags); got != want.Path {
			t.Errorf("flags %#x: got %q, want %q", want.Flags, got, want.Path)
		}
	}
}

func TestDamagedCache(t *testing.T) {
	_, flags, _ := host(t)
	good := realCache(t, "new", "", "/lib/libz.so.1")
	with := func(at, value int) []byte {
		data := bytes.Clone(good)
		setField(data, at, value)
		return data
	}
	for _, tc := range []struct {
		name, want string
		data       []byte
	}{
		{"text", "not a glibc loader cache", []byte("hello")},
		{"short header", "truncated in its header", good[:30]},
		{"short old header", "truncated in its header", []byte(oldMagic)},
		{"count", "claims 4294967295 entries", with(newCountAt, -1)},
		{"big-endian", "not a little-endian", with(newEndianAt, 3)},
		{"name past the end", "entry 0 points", with(newHeaderSize+nameAt, -1)},
		{"path in the table", "entry 0 points", with(newHeaderSize+pathAt, 0)},
		{"no NUL", "entry 0 points", good[:newHeaderSize+newEntrySize+10]},
	} {
		_, parseErr := Parse(tc.data)
		_, mergeErr := Merge(tc.data, nil, nil)
		for _, err := range []error{parseErr, mergeErr} {
			if err == nil || !strings.Contains(err.Error(), tc.want) || !strings.Contains(err.Error(), "run ldconfig") {
				t.Errorf("%s: got %v, want %q and the fix", tc.name, err, tc.want)
			}
		}
		if path, ok := Lookup(tc.data, "libz.so.1", flags); ok {
			t.Errorf("%s: found %s", tc.name, path)
		}
	}
	// The loader gets by without the extension.
	merged := must(Merge(with(newExtensionAt, 4), nil, nil))(t)
	if got, want := listed(t, merged), listed(t, good); !slices.Equal(got, want) {
		t.Errorf("malformed extension: got %v, want %v", got, want)
	}
}

func TestMergeRefusesBadEntry(t *testing.T) {
	for _, e := range []Entry{{Path: "/a"}, {Name: "a"}, {Name: "a\x00", Path: "/a"}, {Name: "a", Path: strings.Repeat("/", maxString)}} {
		if _, err := Merge(nil, []Entry{e}, nil); err == nil {
			t.Errorf("%.40q was added", e.Name+e.Path)
		}
	}
}

// sized returns a cache of n entries and a driver's worth of additions.
func sized(tb testing.TB, n int) (data []byte, add []Entry) {
	tb.Helper()
	entries := make([]Entry, n)
	for i := range entries {
		name := fmt.Sprintf("lib%c%d.so.1", 'a'+i%26, i)
		entries[i] = Entry{name, "/usr/lib/x86_64-linux-gnu/" + name, flagsAMD64}
	}
	for i := range 40 {
		add = append(add, additions(flagsAMD64, fmt.Sprintf("libnvidia-%d.so.1", i))...)
	}
	return must(Merge(emptyCache()[oldHeaderSize:], entries, nil))(tb), add
}

func TestMergeAllocatesNothingPerEntry(t *testing.T) {
	allocations := func(n int) float64 {
		data, add := sized(t, n)
		return testing.AllocsPerRun(5, func() { must(Merge(data, add, ours))(t) })
	}
	if small, large := allocations(50), allocations(5000); large > small {
		t.Errorf("%v allocations for 50 entries, %v for 5000", small, large)
	}
}

func BenchmarkMerge(b *testing.B) {
	for _, n := range []int{100, 5000} {
		data, add := sized(b, n)
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(Merge(data, add, ours))(b)
			}
		})
	}
}

func FuzzMerge(f *testing.F) {
	f.Add([]byte{}, "libcuda.so.1")
	for _, layout := range layouts {
		data := realCache(f, layout, "/opt\n", imageLibraries(f)...)
		f.Add(data, "libcuda.so.1")
		f.Add(data[:len(data)/2], "libz.so.99999999999")
	}
	f.Fuzz(func(t *testing.T, data []byte, name string) {
		original := bytes.Clone(data)
		Lookup(data, name, flagsAMD64)
		before, parseErr := Parse(data)
		add := additions(flagsAMD64, name, "libnvidia-ml.so.1")
		merged, err := Merge(data, add, ours)
		if !bytes.Equal(data, original) {
			t.Fatal("the input was changed")
		}
		if err != nil {
			return
		}
		if parseErr != nil {
			t.Fatalf("merged into a cache that Parse refuses: %v", parseErr)
		}
		if limit := 2*len(data) + 2*len(name) + 1024; len(merged) > limit {
			t.Fatalf("%d bytes grew to %d", len(data), len(merged))
		}
		after := must(Parse(merged))(t)
		if !slices.Equal(foreign(after), foreign(before)) || !slices.Contains(after, add[0]) {
			t.Fatalf("got %v from %v", after, before)
		}
		if again := must(Merge(merged, add, ours))(t); !bytes.Equal(again, merged) {
			t.Fatal("merging again changes the cache")
		}
	})
}

func FuzzParseConf(f *testing.F) {
	f.Add([]byte("include /etc/ld.so.conf.d/*.conf\n"))
	f.Add([]byte("# libc\r\n/usr/local/lib/ \r\n/old=libc5\nhwcap 0 x\ninclude\t a b\x00c"))
	f.Fuzz(func(t *testing.T, data []byte) {
		dirs, includes := ParseConf(data)
		for _, path := range slices.Concat(dirs, includes) {
			if path == "" || strings.ContainsAny(path, "#\n\x00") || !bytes.Contains(data, []byte(path)) {
				t.Fatalf("got %q from %q", path, data)
			}
		}
	})
}
