package plan

import (
	"path"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
)

// LoadModules returns the operations that load the modules which the facts wait for.
func LoadModules(facts *model.Facts) (ops []*model.Operation) {
	modules := facts.Devices.Modules
	if facts.DriverModule != nil {
		modules = []model.Module{*facts.DriverModule}
	}
	for _, m := range modules {
		ops = append(ops, &model.Operation{Action: model.LoadModule, Path: m.Name, Source: m.Root})
	}
	return ops
}

// MakeHostNodes returns the operations that make the nodes which the host lacks. They have the
// host's own owner and mode. A container in a user namespace, or with the host's /dev as
// a volume, gets the host's own nodes, so they must exist before its operations run.
func MakeHostNodes(devices model.Devices) (ops []*model.Operation) {
	for _, n := range devices.Nodes {
		if missing, ok := devices.Missing[n.Path]; ok {
			// A module's own nodes stay after a failure, as any program on the host may be using them by then.
			ops = append(ops, &model.Operation{
				Action: model.MakeHostNode, Path: n.HostPath, Target: n.Path, Device: n.Device(), Owner: n.Ownership(),
				Undo: missing.PerRequest, Reason: n.Reason, OnFailure: model.OnFailure{Required: !missing.Optional},
			})
		}
	}
	return ops
}

// LinkDevChar returns the operation that gives a node its link in the host's /dev/char. systemd
// knows a unit's devices by those names, and older runc tells it only of the devices that
// have one. A link that cannot be made is no fault, since the hook then tells systemd itself.
func LinkDevChar(n model.Node) *model.Operation {
	return &model.Operation{
		Action: model.LinkDevChar, Path: "/dev/char/" + n.Device().String(), Target: n.HostPath, Device: n.Device(),
		Owner: &model.Ownership{Mode: 0o777}, Undo: true, Reason: "tells systemd of " + n.Path,
	}
}

// planNodes plans the nodes on the host and in the container. Only the hook sees all of a container,
// so the other entry points leave the host's /dev alone: what they accept may still be refused.
func planNodes(in Input, p *model.Plan, tree *layout.Layout) {
	p.Host = MakeHostNodes(in.Facts.Devices)
	// A tmpfs of a user namespace holds no usable node, so the host's are bound.
	bind := in.Facts.Rootless || in.IDs.Mapped()
	required := model.OnFailure{Required: true}
	for _, n := range p.Nodes {
		if in.IDs.Mapped() && n.Mode&0o004 == 0 {
			p.Warn("node-mode", "%s has mode %04o, so a container in a user namespace may be unable to open it; make it 0666 on the host", n.HostPath, n.Mode)
		}
		info := tree.Stat(n.Path)
		byRuntime := info.Assumed && (hasDevice(in.Bundle.Config.Linux.Devices, n.Path) || hasDevice(p.Edits.Devices, n.Path))
		switch {
		case (info.Exists || info.Assumed) && !info.Place.Own(): // What the user mounted there stays.
		case !bind:
			tree.Add(model.Operation{Action: model.Mknod, Path: n.Path, Device: n.Device(), Owner: n.Ownership(), Reason: n.Reason, OnFailure: required})
		case !info.Exists && !byRuntime:
			tree.Add(model.Operation{Action: model.Bind, Path: n.Path, Source: n.HostPath, Access: model.UseDevice, Reason: n.Reason, OnFailure: required})
		}
		for _, link := range n.Links {
			if !tree.Exists(link) {
				op := tree.Link(link, n.Path, n.Reason)
				op.Role = ""
				tree.Add(op)
			}
		}
	}
}

// planCgroup lets the container use its nodes, where the spec does not yet.
func planCgroup(in Input, p *model.Plan, tree *layout.Layout) {
	edit := in.Facts.Settings.EditCgroup
	// Only the host's root can change device rules, so a rootless runtime has
	// set none. At createContainer we may be under those of one that is root.
	if in.Facts.Rootless {
		for _, n := range p.Nodes {
			if edit && in.Inside {
				tree.Append(model.Operation{Action: model.CheckDevice, Path: n.Path, Source: n.HostPath, OnFailure: model.OnFailure{
					Required: true, Advice: ", and a createContainer hook in a user namespace cannot change that: register the hook as createRuntime",
				}})
			}
		}
		return
	}
	op := model.Operation{Action: model.AllowDevices, OnFailure: model.OnFailure{Required: true, Warning: "systemd"}}
	rules := slices.Concat(in.Bundle.Config.Linux.Resources.Devices, p.Edits.Rules)
	for _, n := range p.Nodes {
		op.Devices = append(op.Devices, n.Device())
		if slices.ContainsFunc(rules, func(r specs.LinuxDeviceCgroup) bool {
			return r.Allow && r.Type == "c" && r.Major != nil && r.Minor != nil && *r.Major == int64(n.Major) && *r.Minor == int64(n.Minor)
		}) {
			p.Host = append(p.Host, LinkDevChar(n))
		}
	}
	if edit && len(p.Nodes) > 0 {
		tree.Append(op)
	}
}

// mayMaskProc reports whether we may mount under /proc. With any mount there, the
// kernel refuses a new procfs in a nested user namespace, which sandboxes and
// rootless engines need. Where the spec masks a path, they cannot have one anyway.
func mayMaskProc(in Input, tree *layout.Layout) bool {
	masks := slices.ContainsFunc(in.Bundle.Config.Linux.MaskedPaths, func(file string) bool { return model.Within(path.Join("/", file), "/proc") })
	proc, _ := in.Bundle.MountAt("/proc")
	info := tree.Stat(model.ProcDriverDir)
	return in.Facts.Settings.MaskProc && masks && proc.Type == "proc" && (info.Exists || info.Assumed)
}

// planProcMask hides the other GPUs under /proc/driver/nvidia.
func planProcMask(in Input, notes *model.Notes, tree *layout.Layout) {
	const dir = model.ProcDriverDir
	warn := model.OnFailure{Warning: "proc"}
	switch {
	case !mayMaskProc(in, tree):
	case in.Facts.ProcError != nil:
		notes.Warn("proc", "%v", in.Facts.ProcError)
	case len(in.Facts.Proc) > 0:
		tree.Append(model.Operation{Action: model.MaskProc, Path: dir, Size: 1 << 20, Owner: tree.AsRoot(0o755), Reason: "hides the other GPUs", OnFailure: warn})
		for _, f := range in.Facts.Proc {
			op := model.Operation{Action: model.Bind, Path: dir + "/" + f.Path, Source: f.Source, Access: model.ReadExecute, Needs: dir, OnFailure: warn}
			if f.Source == "" {
				op.Action, op.Content, op.Owner, op.Access = model.WriteFile, f.Content, tree.AsRoot(0o644), ""
			}
			tree.Append(op)
		}
		tree.Append(model.Operation{Action: model.Seal, Path: dir, Needs: dir, OnFailure: warn})
	}
}
