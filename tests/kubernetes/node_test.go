// Package kubernetes tests the NRI plugin, its image and its manifests through
// the CRI of a real containerd. The tests stand in for the kubelet.
package kubernetes

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simgpu"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

type (
	podConfig       = runtimeapi.PodSandboxConfig
	containerConfig = runtimeapi.ContainerConfig
)

const (
	address = "127.0.0.1:9479"
	// cudaImage asks for every GPU, as NVIDIA's images do.
	cudaImage = "localhost/cuda:1"
	listDir   = "/var/run/nvidia-container-devices"
	// The default machine's GPUs 0, 1 and 2.
	gpu0, gpu1, gpu2 = "nvidia2", "nvidia3", "nvidia0"
	everyGPU         = "nvidia0 nvidia2 nvidia3"
)

// containerd24 has NRI's validator, and shows plugins the user and the CDI devices.
var containerd24 = append([]*assets.Asset{assets.ContainerdNext}, daemons.Containerd2...)

func uuid(index int) string { return simgpu.Default().GPUs[index].UUID }

func packagingFile(t *testing.T, name string) string {
	t.Helper()
	checkout, err := assets.Checkout()
	simtest.Check(t, err)
	return filepath.Join(checkout, "packaging/kubernetes", name)
}

// shippedSettings returns the node's settings, with each old text replaced by the new one that follows it.
// They also ask for every cache directory, by which want sees whether a container has caches.
func shippedSettings(t *testing.T, oldNew ...string) string {
	t.Helper()
	data, err := os.ReadFile(packagingFile(t, "config.toml"))
	simtest.Check(t, err)
	return strings.NewReplacer(append(oldNew, "[request]\n", "[request]\ncache = \"all\"\n")...).Replace(string(data))
}

type node struct {
	*simtest.Host
	cri *daemons.Containerd
}

// newNode returns a host with the shipped settings, on which containerd does not run yet.
func newNode(t *testing.T, layers []*assets.Asset) *node {
	t.Helper()
	h := simtest.New(t, simhost.Options{Cgroups: simhost.V1, Layers: layers})
	daemons.WriteContainerdConfig(h, 3)
	h.WriteConfig(shippedSettings(t))
	return &node{Host: h}
}

func (n *node) startContainerd(t *testing.T) {
	t.Helper()
	n.cri = daemons.StartContainerd(t, n.Host, daemons.Image{Name: cudaImage, Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}})
}

func (n *node) startPlugin(t *testing.T) *simhost.Process {
	t.Helper()
	p := n.With(t).Start(simhost.Cmd{Args: []string{"gpuhook", "nri"}})
	n.awaitMetric(t, "gpuhook_nri_connected", 1)
	return p
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// get returns the status and body of one of the plugin's pages, or 0 and an error's text.
func (n *node) get(page string) (int, string) {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(_ context.Context, network, address string) (c net.Conn, err error) {
			err = n.Host.Host.Do(func() error {
				c, err = net.Dial(network, address)
				return err
			})
			return c, err
		},
	}}
	response, err := client.Get("http://" + address + page)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(body)
}

// metric returns -1 for a series that cannot be read.
func (n *node) metric(series string) float64 {
	_, text := n.get("/metrics")
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, series+" "); ok {
			if value, err := strconv.ParseFloat(strings.TrimSpace(rest), 64); err == nil {
				return value
			}
		}
	}
	return -1
}

func starts(outcome string) string { return `gpuhook_nri_starts_total{outcome="` + outcome + `"}` }
func refusals(cause string) string { return `gpuhook_nri_refusals_total{cause="` + cause + `"}` }

func (n *node) awaitMetric(t *testing.T, series string, value float64) {
	t.Helper()
	await(t, series, func() bool { return n.metric(series) == value })
}

func (n *node) wantMetric(t *testing.T, series string, want float64) {
	t.Helper()
	if got := n.metric(series); got != want {
		t.Errorf("%s is %v, want %v", series, got, want)
	}
}

// byVariable and byMounts are what the device plugin's envvar and volume-mounts strategies send.
func byVariable(ids string) *containerConfig {
	// With this base missing, the kernel cache is made under the DaemonSet's own settings too.
	return &containerConfig{Envs: daemons.Env("NVIDIA_VISIBLE_DEVICES="+ids, "XDG_CACHE_HOME=/root/.cache")}
}

func byMounts(ids ...string) *containerConfig {
	c := byVariable(listDir)
	for _, id := range ids {
		c.Mounts = append(c.Mounts, &runtimeapi.Mount{HostPath: "/dev/null", ContainerPath: listDir + "/" + id})
	}
	return c
}

func fromCUDAImage(c *containerConfig) *containerConfig {
	c.Image = &runtimeapi.ImageSpec{Image: cudaImage}
	return c
}

func inNamespace(name string) *podConfig {
	return &podConfig{Metadata: &runtimeapi.PodSandboxMetadata{Namespace: name}}
}

// has is what a container can use, as seen from inside.
type has struct {
	// GPUs lists the nodes that it may open.
	GPUs string
	// Drivers counts our driver's tmpfs.
	Drivers     int
	NVTX, Cache bool
}

func gpus(nodes string) has { return has{GPUs: nodes, Drivers: 1, NVTX: true, Cache: true} }

func (n *node) want(t *testing.T, id string, want has) {
	t.Helper()
	script := `gpus=; for node in nvidia0 nvidia2 nvidia3; do
			case $(` + simhost.OpenScript("/dev/$node") + `) in allowed) gpus="$gpus $node";; missing) ;; *) gpus="$gpus $node:denied";; esac
		done
		is() { if [ "$@" ]; then echo true; else echo false; fi; }
		echo "{\"GPUs\": \"${gpus# }\", \"Drivers\": $(grep -c ' /.gpuhook ' /proc/mounts || true),
			\"NVTX\": $(is -s /usr/local/include/nvtx3/nvToolsExt.h), \"Cache\": $(is -d /root/.cache/torch/kernels)}"
		[ ! -d /usr/local/nvidia ] || [ -s /usr/local/nvidia/lib64/libcuda.so.1 ]`
	var got has
	simtest.Check(t, json.Unmarshal([]byte(n.cri.Sh(t, id, script)), &got))
	if got != want {
		t.Errorf("the container has %+v, want %+v", got, want)
	}
}

// spec returns the config.json that the runtime was given.
func (n *node) spec(t *testing.T, id string) specs.Spec {
	t.Helper()
	s := specs.Spec{Hooks: &specs.Hooks{}}
	text := n.With(t).ReadFile("/run/containerd/io.containerd.runtime.v2.task/k8s.io/" + id + "/config.json")
	simtest.Check(t, json.Unmarshal([]byte(text), &s))
	return s
}

// specNodes lists the NVIDIA nodes in a spec, and checks that each has exactly one rule.
func (n *node) specNodes(t *testing.T, id string) (names []string) {
	t.Helper()
	s := n.spec(t, id)
	for _, d := range s.Linux.Devices {
		rules := 0
		for _, r := range s.Linux.Resources.Devices {
			if r.Allow && r.Major != nil && r.Minor != nil && *r.Major == d.Major && *r.Minor == d.Minor {
				rules++
			}
		}
		if rules != 1 {
			t.Errorf("%s has %d rules, want 1", d.Path, rules)
		}
		names = append(names, path.Base(d.Path))
	}
	return names
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}
