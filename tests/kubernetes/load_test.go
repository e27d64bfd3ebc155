package kubernetes

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// startRuntime starts NRI's runtime side, the library that containerd uses.
// containerd itself would take minutes to create as many containers as these tests do.
func startRuntime(t *testing.T) (*node, *adaptation.Adaptation) {
	t.Helper()
	n := &node{Host: simtest.New(t, simhost.Options{})}
	n.WriteConfig(shippedSettings(t))
	runtime, err := adaptation.New("test", "1",
		func(ctx context.Context, tell adaptation.SyncCB) error { _, err := tell(ctx, nil, nil); return err },
		func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) { return nil, nil })
	simtest.Check(t, err)
	n.Do(runtime.Start)
	t.Cleanup(runtime.Stop)
	return n, runtime
}

func TestNoContainerIsMissedInARollout(t *testing.T) {
	t.Parallel()
	n, runtime := startRuntime(t)
	start := func() *simhost.Process {
		p := n.Start(simhost.Cmd{Args: []string{"gpuhook", "nri", "--listen="}})
		await(t, "a plugin", func() bool { _, log := p.Output(); return strings.Contains(log, "connected to NRI") })
		return p
	}
	plugin := start()
	ctx, stop := context.WithCancel(t.Context())
	var creator sync.WaitGroup
	defer creator.Wait()
	defer stop()
	creator.Go(func() {
		for ctx.Err() == nil {
			ctr := &api.Container{Id: "c", Linux: &api.LinuxContainer{}, Mounts: []*api.Mount{{Source: "/dev/null", Destination: listDir + "/0"}}}
			block := runtime.BlockPluginSync()
			r, err := runtime.CreateContainer(t.Context(), &api.CreateContainerRequest{Pod: &api.PodSandbox{}, Container: ctr})
			block.Unblock()
			if err != nil || len(r.GetAdjust().GetHooks().GetCreateRuntime()) == 0 {
				t.Errorf("got %v, error %v", r, err)
				return
			}
		}
	})
	for range 20 {
		next := start()
		simtest.Check(t, plugin.Signal(unix.SIGTERM))
		<-plugin.Done()
		plugin = next
	}
}

func TestMemoryStaysFlat(t *testing.T) {
	t.Parallel()
	const requests, warmUp, megabyte = 10_000, 2_000, 1 << 20
	n, runtime := startRuntime(t)
	n.Start(simhost.Cmd{Args: []string{"sh", "-c", "echo $$ >/run/plugin.pid; exec gpuhook nri 2>/dev/null"}})
	n.awaitMetric(t, "gpuhook_nri_connected", 1)
	n.awaitMetric(t, "gpuhook_nri_driver_ready", 1)
	runtime.BlockPluginSync().Unblock()
	status := func(field string) int {
		kilobytes, err := strconv.Atoi(strings.TrimSpace(n.Sh(`awk '/^` + field + `:/ { print $2 }' /proc/$(cat /run/plugin.pid)/status`)))
		simtest.Check(t, err)
		return kilobytes << 10
	}

	var before int
	var goroutines, files float64
	for i := range requests {
		if i == warmUp {
			goroutines, files, before = n.metric("go_goroutines"), n.metric("process_open_fds"), status("RssAnon")
		}
		// The ids are long, so that keeping even one for each request would show.
		id := fmt.Sprintf("%01024d", i)
		ctr := &api.Container{Id: id, Name: id, Env: []string{"HOSTNAME=" + id}, Linux: &api.LinuxContainer{}}
		switch i % 4 {
		case 0, 1:
			ctr.Mounts = []*api.Mount{{Source: "/dev/null", Destination: listDir + "/" + uuid(i%3)}}
		case 2:
			ctr.Env = append(ctr.Env, "GPUHOOK_NVTX="+id)
		}
		_, err := runtime.CreateContainer(t.Context(), &api.CreateContainerRequest{Pod: &api.PodSandbox{Id: id, Namespace: id}, Container: ctr})
		if (err != nil) != (i%4 == 2) {
			t.Fatalf("request %d: error %v", i, err)
		}
	}

	// On a machine that stalls, a request may be left to the hook.
	n.wantMetric(t, starts("granted"), requests/2-min(n.metric(starts("deferred")), 10))
	n.wantMetric(t, starts("untouched"), requests/4)
	n.wantMetric(t, refusals("request"), requests/4)
	n.wantMetric(t, "gpuhook_nri_request_duration_seconds_count", requests)
	after, peak := status("RssAnon"), status("VmHWM")
	t.Logf("own memory %.1f MB, then %.1f MB; peak with the program's file %.1f MB; %.2f ms a request", float64(before)/megabyte,
		float64(after)/megabyte, float64(peak)/megabyte, n.metric("gpuhook_nri_request_duration_seconds_sum")*1000/requests)
	if after > before+4*megabyte || peak >= 64e6 {
		t.Error("want growth under 4 MB, and a peak under 64 MB")
	}
	if g, f := n.metric("go_goroutines"), n.metric("process_open_fds"); g > goroutines+5 || f > files+5 {
		t.Errorf("goroutines went from %v to %v, and open files from %v to %v", goroutines, g, files, f)
	}
}
