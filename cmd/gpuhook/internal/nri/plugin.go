package nri

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/sirupsen/logrus"

	"github.com/gpuhook/gpuhook/cmd/internal/logging"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

// maxStuck bounds the threads that a hung file system or driver can cost.
const maxStuck = 8

// plugin keeps nothing about pods or containers.
type plugin struct {
	options hook.Options
	log     *logrus.Logger
	metrics *metrics

	connected atomic.Bool
	// cold tells keepWarm that a request has missed the discovery cache.
	cold chan struct{}
	// readers holds a token for each request that is reading the driver's files.
	readers chan struct{}
}

func newPlugin(options hook.Options, log *logrus.Logger) *plugin {
	p := &plugin{options: options, log: log, cold: make(chan struct{}, 1), readers: make(chan struct{}, maxStuck)}
	p.metrics = newMetrics(p.connected.Load)
	return p
}

// Synchronize is NRI's last step before it sends requests.
func (p *plugin) Synchronize(context.Context, []*api.PodSandbox, []*api.Container) ([]*api.ContainerUpdate, error) {
	p.connected.Store(true)
	p.log.Info("connected to NRI")
	return nil, nil
}

// CreateContainer makes the shim's edits, or refuses the container.
func (p *plugin) CreateContainer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	began := time.Now()
	// The settings are read each time, as the hook will read them.
	host := hook.Load(p.options)
	log := logging.New(logging.Options{Level: host.Settings.Log.Level})
	name := fmt.Sprintf("%s/%s/%s", pod.GetNamespace(), pod.GetName(), ctr.GetName())

	added := addedEnv(pod, ctr)
	edits, plan, result, err := p.decide(ctx, host, pod, ctr, added)
	p.metrics.observe(result, err, time.Since(began))
	if err != nil {
		log.Errorf("container %s: %v", name, err)
		// This text becomes the pod's status and an event.
		return nil, nil, errors.New(spec.Printable("gpuhook: " + err.Error()))
	}
	logging.Notes(logrus.NewEntry(log), logrus.WarnLevel, "container "+name+": ", plan.Warnings)
	log.Infof("container %s: %s", name, result)
	edits.Env = append(added, edits.Env...)
	return adjustment(ctr, edits), nil, nil
}

func (p *plugin) decide(ctx context.Context, host *hook.Host, pod *api.PodSandbox, ctr *api.Container, added []string) (spec.Edits, *hook.Plan, outcome, error) {
	config := toSpec(ctr, added)
	bundle, err := spec.NewBundle(config)
	if err != nil {
		return screen(host, pod, config, err)
	}
	bundle.Namespace = pod.GetNamespace()

	if !dependsOnPrivilege(host, *bundle) {
		if e, ok := p.editsInTime(ctx, host, bundle); ok {
			return e.edits, e.plan, p.classify(e), e.err
		}
		p.log.Warn("reading the driver's files takes too long, so a container's devices are left to the hook")
	}
	edits, plan, err := host.Edits(bundle, hook.EditOptions{HookOnly: true})
	return edits, plan, deferred, err
}

// screen decides for a container that is beyond the limits of a spec.Bundle.
func screen(host *hook.Host, pod *api.PodSandbox, config *specs.Spec, unread error) (spec.Edits, *hook.Plan, outcome, error) {
	outline, err := spec.NewOutline(config, host.Settings.Request)
	if err != nil {
		return spec.Edits{}, nil, refused, err
	}
	outline.Bundle.Namespace = pod.GetNamespace()
	plan, err := host.Screen(outline, unread)
	switch {
	case err != nil:
		return spec.Edits{}, nil, refused, err
	case dependsOnPrivilege(host, *outline.Bundle):
		edits, plan, err := host.Edits(outline.Bundle, hook.EditOptions{HookOnly: true})
		return edits, plan, deferred, err
	}
	return spec.Edits{}, plan, untouched, nil
}

// dependsOnPrivilege reports whether CAP_SYS_ADMIN would change the request. NRI
// shows no capabilities, so only the hook, which reads the real spec, can judge those.
func dependsOnPrivilege(host *hook.Host, b spec.Bundle) bool {
	without, errWithout := b.Request(host.Settings.Request)
	process := *b.Config.Process
	process.Capabilities = &specs.LinuxCapabilities{Bounding: []string{"CAP_SYS_ADMIN"}}
	b.Config.Process = &process
	with, errWith := b.Request(host.Settings.Request)
	return (errWith == nil) != (errWithout == nil) || !reflect.DeepEqual(with, without)
}

type edited struct {
	edits spec.Edits
	plan  *hook.Plan
	err   error
}

// editsInTime plans the edits, unless that takes half of the time that NRI allows.
// NoWait runs no program and takes no lock, but reading /proc/driver/nvidia or
// the driver's files can still hang.
func (p *plugin) editsInTime(ctx context.Context, host *hook.Host, b *spec.Bundle) (e edited, ok bool) {
	plan := func() (e edited) {
		e.edits, e.plan, e.err = host.Edits(b, hook.EditOptions{NoWait: true})
		return e
	}
	// A request without the driver cannot hang on it, so it needs no token.
	if r, _ := b.Request(host.Settings.Request); !r.Driver {
		return plan(), true
	}
	select {
	case p.readers <- struct{}{}:
	default:
		return e, false
	}
	done := make(chan edited, 1)
	go func() {
		defer func() { <-p.readers }()
		done <- plan()
	}()
	limit := api.DefaultPluginRequestTimeout
	if deadline, set := ctx.Deadline(); set {
		limit = min(limit, time.Until(deadline))
	}
	select {
	case e = <-done:
		return e, true
	case <-time.After(limit / 2):
		return e, false
	}
}

func (p *plugin) classify(e edited) outcome {
	switch {
	case e.err != nil:
		return refused
	case e.edits.Stage == "":
		return untouched
	case !e.plan.Request.Driver:
		return extras
	case len(e.plan.Nodes) > 0:
		return granted
	}
	select {
	case p.cold <- struct{}{}:
	default:
	}
	return deferred
}
