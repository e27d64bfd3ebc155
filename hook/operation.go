package hook

import (
	"fmt"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// Operation is one change that a start makes. docs/troubleshooting.md lists the
// actions. It is exported for gpuhook's own commands.
type Operation struct {
	Action string `json:"action"`
	// Path is in the container, unless OnHost is set. A module has its name there.
	Path   string `json:"path,omitempty"`
	OnHost bool   `json:"onHost,omitempty"`
	// Detail is the source of a mount or a copy, the target of a link, or the numbers of devices.
	Detail string `json:"detail,omitempty"`
	// Owner is UID:GID, as the container numbers them unless OnHost is set, and Mode is in
	// octal. A bind mount has neither, since it shows its source's. It has Access instead.
	Owner  string `json:"owner,omitempty"`
	Mode   string `json:"mode,omitempty"`
	Access string `json:"access,omitempty"`
	Reason string `json:"reason,omitempty"`

	// If it fails, Otherwise runs in its place. If that does not make up for it, a Required
	// one stops the start. Warning is the code of the warning that a failure gives.
	Required  bool        `json:"required"`
	Warning   string      `json:"warning,omitempty"`
	Otherwise []Operation `json:"otherwise,omitempty"`
}

func viewOperations(ops []*model.Operation, ids model.IDs) (views []Operation) {
	for _, op := range ops {
		v := Operation{
			Action: string(op.Action), Path: op.Path, OnHost: op.OnHost(), Detail: op.Detail(), Access: string(op.Access), Reason: op.Reason,
			Required: op.Required, Warning: op.Warning, Otherwise: viewOperations(op.Otherwise, ids),
		}
		if o := op.Owner; o != nil && op.Access == "" {
			uid, gid := o.UID, o.GID
			// A node's numbers are the same in and outside, as it is made only without a user namespace.
			if !v.OnHost {
				uid, _ = ids.UIDs.Inner(uid)
				gid, _ = ids.GIDs.Inner(gid)
			}
			v.Owner, v.Mode = fmt.Sprintf("%d:%d", uid, gid), fmt.Sprintf("%04o", o.Mode)
		}
		views = append(views, v)
	}
	return views
}
