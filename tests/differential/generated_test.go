package differential

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simtest"
)

var (
	seed      = flag.Uint64("seed", 1, "the seed of TestGenerated")
	caseCount = flag.Int("cases", 40, "how many scripts TestGenerated makes")
)

func TestGenerated(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	fragments := readAll(t, "fragments")
	for i := range *caseCount {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			// Each case has a stream of its own, so that it can be replayed alone.
			g := generator{Rand: rand.New(rand.NewPCG(*seed, uint64(i))), fragments: fragments}
			text := g.script()
			via := pick(&g, simtest.Doors()...)
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("replay with: go -C tests test -count=1 ./differential -run 'TestGenerated/^%d$' -seed %d -cases %d\n"+
						"it ran through %s, and can be saved in testdata/scripts:\n%s", i, *seed, i+1, via, text)
				}
			})
			s, err := parseScript(text)
			simtest.Check(t, err)
			v := s.variants()[0]
			v.via = via
			h.wantSame(t, s, v)
		})
	}
}

// A generator makes a script from a random container and the files in testdata/fragments.
// A fragment's name begins with its stage:
//
//	admin   what root does first, in a build or before it drops to a user
//	setup   what the process arranges in directories that it can write
//	use     what tools write, which may fail without a GPU
//
// A first line of "#: needs FACT..." limits a fragment to the containers in which it succeeds.
type generator struct {
	*rand.Rand
	fragments map[string]string
	facts     map[string]bool
	text      strings.Builder
}

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) line(format string, args ...any) { fmt.Fprintf(&g.text, format+"\n", args...) }

func (g *generator) script() string {
	uid := pick(g, 0, 0, 1000, 1000, 12345)
	root, cache := pick(g, "writable", "writable", "read-only"), pick(g, "private", "private", "shared")
	writable := root == "writable"
	drops := uid == 0 && writable && g.oneIn(2)
	g.facts = map[string]bool{"writable": writable, "private": cache == "private", "volume": !g.oneIn(4), "no-kernel-variable": true}
	g.line("#: roots %s\n#: caches %s", root, cache)

	// user is who runs the setup and use stages, and open says where that user can write.
	user := uid
	if drops {
		user = 1000
	}
	open := map[string]bool{"/tmp": writable, "/srv": writable && user == 0}
	if g.oneIn(4) {
		g.line("#: tmpfs /tmp")
		open["/tmp"] = true
	}
	if g.facts["volume"] {
		g.line("#: volume /data %s", pick(g, fmt.Sprint(user, " 755"), "0 777", "0 1777"))
		open["/data"] = true
	}
	home := map[int]string{0: "/root", 1000: "/home/user", 12345: ""}[user]
	open[home] = writable && user != 12345
	switch {
	case drops:
		g.line("#: env HOME=%s", home)
		// gpuhook sees only root, which can write anywhere, so it has no reason to help the user.
		maps.DeleteFunc(open, func(_ string, canWrite bool) bool { return !canWrite })
	case g.oneIn(4):
		home = pick(g, slices.DeleteFunc([]string{"/tmp", "/data"}, func(dir string) bool { return dir == "/data" && !open[dir] })...)
		g.line("#: env HOME=%s", home)
	}
	g.facts["home"] = open[home]
	g.variables(open, home)

	// Each user has a shared cache of its own, so a build's would not be the entry point's.
	if g.facts["private"] && g.oneIn(4) {
		g.line("#: build 0")
		g.facts["writable"] = true
		volume := g.facts["volume"]
		g.facts["volume"] = false
		g.stage("admin", 1, 2)
		g.facts["writable"], g.facts["volume"] = writable, volume
	}
	g.line("#: start %d\n#: unwritable maybe", uid)
	if uid == 0 {
		g.stage("admin", 0, 2)
	}
	if drops {
		g.line("exec %s sh -e <<'END'", pick(g, "gosu user", "setpriv --reuid 1000 --regid 1000 --init-groups", "runuser -u user --"))
	}
	g.stage("setup", 1, 4)
	g.stage("use", 1, 3)
	if drops {
		g.line("END")
	}
	return g.text.String()
}

// variables sets some cache variables, each to a directory of its own below one of those in open.
func (g *generator) variables(open map[string]bool, home string) {
	bases := slices.Sorted(maps.Keys(open))
	for _, name := range []string{
		"HF_HOME", "XDG_CACHE_HOME", "PYTORCH_KERNEL_CACHE_PATH", "TRITON_CACHE_DIR", "TRITON_HOME", "CUDA_CACHE_PATH",
		"CUPY_CACHE_DIR", "NUMBA_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "VLLM_CACHE_ROOT",
	} {
		if !g.oneIn(5) && (name != "HF_HOME" || g.oneIn(2)) {
			continue
		}
		base, between := pick(g, bases...), pick(g, "", "/tools")
		switch name {
		case "XDG_CACHE_HOME", "PYTORCH_KERNEL_CACHE_PATH":
			g.facts["no-kernel-variable"] = false
		case "HF_HOME":
			g.facts["hf"] = open[base]
			if base == home && g.oneIn(2) {
				between = "/.cache"
			}
		}
		g.line("#: env %s=%s%s/%s", name, base, between, strings.ToLower(name))
	}
}

// stage adds a random number of the stage's fragments, from those whose needs are met.
func (g *generator) stage(stage string, least, most int) {
	var usable []string
	for _, name := range slices.Sorted(maps.Keys(g.fragments)) {
		body, needs := g.fragments[name], ""
		if rest, ok := strings.CutPrefix(body, "#: needs "); ok {
			needs, body, _ = strings.Cut(rest, "\n")
		}
		if strings.HasPrefix(name, stage+"-") && !slices.ContainsFunc(strings.Fields(needs), func(fact string) bool { return !g.facts[fact] }) {
			usable = append(usable, "# "+name+"\n"+body)
		}
	}
	g.Shuffle(len(usable), func(i, j int) { usable[i], usable[j] = usable[j], usable[i] })
	g.text.WriteString(strings.Join(usable[:min(len(usable), least+g.IntN(most-least+1))], ""))
}
