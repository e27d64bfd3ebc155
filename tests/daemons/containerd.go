package daemons

import (
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

const (
	// ContainerdSocket is containerd's usual socket.
	ContainerdSocket = "/run/containerd/containerd.sock"
	// Namespace is CRI's namespace in containerd, which holds the images: use "ctr -n k8s.io".
	Namespace = "k8s.io"
)

// Without restrict_oom_score_adj, a pod needs CAP_SYS_RESOURCE.
var containerdConfigs = map[int]string{
	2: `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + Plain + `"
  restrict_oom_score_adj = true
  disable_apparmor = true
  enable_cdi = true
`,
	3: `version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = "` + Plain + `"
[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = true
  disable_apparmor = true
`,
}

// WriteContainerdConfig writes a config.toml of version 2 or 3 under which CRI
// works in a simulated host. Containerd2 then has CDI, and NRI at its usual socket.
func WriteContainerdConfig(h *simtest.Host, version int) {
	h.WriteFile("/etc/containerd/config.toml", containerdConfigs[version], 0o644)
}

// Containerd is a running containerd, with a client of its CRI.
//
// Pods need a host with cgroup v1, since CRI always sets CPU shares and a v2
// host has no controllers. There, give "ctr run" --cpu-shares=0.
type Containerd struct {
	Daemon
	runtimeapi.RuntimeServiceClient
}

// StartContainerd starts containerd, which reads /etc/containerd/config.toml,
// and loads Plain and the images into Namespace. Call WriteContainerdConfig first.
func StartContainerd(t testing.TB, h *simtest.Host, images ...Image) *Containerd {
	t.Helper()
	h = h.With(t)
	mountStorage(h, "/var/lib/containerd")
	conn, err := grpc.NewClient("passthrough:///containerd",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second}, MinConnectTimeout: patience,
		}),
		grpc.WithContextDialer(func(context.Context, string) (c net.Conn, err error) {
			err = h.Host.Do(func() error {
				c, err = net.Dial("unix", ContainerdSocket)
				return err
			})
			return c, err
		}))
	simtest.Check(t, err)
	t.Cleanup(func() { conn.Close() })

	c := &Containerd{RuntimeServiceClient: runtimeapi.NewRuntimeServiceClient(conn)}
	c.Daemon = start(t, h, simhost.Cmd{Args: []string{"containerd", "--log-level=warn"}}, func() error {
		_, err := c.Status(t.Context(), &runtimeapi.StatusRequest{})
		return err
	})
	load(t, h, simhost.Cmd{Args: []string{"ctr", "-n", Namespace, "images", "import", "-"}}, images)

	// CRI learns of an image from an event, a moment after the import.
	store := runtimeapi.NewImageServiceClient(conn)
	deadline := time.Now().Add(patience)
	for _, image := range append([]Image{{Name: Plain}}, images...) {
		for ; ; time.Sleep(20 * time.Millisecond) {
			status, err := store.ImageStatus(t.Context(), &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: image.Name}})
			simtest.Check(t, err)
			if status.Image != nil {
				break
			}
			if time.Now().After(deadline) {
				t.Fatalf("load image %s: CRI does not list it", image.Name)
			}
		}
	}
	return c
}
