package hook

import (
	"fmt"

	"github.com/gpuhook/gpuhook/spec"
)

// Screen decides for a container whose configuration could not be read as a
// Bundle, for the reason in unread. If its outline asks for nothing, the
// configuration is the runtime's business, and the plan is empty but for
// warnings. Otherwise the error is a [*Refusal] that wraps unread.
func (h *Host) Screen(outline spec.Outline, unread error, grant ...string) (*Plan, error) {
	p := h.newPlanner(outline.Bundle)
	if err := p.readRequest(grant); err == nil && p.Request.Empty() {
		return p.Plan, nil
	}
	origin := "its environment"
	switch r := p.Request; {
	case r.Driver:
		origin = r.Origins["devices"]
	case r.NVTX:
		origin = r.Origins["nvtx"]
	case r.Cache:
		origin = r.Origins["cache"]
	}
	return p.Plan, refuse("request", fmt.Errorf("%w. gpuhook needs this corrected because the container makes a request, in %s", unread, origin))
}
