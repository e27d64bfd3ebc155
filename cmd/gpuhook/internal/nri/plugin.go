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
	"github.com/gpuhook/gpuhook/internal/timed"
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
	d := p.decide(ctx, host, pod.GetNamespace(), toSpec(ctr, added))
	p.metrics.observe(d, time.Since(began))
	if d.err != nil {
		log.Errorf("container %s: %v", name, d.err)
		// This text becomes the pod's status and an event.
		return nil, nil, errors.New(spec.Printable("gpuhook: " + d.err.Error()))
	}
	logging.Notes(logrus.NewEntry(log), logrus.WarnLevel, "container "+name+": ", d.plan.Warnings)
	log.Infof("container %s: %s", name, d.outcome)
	d.edits.Env = append(added, d.edits.Env...)
	return adjustment(ctr, d.edits), nil, nil
}

// decision is the answer for one container. If err is set, it is refused.
type decision struct {
	edits   spec.Edits
	plan    *hook.Plan
	outcome outcome
	err     error
}

func (p *plugin) decide(ctx context.Context, host *hook.Host, namespace string, config *specs.Spec) decision {
	bundle, err := spec.NewBundle(config)
	if err != nil {
		return screen(host, namespace, config, err)
	}
	bundle.Namespace = namespace
	if !dependsOnPrivilege(host, *bundle) {
		if d, ok := p.editInTime(ctx, host, bundle); ok {
			return d
		}
		p.log.Warn("reading the driver's files takes too long, so a container's devices are left to the hook")
	}
	return leaveToHook(host, bundle)
}

func leaveToHook(host *hook.Host, b *spec.Bundle) decision {
	edits, plan, err := host.Edits(b, hook.EditOptions{HookOnly: true})
	return decision{edits, plan, deferred, err}
}

// screen decides for a container that is beyond the limits of a spec.Bundle.
func screen(host *hook.Host, namespace string, config *specs.Spec, unread error) decision {
	outline, err := spec.NewOutline(config, host.Settings.Request)
	if err != nil {
		return decision{err: err}
	}
	outline.Bundle.Namespace = namespace
	plan, err := host.Screen(outline, unread)
	if err == nil && dependsOnPrivilege(host, *outline.Bundle) {
		return leaveToHook(host, outline.Bundle)
	}
	return decision{plan: plan, outcome: untouched, err: err}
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

// editInTime plans the edits, unless that takes half of the time that NRI allows.
// NoWait runs no program and takes no lock, but reading /proc/driver/nvidia or
// the driver's files can still hang.
func (p *plugin) editInTime(ctx context.Context, host *hook.Host, b *spec.Bundle) (decision, bool) {
	// A request without the driver cannot hang on it, so it needs no token.
	if r, _ := b.Request(host.Settings.Request); !r.Driver {
		return p.edit(host, b), true
	}
	select {
	case p.readers <- struct{}{}:
	default:
		return decision{}, false
	}
	limit := api.DefaultPluginRequestTimeout
	if deadline, set := ctx.Deadline(); set {
		limit = min(limit, time.Until(deadline))
	}
	return timed.Call(limit/2, func() decision {
		defer func() { <-p.readers }()
		return p.edit(host, b)
	})
}

func (p *plugin) edit(host *hook.Host, b *spec.Bundle) (d decision) {
	switch d.edits, d.plan, d.err = host.Edits(b, hook.EditOptions{NoWait: true}); {
	case d.err != nil || d.edits.Stage == "":
		d.outcome = untouched
	case !d.plan.Request.Driver:
		d.outcome = extras
	case len(d.plan.Nodes) > 0:
		d.outcome = granted
	default:
		d.outcome = deferred
		select {
		case p.cold <- struct{}{}:
		default:
		}
	}
	return d
}
