package hook

import (
	"time"

	"github.com/gpuhook/gpuhook/hook/internal/host"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// start is the work on one container, whatever the entry point.
type start struct {
	host     *host.Host
	gatherer *host.Gatherer
	input    plan.Input
	// plan is the latest one. done has those of its operations that have run.
	plan  *model.Plan
	done  []*model.Operation
	watch model.Stopwatch
}

func (h *Host) newStart(b *spec.Bundle) *start {
	s := &start{host: h.machine(), plan: &model.Plan{}, watch: model.Stopwatch{Last: time.Now()}}
	s.gatherer = s.host.NewGatherer()
	s.input = plan.Input{Bundle: b, Facts: &s.gatherer.Facts, Inside: s.host.Inside()}
	s.gatherer.Select = func(inventory *nvml.Inventory) ([]nvml.GPU, error) {
		gpus, _, err := plan.SelectGPUs(inventory, s.input.Request.Devices, s.input.Facts.Settings.SkipFailedGPUs)
		return gpus, err
	}
	return s
}

// readRequest also gives the start its first plan, which has only the request and the warnings about it.
func (s *start) readRequest(grant []string) (err error) {
	s.input.Request, err = plan.ReadRequest(s.input.Bundle, s.input.Facts, grant)
	if s.plan.Request = s.input.Request; err == nil {
		s.plan.Notes = plan.RequestNotes(s.input)
	}
	s.watch.Lap("request")
	return err
}

func (s *start) gather() {
	s.gatherer.Gather(s.input.Bundle, s.input.Request)
	s.watch.Lap("facts")
}

// decide replaces the plan with one that a function of package plan makes.
func (s *start) decide(planner func(plan.Input) (*model.Plan, error)) (err error) {
	s.plan, err = planner(s.input)
	s.watch.Lap("plan")
	return err
}

// refusedForAnyImage returns a refusal that neither the image nor a module could change. Such a
// container's root is then never opened.
func (s *start) refusedForAnyImage() error {
	if err := s.decide(plan.ForSpec); len(s.plan.Modules) == 0 {
		return err
	}
	return nil
}

func (s *start) view() *Plan {
	p := view(s.plan, model.Summarize(s.done, s.plan.ReadyCaches))
	p.Steps = s.watch.Steps
	return p
}

// Screen decides for a container whose configuration could not be read as a
// Bundle, for the reason in unread. If its outline asks for nothing, the
// configuration is the runtime's business, and the plan is empty but for
// warnings. Otherwise the error is a [*Refusal] that wraps unread.
func (h *Host) Screen(outline spec.Outline, unread error, grant ...string) (*Plan, error) {
	s := h.newStart(outline.Bundle)
	if err := s.readRequest(grant); err != nil || !s.input.Request.Empty() {
		return s.view(), plan.RefuseUnread(s.input.Request, unread)
	}
	return s.view(), nil
}
