package daemon

import (
	"context"
	"encoding/json"
	"fmt"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Containerd is a containerd.
type Containerd struct{ Socket }

// FindContainerd honours CONTAINERD_ADDRESS, and else knows the sockets of containerd and of k3s.
func FindContainerd() Containerd {
	return Containerd{findSocket("CONTAINERD_ADDRESS", defaults.DefaultAddress, "/run/k3s/containerd/containerd.sock")}
}

func (c Containerd) connect(ctx context.Context) (*containerd.Client, error) {
	// The client waits for a missing socket to appear, and its errors hide the errno.
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, c.dialError(err)
	}
	conn.Close()
	client, err := containerd.New(c.Path)
	if err != nil {
		return nil, c.dialError(err)
	}
	return client, nil
}

// Info asks for the daemon's version, and its CRI plugin for the runtime handlers.
func (c Containerd) Info(ctx context.Context) (Info, error) {
	client, err := c.connect(ctx)
	if err != nil {
		return Info{}, err
	}
	defer client.Close()
	version, err := client.Version(ctx)
	if err != nil {
		return Info{}, c.dialError(err)
	}
	info := Info{Version: version.Version}
	conn, ok := client.Conn().(grpc.ClientConnInterface)
	if !ok {
		return info, nil
	}
	answer, err := cri.NewRuntimeServiceClient(conn).Status(ctx, &cri.StatusRequest{Verbose: true})
	if status.Code(err) == codes.Unimplemented {
		return info, nil
	}
	if err == nil {
		err = info.readCRIConfig(answer.GetInfo()["config"])
	}
	if err != nil {
		return info, fmt.Errorf("ask %s for its CRI settings: %w", c.Path, err)
	}
	return info, nil
}

func (info *Info) readCRIConfig(text string) error {
	var config struct {
		Containerd struct {
			DefaultRuntimeName string
			Runtimes           map[string]struct {
				Options struct {
					BinaryName    string
					SystemdCgroup bool
				}
			}
		}
	}
	if err := json.Unmarshal([]byte(text), &config); err != nil {
		return err
	}
	info.Default, info.Runtimes = config.Containerd.DefaultRuntimeName, map[string]Runtime{}
	for name, runtime := range config.Containerd.Runtimes {
		driver := "cgroupfs"
		if runtime.Options.SystemdCgroup {
			driver = "systemd"
		}
		info.Runtimes[name] = Runtime{runtime.Options.BinaryName, driver}
	}
	return nil
}

// Container looks a container up by its whole id, in every namespace. Its pid is 0 unless it runs.
func (c Containerd) Container(ctx context.Context, id string) (pid int, found bool, err error) {
	client, err := c.connect(ctx)
	if err != nil {
		return 0, false, err
	}
	defer client.Close()
	names, err := client.NamespaceService().List(ctx)
	if err != nil {
		return 0, false, c.dialError(err)
	}
	for _, name := range names {
		ctx := namespaces.WithNamespace(ctx, name)
		container, err := client.LoadContainer(ctx, id)
		var task containerd.Task
		if err == nil {
			found = true
			task, err = container.Task(ctx, nil)
		}
		if err == nil {
			return int(task.Pid()), true, nil
		}
		if !errdefs.IsNotFound(err) {
			return 0, found, c.dialError(err)
		}
	}
	return 0, found, nil
}
