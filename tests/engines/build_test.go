package engines

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

var compilerImage = daemons.Image{Name: "localhost/compiler:1", Root: assets.CompilerImage}

const (
	source = `#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
int main(void) { nvtxRangePushA("work"); printf("NVTX %d\n", NVTX_VERSION); nvtxRangePop(); return 0; }
`
	compile = "RUN gcc -o /app /app.c -ldl\n"
	// findOurFiles lists what must not stay in an image, empty mount points included. The headers are whole copies.
	findOurFiles = `find / -xdev ! -type d ! -type l \( -path '*nvidia*' -o -name 'libcuda*' -o -path '*nvtx*' -size 0 \)`
)

func (h *host) expectNoFilesOfOurs(command []string) {
	h.t.Helper()
	if found := h.must(command...); found != "" {
		h.t.Errorf("the image holds:\n%s", found)
	}
}

// newBuildHost starts a host with NVTX headers, and with GPUs or else no driver at all.
func newBuildHost(t *testing.T, r release, withGPUs bool) *host {
	if withGPUs {
		return newHost(t, r)
	}
	return &host{t: t, Host: simtest.New(t, simhost.Options{Layers: r.layers, Cgroups: r.cgroups, Driver: simhost.NoDriver})}
}

// A builder builds images, and runs them without gpuhook.
type builder struct {
	build, run []string
}

func (h *host) build(b builder, steps string) simhost.Result {
	h.WriteFile("/context/app.c", source, 0o644)
	h.WriteFile("/context/Dockerfile", "FROM "+compilerImage.Name+"\nCOPY app.c /\n"+steps, 0o644)
	return h.try(slices.Concat(b.build, []string{"--no-cache", "--network=none", "--tag=localhost/built:1", "/context"})...)
}

func (h *host) expectBuild(b builder, name, steps string) {
	h.step(name, func(h *host) {
		simtest.Check(h.t, h.build(b, steps).Err())
		// Anything that is printed after the program's line is left from the build.
		got := h.must(slices.Concat(b.run, []string{
			"--rm", "--pull=never", "--network=none", "localhost/built:1", "sh", "-ec", "/app; " + findOurFiles + "; env | grep GPUHOOK || true",
		})...)
		if got != "NVTX 3\n" {
			h.t.Errorf("the built image prints:\n%s", got)
		}
	})
}

func (h *host) expectFailedBuild(b builder, name, steps, words string) {
	h.step(name, func(h *host) {
		if r := h.build(b, steps); r.ExitCode == 0 || !strings.Contains(r.Stdout+r.Stderr, words) {
			h.t.Errorf("want a failure that says %q: %s", words, r)
		}
	})
}

func (h *host) expectBuilds(b builder) {
	const asCUDAImage = "ENV NVIDIA_VISIBLE_DEVICES=all\n"
	if len(h.machine.GPUs) > 0 {
		h.expectBuild(b, "with the driver", asCUDAImage+compile+
			"RUN test -s /usr/local/nvidia/lib64/libcuda.so.1 && test $("+strings.ReplaceAll(simhost.OpenScript("/dev/nvidia2"), "\n", " ")+") = allowed\n")
		// The last step has no GPU, and so sees only what the layers hold.
		h.expectBuild(b, "a model in a new user's home", asCUDAImage+compile+`ENV HF_HOME=/home/app/.cache/hf
RUN mkdir -p /home && mkdir /home/app && chown -R 1000 /home/app /usr/local && echo app:x:1000:1000::/home/app:/bin/sh >>/etc/passwd
USER app
RUN mkdir -p $HF_HOME && echo weights >$HF_HOME/model && echo mine >/usr/local/include/nvtx3/nvToolsExt.h
USER 0
ENV NVIDIA_VISIBLE_DEVICES=void
RUN grep weights $HF_HOME/model && grep mine /usr/local/include/nvtx3/nvToolsExt.h
`)
		return
	}
	h.expectFailedBuild(b, "not asked", compile, "nvToolsExt.h: No such file")
	h.expectBuild(b, "headers only", "ARG GPUHOOK_NVTX=on\n"+compile)
	h.expectFailedBuild(b, "a CUDA image", asCUDAImage+compile, "GPUHOOK_OPTIONAL")
	h.expectBuild(b, "a CUDA image, optional", asCUDAImage+"ARG GPUHOOK_OPTIONAL=1\n"+compile)
}

var (
	classic  = builder{[]string{"env", "DOCKER_BUILDKIT=0", "docker", "build"}, []string{"docker", "run", "--runtime=runc"}}
	buildKit = builder{[]string{"env", "DOCKER_BUILDKIT=1", "docker", "build", "--progress=plain"}, classic.run}
)

func TestDockerBuild(t *testing.T) {
	t.Parallel()
	simtest.Each(t, dockers, func(t *testing.T, r release) {
		for _, withGPUs := range []bool{false, true} {
			t.Run(fmt.Sprint("GPUs=", withGPUs), func(t *testing.T) {
				h := newBuildHost(t, r, withGPUs)
				// dockerd gets the variable that configure advises, and no other.
				variable := "DOCKER_BUILDKIT_RUNC_COMMAND=" + shim
				if advice := h.Sh("gpuhook configure docker --set-as-default"); !strings.Contains(advice, variable) {
					t.Errorf("configure does not advise %s:\n%s", variable, advice)
				}
				daemons.StartDocker(t, h.Host, daemons.DockerOptions{Env: []string{variable}, Images: []daemons.Image{compilerImage}})
				h.step("classic", func(h *host) { h.expectBuilds(classic) })
				h.step("BuildKit", func(h *host) { h.expectBuilds(buildKit) })
			})
		}
	})
}

func TestBuildKitFindsTheShimAsRunc(t *testing.T) {
	t.Parallel()
	simtest.Each(t, []release{oldDocker, dockers[1]}, func(t *testing.T, r release) {
		h := newBuildHost(t, r, false)
		h.Sh("gpuhook configure docker --set-as-default")
		daemons.StartDocker(t, h.Host, daemons.DockerOptions{Images: []daemons.Image{compilerImage}})
		const steps = "ARG GPUHOOK_NVTX=on\n" + compile
		h.expectFailedBuild(buildKit, "the default runtime is not enough", steps, "nvToolsExt.h: No such file")
		h.Sh("mkdir /usr/local/sbin; ln -s " + shim + " /usr/local/sbin/runc")
		h.expectBuild(buildKit, "linked", steps)
	})
}

// Rootless "podman build" reads no hooks_dir from containers.conf, so only root's uses hooks.d.
func TestPodmanBuild(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		release
		uid              int
		withGPUs         bool
		configure, flags string
	}{
		{podmans[0], 0, false, "", ""},
		{podmans[1], 0, true, "", ""},
		{podmans[0], simhost.UserID, true, "--set-as-default", ""},
		{podmans[1], simhost.UserID, true, "--set-as-default", ""},
		{podmans[1], simhost.UserID, false, "", "--runtime=gpuhook"},
	} {
		t.Run(fmt.Sprintf("%s,uid=%d,GPUs=%v", c.release, c.uid, c.withGPUs), func(t *testing.T) {
			t.Parallel()
			h := newBuildHost(t, c.release, c.withGPUs)
			h.uid = c.uid
			h.Sh("mkdir /no-hooks; gpuhook configure podman " + c.configure)
			daemons.SetUpPodman(t, h.Host, c.uid, compilerImage)
			h.expectBuilds(builder{
				strings.Fields("podman " + c.flags + " build --layers=false"),
				[]string{"podman", "--runtime=runc", "--hooks-dir=/no-hooks", "run"},
			})
		})
	}
}
