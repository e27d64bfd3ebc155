package daemons

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuhook/gpuhook/tests/simtest"
)

// A Pod is a running pod on the host's network, so that it needs no CNI plugin.
type Pod struct {
	// ID is also that of its pause container.
	ID string

	cri    *Containerd
	config *runtimeapi.PodSandboxConfig
}

var names atomic.Int64

func newName() string { return fmt.Sprint("n", names.Add(1)) }

func namespaces() *runtimeapi.NamespaceOption {
	return &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE, Pid: runtimeapi.NamespaceMode_CONTAINER}
}

// RunPod starts a pod under a runtime handler, or with "" under the default
// one. It fills in what config lacks; the Kubernetes namespace is "default".
func (c *Containerd) RunPod(t testing.TB, config *runtimeapi.PodSandboxConfig, handler string) *Pod {
	t.Helper()
	config.Metadata = cmp.Or(config.Metadata, &runtimeapi.PodSandboxMetadata{})
	m := config.Metadata
	m.Name, m.Uid, m.Namespace = cmp.Or(m.Name, newName()), cmp.Or(m.Uid, newName()), cmp.Or(m.Namespace, "default")
	config.Linux = cmp.Or(config.Linux, &runtimeapi.LinuxPodSandboxConfig{})
	config.Linux.SecurityContext = cmp.Or(config.Linux.SecurityContext, &runtimeapi.LinuxSandboxSecurityContext{})
	config.Linux.SecurityContext.NamespaceOptions = namespaces()
	pod, err := c.RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{Config: config, RuntimeHandler: handler})
	simtest.Check(t, err)
	return &Pod{ID: pod.PodSandboxId, cri: c, config: config}
}

// Start starts a container, which must succeed, and returns its ID. It fills in
// what config lacks; the image is Plain, which sleeps.
func (p *Pod) Start(t testing.TB, config *runtimeapi.ContainerConfig) string {
	t.Helper()
	id, err := p.TryStart(t, config)
	simtest.Check(t, err)
	return id
}

// TryStart is Start for a container that may be refused. The error is the one that a kubelet would show.
func (p *Pod) TryStart(t testing.TB, config *runtimeapi.ContainerConfig) (string, error) {
	config.Metadata = cmp.Or(config.Metadata, &runtimeapi.ContainerMetadata{Name: newName()})
	config.Image = cmp.Or(config.Image, &runtimeapi.ImageSpec{Image: Plain})
	config.Linux = cmp.Or(config.Linux, &runtimeapi.LinuxContainerConfig{})
	config.Linux.SecurityContext = cmp.Or(config.Linux.SecurityContext, &runtimeapi.LinuxContainerSecurityContext{})
	security := config.Linux.SecurityContext
	security.NamespaceOptions = cmp.Or(security.NamespaceOptions, namespaces())
	created, err := p.cri.CreateContainer(t.Context(),
		&runtimeapi.CreateContainerRequest{PodSandboxId: p.ID, Config: config, SandboxConfig: p.config})
	if err != nil {
		return "", err
	}
	_, err = p.cri.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: created.ContainerId})
	return created.ContainerId, err
}

// Sh runs a script in a pod's container, where it must succeed under "sh -e", and returns its output.
func (c *Containerd) Sh(t testing.TB, id, script string) string {
	t.Helper()
	r, err := c.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{
		ContainerId: id, Cmd: []string{"sh", "-ec", script}, Timeout: int64(patience.Seconds()),
	})
	simtest.Check(t, err)
	if r.ExitCode != 0 {
		t.Fatalf("%s: exit code %d\n%s%s", script, r.ExitCode, r.Stdout, r.Stderr)
	}
	return string(r.Stdout)
}

// Env turns NAME=VALUE into CRI's form.
func Env(variables ...string) []*runtimeapi.KeyValue {
	var list []*runtimeapi.KeyValue
	for _, v := range variables {
		name, value, _ := strings.Cut(v, "=")
		list = append(list, &runtimeapi.KeyValue{Key: name, Value: []byte(value)})
	}
	return list
}
