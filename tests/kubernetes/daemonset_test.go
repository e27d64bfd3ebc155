package kubernetes

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/daemons"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// image is packed as "make image" does it, but from the programs in bin/.
var image = sync.OnceValues(func() ([]byte, error) {
	checkout, err := assets.Checkout()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "gpuhook-image")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "image.tar")
	nvtx, err := assets.NVTX.Dir()
	if err != nil {
		return nil, err
	}
	pack := exec.Command(checkout+"/packaging/kubernetes/image.sh", checkout+"/bin", runtime.GOARCH, "test", file)
	pack.Env = append(os.Environ(), "NVTX_DIR="+nvtx+"/include")
	if out, err := pack.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("image.sh: %w: %s", err, out)
	}
	return os.ReadFile(file)
})

type daemonPod struct {
	id, plugin string
	// installLog is what the init container printed.
	installLog string
}

// runDaemonPod does with the DaemonSet's pod what a kubelet would, until it is
// ready. With no CNI plugin it is on the node's network, so a second one needs
// an address of its own.
func (n *node) runDaemonPod(t *testing.T, m *manifests, otherAddress ...string) daemonPod {
	t.Helper()
	h, template := n.With(t), m.daemonSet.Spec.Template
	archive, err := image()
	simtest.Check(t, err)
	simtest.Check(t, h.Run(simhost.Cmd{Args: []string{"ctr", "-n", daemons.Namespace, "images", "import", "-"}, Stdin: bytes.NewReader(archive)}).Err())

	dir := strings.TrimSpace(h.Sh("mktemp -d"))
	volumes := map[string]string{}
	for _, v := range template.Spec.Volumes {
		switch {
		case v.HostPath != nil && *v.HostPath.Type == corev1.HostPathDirectoryOrCreate:
			volumes[v.Name] = v.HostPath.Path
			h.Sh("mkdir -p " + v.HostPath.Path)
		case v.ConfigMap != nil && v.ConfigMap.Name == m.settings.Name:
			volumes[v.Name] = dir + "/" + v.Name
			for name, content := range m.settings.Data {
				// The kubelet's layout: links, in a folder that is open to all.
				h.WriteFile(volumes[v.Name]+"/..1/"+name, content, 0o644)
				h.Sh("cd " + volumes[v.Name] + "; chmod 777 .; ln -sfn ..1 ..data; ln -s ..data/" + name)
			}
		default:
			t.Fatalf("cannot provide volume %s", v.Name)
		}
	}
	namespaces := &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE, Pid: runtimeapi.NamespaceMode_CONTAINER}
	if template.Spec.HostPID {
		namespaces.Pid = runtimeapi.NamespaceMode_NODE
	}
	sandbox := &podConfig{
		Metadata:    &runtimeapi.PodSandboxMetadata{Name: m.daemonSet.Name, Uid: filepath.Base(dir), Namespace: m.daemonSet.Namespace},
		Annotations: template.Annotations, LogDirectory: dir,
		Linux: &runtimeapi.LinuxPodSandboxConfig{SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{Privileged: true, NamespaceOptions: namespaces}},
	}
	pod, err := n.cri.RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{Config: sandbox})
	simtest.Check(t, err)
	start := func(c corev1.Container) string {
		request := &runtimeapi.CreateContainerRequest{PodSandboxId: pod.PodSandboxId, Config: toCRI(c, namespaces, volumes), SandboxConfig: sandbox}
		var created *runtimeapi.CreateContainerResponse
		// CRI learns of an image a moment after the import.
		await(t, "the image", func() bool {
			created, err = n.cri.CreateContainer(t.Context(), request)
			return err == nil || !strings.Contains(err.Error(), "resolve image")
		})
		simtest.Check(t, err)
		_, err = n.cri.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: created.ContainerId})
		simtest.Check(t, err)
		return created.ContainerId
	}
	exited := func(id, name string) bool {
		r, err := n.cri.ContainerStatus(t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: id})
		simtest.Check(t, err)
		if r.Status.ExitCode != 0 {
			t.Fatalf("%s: exit code %d\n%s", name, r.Status.ExitCode, h.ReadFile(dir+"/"+name))
		}
		return r.Status.State == runtimeapi.ContainerState_CONTAINER_EXITED
	}

	install, plugin := template.Spec.InitContainers[0], template.Spec.Containers[0]
	id := start(install)
	await(t, "the init container", func() bool { return exited(id, install.Name) })
	probe := plugin.ReadinessProbe.Exec.Command
	for _, address := range otherAddress {
		plugin.Args, probe = append(slices.Clip(plugin.Args), "--listen="+address), append(slices.Clip(probe), "--address="+address)
	}
	id = start(plugin)
	await(t, "readiness", func() bool {
		r, err := n.cri.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: probe})
		return !exited(id, plugin.Name) && err == nil && r.ExitCode == 0
	})
	return daemonPod{id: pod.PodSandboxId, plugin: id, installLog: h.ReadFile(dir + "/" + install.Name)}
}

func toCRI(c corev1.Container, namespaces *runtimeapi.NamespaceOption, volumes map[string]string) *containerConfig {
	is := func(b *bool, want bool) bool { return b != nil && *b == want }
	s := c.SecurityContext
	security := &runtimeapi.LinuxContainerSecurityContext{
		Privileged: is(s.Privileged, true), ReadonlyRootfs: is(s.ReadOnlyRootFilesystem, true), NoNewPrivs: is(s.AllowPrivilegeEscalation, false),
		NamespaceOptions: namespaces, Capabilities: &runtimeapi.Capability{},
	}
	if s.Capabilities != nil {
		for _, name := range s.Capabilities.Drop {
			security.Capabilities.DropCapabilities = append(security.Capabilities.DropCapabilities, string(name))
		}
	}
	if s.SeccompProfile != nil && s.SeccompProfile.Type == corev1.SeccompProfileTypeRuntimeDefault {
		security.Seccomp = &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault}
	}
	config := &containerConfig{
		Metadata: &runtimeapi.ContainerMetadata{Name: c.Name}, Image: &runtimeapi.ImageSpec{Image: c.Image},
		Command: c.Command, Args: c.Args, LogPath: c.Name, Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: security},
	}
	for _, m := range c.VolumeMounts {
		config.Mounts = append(config.Mounts, &runtimeapi.Mount{HostPath: volumes[m.Name], ContainerPath: m.MountPath, Readonly: m.ReadOnly})
	}
	return config
}

func (n *node) stop(t *testing.T, container, pod string) {
	t.Helper()
	_, err := n.cri.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: container, Timeout: 30})
	simtest.Check(t, err)
	_, err = n.cri.RemovePodSandbox(t.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: pod})
	simtest.Check(t, err)
}

func TestDaemonSet(t *testing.T) {
	t.Parallel()
	m := build(t)
	n := &node{Host: simtest.New(t, simhost.Options{Cgroups: simhost.V1, Layers: daemons.Containerd2, NoPrograms: true, NoNVTX: true})}
	daemons.WriteContainerdConfig(n.Host, 3)
	const administrators = "[log]\nlevel = \"info\"\n"
	n.WriteConfig(administrators)
	n.startContainerd(t)

	old := n.runDaemonPod(t, m)
	if saved := n.Sh("cat /etc/gpuhook/config.toml.saved-*"); saved != administrators || !strings.Contains(old.installLog, "config.toml.saved-") {
		t.Errorf("the node's settings became %q, and the log says:\n%s", saved, old.installLog)
	}
	// The pod's probe has reached the node's GPUs, and written the node's memo.
	n.awaitMetric(t, "gpuhook_nri_driver_ready", 1)
	pod := n.cri.RunPod(t, &podConfig{}, "")
	n.want(t, pod.Start(t, fromCUDAImage(&containerConfig{})), has{})
	running := []string{pod.Start(t, byMounts("0"))}
	n.wantMetric(t, starts("granted"), 1)

	n.Sh("/opt/gpuhook/bin/gpuhook configure containerd")
	n.cri.Stop(t)
	n.awaitMetric(t, "gpuhook_nri_connected", 0)
	n.startContainerd(t)
	n.awaitMetric(t, "gpuhook_nri_connected", 1)
	shimPod := n.cri.RunPod(t, &podConfig{}, m.runtimeClass.Handler)
	running = append(running, shimPod.Start(t, byMounts("0")))

	// A rollout: the node's programs differ from the image's, and so do its settings.
	n.Sh("echo >>/opt/gpuhook/bin/gpuhook-prestart; echo >>/opt/gpuhook/share/gpuhook/include/nvtx3/nvToolsExt.h")
	m.settings.Data["config.toml"] = shippedSettings(t, "namespaces = []", `namespaces = ["default"]`,
		"allow-shared = false", "allow-shared = true", `max-size = "20GiB"`, "max-size = 0\nfolder = '/var/tmp/store'")
	plugin := &m.daemonSet.Spec.Template.Spec.Containers[0]
	plugin.Args = append(plugin.Args, "--prune-every=100ms")
	next := n.runDaemonPod(t, m, "127.0.0.1:9480")
	if !strings.Contains(next.installLog, "installed the programs") || strings.Contains(next.installLog, "warning") {
		t.Errorf("the second install says:\n%s", next.installLog)
	}
	both := pod.Start(t, byVariable("0"))
	hooks := n.spec(t, both).Hooks.CreateRuntime
	if len(hooks) != 1 || hooks[0].Path != "/opt/gpuhook/bin/gpuhook-prestart" || !slices.Contains(n.specNodes(t, both), gpu0) {
		t.Errorf("with both plugins, the hooks are %v and the nodes %q", hooks, n.specNodes(t, both))
	}
	n.stop(t, old.plugin, old.id)
	running = append(running, both, pod.Start(t, byMounts("0")))

	// The node has no timer, so the plugin prunes, and spares what is in use.
	sharing := func(name string) string {
		return pod.Start(t, &containerConfig{Envs: daemons.Env("GPUHOOK_CACHE=shared:" + name)})
	}
	kept, ended := sharing("kept"), sharing("ended")
	const write = "cd /root/.triton/cache; touch kernel"
	n.cri.Sh(t, kept, write)
	n.Sh("ls /var/tmp/store/caches/*.kept.*/tools/triton/kernel -d /var/tmp/store/caches/*.ended.*")
	_, err := n.cri.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: ended})
	simtest.Check(t, err)
	await(t, "the prune", func() bool { return n.Sh("ls /var/tmp/store/caches") == "0.default.kept."+runtime.GOARCH+"\n" })
	n.cri.Sh(t, kept, write)

	// A removal.
	n.stop(t, next.plugin, next.id)
	n.Sh("ctr -n k8s.io images rm --sync " + m.daemonSet.Spec.Template.Spec.Containers[0].Image)
	running = append(running, shimPod.Start(t, byMounts("0")))
	for _, id := range running {
		n.want(t, id, gpus(gpu0))
	}
	n.stop(t, running[1], shimPod.ID)
}
