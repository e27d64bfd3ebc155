package kubernetes

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestReconnects(t *testing.T) {
	t.Parallel()
	n := newNode(t, daemons.Containerd2)
	plugin := n.Start(simhost.Cmd{Args: []string{"gpuhook", "nri"}})
	health := func(status, exitCode int) {
		t.Helper()
		await(t, http.StatusText(status), func() bool { got, _ := n.get("/healthz"); return got == status })
		if r := n.Run(simhost.Cmd{Args: []string{"gpuhook", "nri", "health"}}); r.ExitCode != exitCode {
			t.Error(r)
		}
	}
	var earlier []string
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGKILL, 0} {
		health(http.StatusServiceUnavailable, 1)
		n.startContainerd(t)
		health(http.StatusOK, 0)
		earlier = append(earlier, n.cri.RunPod(t, &podConfig{}, "").Start(t, byMounts("0")))
		if signal != 0 {
			simtest.Check(t, n.cri.Signal(signal))
			<-n.cri.Done()
		}
	}
	for _, id := range earlier {
		n.want(t, id, gpus(gpu0))
	}

	// 0A is LISTEN, and 2507 is the port.
	if got := n.Sh(`cat /proc/net/tcp* | awk '$4 == "0A" && $2 ~ /:2507$/ { print $2 }'`); got != "0100007F:2507\n" {
		t.Errorf("the plugin listens on %q, want loopback alone", got)
	}
	simtest.Check(t, plugin.Signal(unix.SIGTERM))
	r, err := plugin.Wait()
	simtest.Check(t, err)
	simtest.Check(t, r.Err())
}

// validator is the text that docs/kubernetes.md gives.
const validator = `
[plugins."io.containerd.nri.v1.nri".default_validator]
  enable = true
  tolerate_missing_plugins_annotation = "tolerate-missing-nri-plugins.noderesource.dev"
`

func TestPodWhilePluginIsDown(t *testing.T) {
	t.Parallel()
	n := newNode(t, containerd24)
	config := n.ReadFile("/etc/containerd/config.toml") + validator
	n.WriteFile("/etc/containerd/config.toml", config, 0o644)
	n.Sh("gpuhook configure containerd")
	n.startContainerd(t)

	n.want(t, n.cri.RunPod(t, &podConfig{}, "").Start(t, byMounts("0")), has{})
	n.want(t, n.cri.RunPod(t, &podConfig{}, "gpuhook").Start(t, byMounts("0")), gpus(gpu0))
	annotated := n.cri.RunPod(t, &podConfig{Annotations: map[string]string{"required-plugins.noderesource.dev": `["gpuhook"]`}}, "")
	_, err := annotated.TryStart(t, byMounts("0"))
	wantError(t, err, `required plugin "gpuhook" not present`)

	n.cri.Stop(t)
	n.WriteFile("/etc/containerd/config.toml", config+`  required_plugins = ["gpuhook"]`+"\n", 0o644)
	n.startContainerd(t)
	pod := n.cri.RunPod(t, &podConfig{}, "")
	_, err = pod.TryStart(t, byMounts("0"))
	wantError(t, err, `required plugin "gpuhook" not present`)

	// The DaemonSet's own pod is exempt, and the kubelet's next try then works.
	n.runDaemonPod(t, build(t))
	n.want(t, pod.Start(t, byMounts("0")), gpus(gpu0))
	n.want(t, annotated.Start(t, byMounts("1")), gpus(gpu1))
}

func TestNothingWaitsInARequest(t *testing.T) {
	t.Parallel()
	const gaveUp = "takes too long"
	n := newNode(t, daemons.Containerd2)
	healthy := simtest.DefaultMachine(t)
	hanging := healthy
	hanging.InitDelay = time.Hour
	n.SetMachine(hanging)
	n.WriteConfig(shippedSettings(t) + "[nvml]\ntimeout = \"2s\"\n")
	n.startContainerd(t)
	pod := n.cri.RunPod(t, &podConfig{}, "")
	plugin := n.startPlugin(t)
	// A refusal by the hook shows that the container did not start unedited.
	refusedByHook := func(message string) {
		t.Helper()
		id, err := pod.TryStart(t, byMounts("0"))
		if wantError(t, err, message); id == "" {
			t.Error("the container was not created")
		}
	}

	// The plugin's own probe now holds the memo's lock.
	refusedByHook("NVML did not")
	n.want(t, pod.Start(t, &containerConfig{}), has{})
	n.wantMetric(t, "gpuhook_nri_driver_ready", 0)

	n.WriteConfig(shippedSettings(t, "namespaces = []", `namespaces = ["default"]`) + "[nvml]\nremember = \"0\"\n")
	n.SetMachine(healthy)
	id := pod.Start(t, byVariable("1"))
	if n.want(t, id, gpus(gpu1)); len(n.specNodes(t, id)) > 0 {
		t.Error("the plugin added devices that it could not know")
	}

	n.WriteConfig(shippedSettings(t))
	n.want(t, pod.Start(t, byMounts("0")), gpus(gpu0))
	id = pod.Start(t, byMounts("0"))
	if nodes := n.specNodes(t, id); !slices.Contains(nodes, gpu0) {
		t.Errorf("with a warm memo the spec has only %q", nodes)
	}

	unloaded := healthy
	unloaded.UVMUnloaded = true
	n.SetMachine(unloaded)
	n.Sh("rm -f /usr/sbin/modprobe")
	n.WriteFile("/usr/sbin/modprobe", "#!/bin/sh\necho \"run by $(cat /proc/$PPID/comm)\"; exit 1\n", 0o755)
	refusedByHook("run by gpuhook-prestar")
	if _, log := plugin.Output(); strings.Contains(log, gaveUp) {
		t.Errorf("a request waited:\n%s", log)
	}

	// A FIFO holds its first reader, the plugin, as a stuck driver would.
	n.SetMachine(healthy)
	n.WriteConfig(shippedSettings(t) + "[nvml]\nremember = \"0\"\n")
	n.Sh("cd /proc/driver/nvidia; mv version real; mkfifo version")
	n.Start(simhost.Cmd{Args: []string{"sh", "-c", "cd /proc/driver/nvidia; exec 3>version; mv real version; sleep inf"}})
	n.want(t, pod.Start(t, byMounts("0")), gpus(gpu0))
	if _, log := plugin.Output(); !strings.Contains(log, gaveUp) || strings.Count(log, "connected to NRI") != 1 {
		t.Errorf("the plugin did not give up in time:\n%s", log)
	}
}

func TestMemoIsRenewedUnasked(t *testing.T) {
	t.Parallel()
	n := &node{Host: simtest.New(t, simhost.Options{})}
	n.WriteConfig("[nvml]\nremember = \"1s\"\n")
	n.Start(simhost.Cmd{Args: []string{"gpuhook", "nri"}})
	n.awaitMetric(t, "gpuhook_nri_driver_ready", 1)
	first := n.ReadFile("/run/gpuhook/inventory")
	await(t, "a new memo", func() bool {
		now, err := n.Host.Host.ReadFile("/run/gpuhook/inventory")
		return err == nil && now != first
	})
}

func TestBadArguments(t *testing.T) {
	t.Parallel()
	h := simtest.New(t, simhost.Options{})
	for flag, want := range map[string]string{
		"--program-dir=/opt/none": "gpuhook nri install",
		"--root=/none":            "hostPID",
		"--root=/tmp":             "hostPID",
		"--listen=nonsense":       "--listen",
	} {
		if r := h.Run(simhost.Cmd{Args: []string{"gpuhook", "nri", flag}}); r.ExitCode != 1 || !strings.Contains(r.Stderr, want) {
			t.Errorf("want a message with %q: %s", want, r)
		}
	}
}
