package caches

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const snapshot = "find " + store + " -printf '%p %m %T@\n' | sort"

// version1 writes a store as docs/caches.md describes it. Hosts have such
// stores, so this must never change: a new layout gets a new number.
func version1(h *simtest.Host) {
	h.Sh(`mkdir -m 700 ` + store + ` && cd ` + store + ` && echo 1 >layout && mkdir -m 700 caches trash
		cache() {
			mkdir -p caches/$1/tools/triton caches/$1/users
			head -c 1M /dev/zero >caches/$1/tools/triton/kernel
			touch -d "$2" caches/$1/used
		}
		cache 1000.red.old.arm64 '2020-02-03 04:05:06 UTC'
		cache 0._.mid.` + arch + ` '3 days ago'
		cache 0._.new.` + arch + ` '1 hour ago'`)
}

func TestLayoutVersion1(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	look(t, sharing(h, "a", simhost.BundleOptions{UID: 7}), hookAlone, "")
	want := ". d 700 0\ncaches d 700 0\nC d 700 0\nC/tools d 700 0\n"
	for _, tool := range strings.Fields("cuda cupy flashinfer inductor numba torch-extensions torch-kernels triton vllm") {
		want += "C/tools/" + tool + " d 755 7\n"
	}
	want += "C/used f 600 0\nC/users d 700 0\nC/users/BOOT.NAMESPACE.PID.START f 600 0\nlayout f 600 0\nlock f 600 0\ntrash d 700 0\n1\n"
	equal(t, "a new store", h.Sh(`cd `+store+`; find . -printf '%p %y %m %U\n' | LC_ALL=C sort | sed -E "s,^\./,,; s,caches/7\._\.a\.`+arch+`,C,;
		s,$(cat /proc/sys/kernel/random/boot_id)(\.[0-9]+){3},BOOT.NAMESPACE.PID.START,"; cat layout; rm -r `+store), want)

	version1(h)
	old := list(t, h)[0]
	if old.SizeBytes < 1<<20 || old.SizeBytes > 1<<20+64<<10 {
		t.Errorf("1 MiB counts as %d bytes", old.SizeBytes)
	}
	equal(t, "the oldest", old, listed{"1000.red.old.arm64", "old", "red", "arm64", 1000, old.SizeBytes, time.Date(2020, 2, 3, 4, 5, 6, 0, time.UTC), false, false})
	contains(t, strings.Join(strings.Fields(h.Sh("TZ=UTC gpuhook cache list")), " "),
		"NAME NAMESPACE UID SIZE LAST USE IN USE ID old red 1000 1", "MiB 2020-02-03 04:05 no 1000.red.old.arm64 mid - 0")
	equal(t, "an old cache holds", look(t, plain(h, "mid"), hookAlone, "ls ~/.triton/cache").output, "kernel\n")
	equal(t, "order after a start", names(t, h), "old new mid")
}

func TestStartFinishesWhatAKilledOneBegan(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	for _, left := range []string{
		"touch .layout123",
		"echo 1 >layout",
		"echo 1 >layout; mkdir -m 700 caches; mkdir -p caches/7._.a." + arch + "/tools/.new",
	} {
		h.Sh("rm -rf " + store + "; mkdir " + store + "; cd " + store + "; " + left + "; gpuhook cache prune")
		s := look(t, sharing(h, "a", simhost.BundleOptions{UID: 7}), hookAlone, "touch ~/.nv/ComputeCache/k")
		equal(t, "mounts after "+left, s.folders, usualFolders())
	}
}

func TestNewerLayoutIsLeftAlone(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	version1(h)
	before := h.Sh("echo 2 >" + store + "/layout; " + snapshot)
	for _, args := range []string{"list", "prune --max-size 0", "remove old"} {
		refused(t, gpuhook(h, args), 1, "layout is version 2", "upgrade gpuhook")
	}
	equal(t, "caches of a start", look(t, plain(h, "new"), hookAlone, "").ids, []string{})
	equal(t, "the store", h.Sh(snapshot), before)
}

func TestPrune(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	equal(t, "without a store", h.Sh("gpuhook cache list; gpuhook cache prune; test ! -e "+store),
		"No shared cache is in "+store+".\nThat leaves 0B in "+store+".\n")
	for _, c := range []struct{ config, flags, left string }{
		{"", "", "old mid new"},
		{`max-size = "2500k"`, "", "mid new"},
		{`max-size = "1k"`, "--older-than 4d", "mid new"},
		{`max-size = "1k"`, "--max-size 1.5MiB", "new"},
		{"", "--older-than 2h --max-size 1g", "new"},
		{"", "--older-than 30d --max-size 1500k", "new"},
		{"", "--max-size 0", ""},
	} {
		h.WriteConfig(allowAll + c.config)
		version1(h)
		before := h.Sh(snapshot)
		dry := h.Sh("gpuhook cache prune --dry-run " + c.flags)
		equal(t, "the store after a dry run", h.Sh(snapshot), before)
		equal(t, "prune "+c.flags, h.Sh("gpuhook cache prune "+c.flags), strings.ReplaceAll(dry, "Would remove", "Removed"))
		equal(t, fmt.Sprint("left by ", c), names(t, h), c.left)
		equal(t, "trash", h.Sh("ls "+store+"/trash; rm -r "+store), "")
	}

	version1(h)
	refused(t, gpuhook(h, "prune --max-size big"), 2, `--max-size: "big" is not a size`)
	refused(t, gpuhook(h, "prune --max-size="), 2, "is not a size")
	refused(t, gpuhook(h, "prune --older-than -1h"), 2, `such as "12h" or "30d"`)
	refused(t, gpuhook(h, "remove"), 2)
	refused(t, gpuhook(h, "remove ../caches"), 1, "no cache has the name or ID")
	h.WriteConfig("[cache]\nmax-size = 0\nallow-shared = ['*']")
	refused(t, gpuhook(h, "prune"), 1, `allow-shared: "*" is not a name`)
	h.WriteConfig("")
	equal(t, "left by bad input", names(t, h), "old mid new")
}

func TestCacheInUseStays(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []simhost.Via{shim, inside, {Door: simhost.CreateContainer, Runtime: simhost.Crun}}, func(t *testing.T, via simhost.Via) {
		h := newHost(t)
		version1(h)
		// After a chroot no mount table shows the cache, so only the record protects it.
		b := plain(h, "mid")
		h.Sh("cd " + b.Rootfs + "; mkdir jail; cp -a bin lib* usr jail; touch jail/nothing")
		b.Start(via, "chroot", "/jail", "sh", "-c", "rm /nothing; exec sleep 600")
		await(h, "test ! -e "+b.Rootfs+"/jail/nothing")
		equal(t, "mounts in sight", h.Sh("cat /proc/[0-9]*/mountinfo 2>/dev/null | grep /tools/ || true"), "")

		equal(t, "caches", names(t, h), "old new mid*")
		refused(t, gpuhook(h, "remove mid"), 1, "a container uses it")
		h.Sh("touch -d 2001-01-01 " + store + "/caches/*mid*/used")
		contains(t, h.Sh("gpuhook cache prune --max-size 0 --older-than 0s"), "all of it is in use")
		equal(t, "caches after prune", names(t, h), "mid*")

		users := store + "/caches/0._.mid." + arch + "/users/"
		record := strings.Split(strings.TrimSpace(h.Sh("ls "+users)), ".")
		for i, what := range map[int]string{0: "of an earlier boot", 3: "of an earlier process with that PID"} {
			other := slices.Clone(record)
			other[i] = "1"
			h.Sh("mv " + users + "* " + users + strings.Join(other, "."))
			equal(t, "with a record "+what, names(t, h), "mid")
		}
		h.Sh("mv " + users + "* " + users + strings.Join(record, "."))
		if via == shim {
			contains(t, h.Sh("unshare --pid --fork --mount-proc gpuhook cache list --json"), `"inUse": true`)
		}
		stop(t, b, via)
		h.Sh("gpuhook cache prune --older-than 1d")
		equal(t, "a cache that the last prune saw in use", names(t, h), "mid")
		h.Sh("gpuhook cache remove mid")
	})
}

func TestProcessThatOutlivesTheFirstCounts(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	b := plain(h, "a")
	b.Spec.Linux.Namespaces = slices.DeleteFunc(b.Spec.Linux.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == specs.PIDNamespace })
	b.Start(hookAlone, "sh", "-c", "cd ~/.cache/torch_extensions; mkdir op; touch op/lock; sleep 600 &")
	await(h, "crun state "+b.ID+" | grep -q stopped")
	equal(t, "caches", names(t, h), "a*")
	look(t, plain(h, "a"), hookAlone, "test -e ~/.cache/torch_extensions/op/lock")
}

func TestDeadBuildsLockIsCleared(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.Sh("mkdir -p /outside/op; touch /outside/lock /outside/op/lock; chmod 755 /outside/lock /outside/op/lock")
	const find = "cd ~/.cache/torch_extensions; find . ~/.triton -name lock | sort"
	builder := plain(h, "a")
	builder.Start(hookAlone, "sh", "-ec", `cd ~/.cache/torch_extensions; mkdir -p py312_cu124/op/src flat pipe
		ln -s /outside py_link; mkfifo pipe/lock py_pipe
		set -- py312_cu124/op/lock py312_cu124/op/src/lock flat/lock ~/.triton/cache/lock; touch "$@"; chmod 755 "$@"; touch /ready; exec sleep 600`)
	await(h, "test -e "+builder.Rootfs+"/ready")
	const others = "./py312_cu124/op/src/lock\n/home/u/.triton/cache/lock\n"

	s := look(t, plain(h, "a"), hookAlone, find)
	equal(t, "locks while it builds", s.output, "./flat/lock\n./pipe/lock\n./py312_cu124/op/lock\n"+others)
	contains(t, s.warnings, "cache-lock: PyTorch will wait", "py312_cu124/op/lock")

	stop(t, builder, hookAlone)
	s = look(t, plain(h, "a"), hookAlone, find)
	equal(t, "locks after it was killed", s.output, "./pipe/lock\n"+others)
	contains(t, s.warnings, "cache-lock: removed", "py312_cu124/op/lock", "flat/lock")
	h.Sh("ls /outside/lock /outside/op/lock")
}

// The two kinds of lock are made with the calls that PyTorch makes.
func TestLockFileOfAGoodBuildGivesNoWarning(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const build = `import fcntl, os, time
os.chdir(os.path.expanduser("~/.cache/torch_extensions"))
os.makedirs("py313_cu130/new")
fd = os.open("py313_cu130/new/lock", os.O_RDWR | os.O_TRUNC | os.O_CREAT, 0o644)
fcntl.flock(fd, fcntl.LOCK_EX)
os.close(fd)
open("/ready", "w").close()
while not os.path.exists("/go-on"): time.sleep(0.01)
os.makedirs("py312_cu124/old")
os.open("py312_cu124/old/lock", os.O_CREAT | os.O_EXCL)
time.sleep(600)`
	const find = "cd ~/.cache/torch_extensions; find . -name lock"
	builder := sharing(h, "a", simhost.BundleOptions{Image: assets.DevImage})
	builder.Start(hookAlone, "python3", "-c", build)
	await(h, "test -e "+builder.Rootfs+"/ready")
	s := look(t, plain(h, "a"), hookAlone, find)
	equal(t, "while the first container runs", s.output+s.warnings, "./py313_cu130/new/lock\n")

	h.Sh("touch " + builder.Rootfs + "/go-on")
	await(h, "test -e "+store+"/caches/*/tools/torch-extensions/py312_cu124/old/lock")
	stop(t, builder, hookAlone)
	s = look(t, plain(h, "a"), hookAlone, find)
	equal(t, "after it was killed", s.output+s.warnings, `cache-lock: removed the lock files of PyTorch extension builds that were killed: "py312_cu124/old/lock"`+"\n")
}

func TestNothingOutsideIsCountedOrRemoved(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const outside = "/var/cache/outside"
	h.Sh("mkdir " + outside + "; head -c 32M /dev/zero >" + outside + "/big")
	// The tree is deeper than the longest path, and than the limit on descriptors below.
	look(t, plain(h, "a"), hookAlone, `cd ~/.triton/cache; ln -s `+outside+` dir; ln -s `+outside+`/big file; ln -s ../../../.. up; ln -s loop loop
		mkfifo pipe; mkdir closed mounted; touch closed/k "$(printf 'a\nb\377')"; chmod 0 closed
		p=$(printf 'a-long-name/%.0s' $(seq 200)); mkdir -p a/$p b/$p; head -c 2000000 /dev/zero >b/${p}k; mv b a/$p`)
	h.Sh("mount --bind " + outside + " " + store + "/caches/*/tools/triton/mounted")
	if c := list(t, h)[0]; c.SizeBytes < 2e6 || c.SizeBytes > 8e6 || !c.Partial {
		t.Errorf("listed as %+v", c)
	}
	refused(t, h.Run(simhost.Cmd{Args: []string{"sh", "-c", "ulimit -n 32; gpuhook cache remove a"}}), 1, `"mounted": something is mounted there`)
	equal(t, "what is left", h.Sh("cd "+store+"/trash/*; find . -mindepth 3"), "./tools/triton/mounted\n./tools/triton/mounted/big\n")
	equal(t, "after the next prune", h.Sh("umount "+store+"/trash/*/tools/triton/mounted; gpuhook cache prune >/dev/null; cd "+store+"; ls "+outside+"; find caches trash"),
		"big\ncaches\ntrash\n")
}

func TestStartsRaceWithPrune(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	pruner := h.Start(simhost.Cmd{Args: []string{"sh", "-ec", "until test -e /done; do gpuhook cache prune --max-size 0; done"}})
	// The script fails if its folder is deleted, or is no longer the one in the store.
	b := plain(h, "a")
	volume(h, b, "/var/cache", "/host")
	for range 12 {
		s := look(t, b, hookAlone, "for i in $(seq 20); do echo $i >~/.triton/cache/k; cmp ~/.triton/cache/k /host/gpuhook/caches/*/tools/triton/k; done")
		equal(t, "warnings", s.warnings, "")
		await(h, `test -z "$(ls `+store+`/caches)"`)
	}
	h.Sh("touch /done")
	r, err := pruner.Wait()
	simtest.Check(t, err)
	simtest.Check(t, r.Err())
	equal(t, "removals", strings.Count(r.Stdout, "Removed"), 12)
}
