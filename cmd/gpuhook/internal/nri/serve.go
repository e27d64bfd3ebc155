// Package nri is gpuhook as a plugin of containerd's Node Resource Interface,
// and the installer that a DaemonSet runs before it. The plugin changes a
// container only through its answers to containerd; on the node it renews the
// discovery cache and prunes the shared caches. The installer writes gpuhook's
// programs, headers and settings.
package nri

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/cmd/internal/logging"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

const (
	// pluginName is what containerd's required_plugins lists.
	pluginName = "gpuhook"
	// pluginIndex is late, so that we see what other plugins have added.
	pluginIndex = "90"
	// retryTime is short, as containers that are created meanwhile go unedited.
	retryTime = 100 * time.Millisecond
)

// Options adjusts Serve. Paths other than Root are the node's.
type Options struct {
	// Root, if set, is where the node's root directory can be seen from a pod.
	Root string
	// ProgramDir holds the hook and the probe; if empty, our own directory does.
	ProgramDir string
	// Socket is containerd's NRI socket.
	Socket string
	// Listen is the address of the health and metrics endpoints; "" means none.
	Listen string
	// PruneEvery is the time between prunes of the shared caches; 0 means none.
	PruneEvery time.Duration
}

// Serve runs the plugin until ctx ends, and reconnects whenever it must. With
// Root, it changes the root directory of the whole process.
func Serve(ctx context.Context, o Options) error {
	// NRI and ttrpc log every connection on the standard logger.
	logrus.SetLevel(logrus.WarnLevel)
	logrus.SetOutput(logging.Stderr{})
	if err := enterNode(o.Root); err != nil {
		return err
	}
	p := newPlugin(hook.Options{ProgramDir: o.ProgramDir}, logging.New(logging.Options{Level: "info"}))
	program, err := hook.Load(p.options).Program(spec.HookName)
	if err == nil {
		err = unix.Access(program, unix.X_OK)
	}
	if err != nil {
		return fmt.Errorf("find %s on the node: %w; run \"gpuhook nri install\" or name its folder with --program-dir, and give a pod hostPID", program, err)
	}
	p.options.ProgramDir = filepath.Dir(program)

	if o.Listen != "" {
		listener, err := net.Listen("tcp", o.Listen)
		if err != nil {
			return fmt.Errorf("serve health and metrics: %w; choose another address with --listen", err)
		}
		server := &http.Server{Handler: p.endpoints(), ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second}
		defer server.Close()
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				p.log.Errorf("serve health and metrics: %v", err)
			}
		}()
	}
	go p.keepWarm(ctx)
	if o.PruneEvery > 0 {
		go p.keepPruned(ctx, o.PruneEvery)
	}

	failures := retryLog{log: p.log}
	for {
		err := p.connect(ctx, o.Socket)
		if p.connected.Swap(false) {
			failures.report(nil)
		}
		if ctx.Err() != nil {
			return nil
		}
		failures.report(err)
		pause(ctx, retryTime)
	}
}

// enterNode makes every path the node's: the driver, /proc/driver, the settings,
// the discovery cache, the C library that NVML needs, and the hook as the runtime sees it.
func enterNode(root string) error {
	if root == "" {
		return nil
	}
	if err := errors.Join(unix.Chroot(root), os.Chdir("/")); err != nil {
		return fmt.Errorf("enter the node's root %s: %w; the pod needs hostPID and a privileged container", root, err)
	}
	// A procfs of another PID namespace has no "self", which the discovery cache and the probe use.
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		return fmt.Errorf("enter the node's root %s: %w; the pod needs hostPID", root, err)
	}
	return nil
}

// connect serves one connection, and returns why it ended.
func (p *plugin) connect(ctx context.Context, socket string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return fmt.Errorf("connect to NRI: %w; waiting for containerd, which must have NRI enabled", err)
	}
	defer conn.Close()
	s, err := stub.New(p, stub.WithConnection(conn), stub.WithPluginName(pluginName), stub.WithPluginIdx(pluginIndex),
		stub.WithFailurePolicy(&api.FailurePolicy{KeepConnected: true}))
	if err != nil {
		return fmt.Errorf("set up the NRI plugin: %w", err)
	}
	// The stub waits for ever if containerd dies between registering and
	// configuring us, so it is left behind if that takes too long.
	started := make(chan error, 1)
	go func() { started <- s.Start(context.WithoutCancel(ctx)) }()
	select {
	case err = <-started:
	case <-time.After(2 * stub.DefaultRegistrationTimeout):
		err = os.ErrDeadlineExceeded
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("register with NRI at %s: %w", socket, err)
	}
	defer context.AfterFunc(ctx, s.Stop)()
	s.Wait()
	return errors.New("containerd closed the NRI connection; reconnecting")
}

// keepWarm renews the discovery cache before it expires, and soon after a request has missed it.
func (p *plugin) keepWarm(ctx context.Context) {
	failures := retryLog{log: p.log}
	for ctx.Err() == nil {
		host := hook.Load(p.options)
		err := host.Warm()
		if err != nil {
			err = fmt.Errorf("look for GPUs: %w", err)
		}
		failures.report(err)
		p.metrics.driverReady.Set(number(err == nil))
		due := time.After(host.Settings.NVML.Remember.Duration / 8)
		// However many requests miss the cache, a failing NVML is asked at most once a second.
		pause(ctx, time.Second)
		select {
		case <-ctx.Done():
		case <-p.cold:
		case <-due:
		}
	}
}

// keepPruned does the work of the packages' timer, which a node that has only the
// DaemonSet lacks. It waits first: after a boot, no cache is in use yet.
func (p *plugin) keepPruned(ctx context.Context, every time.Duration) {
	failures := retryLog{log: p.log}
	for pause(ctx, every); ctx.Err() == nil; pause(ctx, every) {
		failures.report(p.prune())
	}
}

func (p *plugin) prune() error {
	host := hook.Load(p.options)
	store, err := host.CacheStore()
	if err = cmp.Or(host.SettingsError, err); err == nil {
		var removed []hook.SharedCache
		removed, _, err = store.Prune(host.Settings.Cache.MaxSize.Bytes, time.Time{}, false)
		for _, c := range removed {
			p.log.Infof("removed the shared cache %s, to fit [cache] max-size", c.ID())
		}
	}
	if err != nil {
		return fmt.Errorf("prune the shared caches: %w", err)
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// retryLog logs the errors of a step that is retried, but not the same one twice in a row.
type retryLog struct {
	log  *logrus.Logger
	last string
}

func (c *retryLog) report(err error) {
	switch {
	case err == nil:
		c.last = ""
	case err.Error() != c.last:
		c.last = err.Error()
		c.log.Warn(err)
	}
}
