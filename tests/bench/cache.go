package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
)

// numbaImage is a large download, so only the benchmark uses it.
var numbaImage = &assets.Asset{Name: "image-numba", Bootstrap: []string{"python3-numba"}}

// numbaJob has Numba compile for the CPU, or load what it compiled before. It
// prints the result and the number of loads.
const numbaJob = `import numba, numpy

@numba.njit(cache=True)
def spread(rows):
    centred = rows - rows.sum(axis=0) / len(rows)
    return numpy.median(numpy.sort(numpy.sqrt((centred ** 2).sum(axis=1))))

print(round(spread(numpy.arange(64.0).reshape(8, 8))), sum(spread.stats.cache_hits.values()))
`

// benchCache runs the same job in a first and a second container, with and without a shared cache.
func benchCache(out io.Writer, o options) (err error) {
	h, err := simhost.New(simhost.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	if err := h.WriteConfig("[cache]\nallow-shared = true\n"); err != nil {
		return err
	}
	// The first run only fills the page cache.
	if _, err := runNumba(h, o.runtime, "on", false); err != nil {
		return err
	}
	var private, shared [2][]time.Duration
	for round := range min(o.rounds, 3) {
		for i := range 2 {
			alone, aloneErr := runNumba(h, o.runtime, "on", false)
			sharing, sharingErr := runNumba(h, o.runtime, fmt.Sprint("shared:round", round), i == 1)
			if err := cmp.Or(aloneErr, sharingErr); err != nil {
				return err
			}
			private[i], shared[i] = append(private[i], alone), append(shared[i], sharing)
		}
	}
	table(out, "== A container that runs a Numba function, from start to end: median in ms", func(out io.Writer) {
		fmt.Fprintln(out, "\tfirst\tsecond")
		fmt.Fprintf(out, "private cache\t%.0f\t%.0f\n", quantile(private[0], 0.5), quantile(private[1], 0.5))
		fmt.Fprintf(out, "shared cache\t%.0f\t%.0f\n", quantile(shared[0], 0.5), quantile(shared[1], 0.5))
	})
	return nil
}

// runNumba fails unless Numba itself says that it did, or did not, hit its cache.
func runNumba(h *simhost.Host, runtime simhost.Runtime, cache string, hit bool) (time.Duration, error) {
	b, err := h.NewBundle(simhost.BundleOptions{Image: numbaImage, Env: []string{
		"NVIDIA_VISIBLE_DEVICES=all", "GPUHOOK_CACHE=" + cache, "NUMBA_CACHE_DIR=/var/cache/numba",
	}})
	if err != nil {
		return 0, err
	}
	// Numba ties its cache to the source file's mtime, which is the same in every container of an image.
	const source = "/job.py"
	if _, err := h.Sh(fmt.Sprintf("cat >%[1]s <<'END'\n%[2]sEND\ntouch -d 2020-01-01 %[1]s", b.Rootfs+source, numbaJob)); err != nil {
		return 0, err
	}
	began := time.Now()
	result, err := b.Run(simhost.Via{Door: simhost.Shim, Runtime: runtime}, "python3", source)
	took := time.Since(began)
	want := "45 0\n"
	if hit {
		want = "45 1\n"
	}
	if err == nil && result.Stdout != want {
		err = fmt.Errorf("GPUHOOK_CACHE=%s: want the output %q from %s", cache, want, result)
	}
	return took, err
}
