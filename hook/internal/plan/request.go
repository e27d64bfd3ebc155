package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/spec"
)

// ReadRequest returns what a container asks for. Of the facts it needs only the settings.
func ReadRequest(b *spec.Bundle, facts *model.Facts, grant []string) (spec.Request, error) {
	policy, broken := facts.Settings.Policy, facts.SettingsError
	if broken != nil {
		// The file may have allowed these, and their users must not start without a GPU.
		policy.VolumeMounts, policy.CDIAnnotations = true, true
	}
	request, err := b.Request(policy, grant...)
	if broken != nil && request.Driver {
		return request, model.Refuse("settings", broken)
	}
	return request, model.Refuse("request", err)
}

// RequestNotes returns the warnings about the request itself.
func RequestNotes(in Input) (notes model.Notes) {
	if broken := in.Facts.SettingsError; broken != nil && !in.Request.Empty() {
		notes.Warn("settings", "%v; the defaults apply", broken)
	}
	for _, message := range in.Request.Ignored {
		notes.Warn("request-ignored", "%s", message)
	}
	return notes
}

// Asked words a request for the driver, for a message.
func Asked(r spec.Request) string {
	what := "the driver alone"
	if len(r.Devices) > 0 {
		what = fmt.Sprintf("%.200q", strings.Join(r.Devices, ","))
	}
	return fmt.Sprintf("%s asks for %s", r.Origins["devices"], what)
}

// RefuseUnread refuses a container that asks for something, and whose configuration could not be read whole.
func RefuseUnread(r spec.Request, unread error) error {
	origin := "its environment"
	switch {
	case r.Driver:
		origin = r.Origins["devices"]
	case r.NVTX:
		origin = r.Origins["nvtx"]
	case r.Cache:
		origin = r.Origins["cache"]
	}
	return model.Refuse("request", fmt.Errorf("%w. gpuhook needs this corrected because the container makes a request, in %s", unread, origin))
}

// CheckEnterable says why the hook could not work in a container, if it could not.
func CheckEnterable(b *spec.Bundle) error {
	if err := b.CheckStages(); err != nil {
		return err
	}
	if !slices.Contains(b.Config.Linux.Namespaces, specs.LinuxNamespace{Type: specs.MountNamespace}) {
		return model.ErrNoMountNamespace
	}
	return nil
}

// CDINodesKey marks a hook entry as one from our CDI spec. It lists the nodes
// that the spec gave for the entry's grant, so that the hook can check them.
const CDINodesKey = "GPUHOOK_CDI_NODES="

// checkCDINodes refuses a CDI spec from before the GPUs' minors moved. The
// engine has by then opened another GPU to the container.
func checkCDINodes(b *spec.Bundle, nodes []model.Node) error {
	for _, entry := range b.Config.Hooks.CreateRuntime {
		for _, variable := range entry.Env {
			list, ours := strings.CutPrefix(variable, CDINodesKey)
			for node := range strings.SplitSeq(list, ",") {
				if ours && node != "" && !slices.ContainsFunc(nodes, func(n model.Node) bool { return n.Path == node }) {
					return errors.New("the CDI spec for nvidia.com/gpu is stale: it gives " + node + ", which no longer belongs to a GPU that was asked for; " +
						`write it again with "gpuhook cdi generate --output FILE", or remove it and run "gpuhook cdi refresh"`)
				}
			}
		}
	}
	return nil
}
