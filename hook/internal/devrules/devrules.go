// Package devrules works out what the device rules of an OCI spec allow. It touches no cgroup.
package devrules

import (
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// Allows reports whether a spec's rules surely let the container read and write
// d. It says no where runtimes or cgroup versions disagree, and so for no rules
// at all, which runc takes as a denial.
func Allows(rules []specs.LinuxDeviceCgroup, d model.Device) bool {
	major, minor := int64(d.Major), int64(d.Minor)
	return Admits(rules, specs.LinuxDeviceCgroup{Type: "c", Major: &major, Minor: &minor, Access: "rw"})
}

// Admits reports whether rules surely give all that want describes. One rule
// must give it whole, as the filters of cgroup v2 do not add rules up.
func Admits(rules []specs.LinuxDeviceCgroup, want specs.LinuxDeviceCgroup) bool {
	// On cgroup v1 a denial that follows "allow all" is an exception, and a
	// narrower rule cannot cut a hole in it.
	var allowed, allowAll, stuck bool
	for _, r := range rules {
		switch {
		case AnyType(r) && !r.Allow:
			allowed, allowAll, stuck = false, false, false
		case AnyType(r):
			// runc reads this as "allow all", but crun heeds the other fields.
			allowAll, stuck = true, false
			allowed = allowed || covers(r, want)
		case r.Allow:
			allowed = allowed || !stuck && covers(r, want)
		case overlaps(r, want):
			allowed = false
			stuck = stuck || allowAll && !Single(r)
		}
	}
	return allowed
}

// AnyType reports whether r is for every type of device.
func AnyType(r specs.LinuxDeviceCgroup) bool { return r.Type == "" || r.Type == "a" }

// AnyNumber reports whether a rule's major or minor is the wildcard.
func AnyNumber(n *int64) bool { return n == nil || *n == -1 }

// Single reports whether r names one device.
func Single(r specs.LinuxDeviceCgroup) bool {
	return !AnyType(r) && !AnyNumber(r.Major) && !AnyNumber(r.Minor)
}

func includes(outer, inner *int64) bool {
	return AnyNumber(outer) || !AnyNumber(inner) && *outer == *inner
}

func covers(r, want specs.LinuxDeviceCgroup) bool {
	return (AnyType(r) || r.Type == want.Type) &&
		includes(r.Major, want.Major) && includes(r.Minor, want.Minor) &&
		strings.Trim(want.Access, r.Access) == ""
}

func overlaps(r, want specs.LinuxDeviceCgroup) bool {
	return r.Type == want.Type &&
		(includes(r.Major, want.Major) || AnyNumber(want.Major)) &&
		(includes(r.Minor, want.Minor) || AnyNumber(want.Minor)) &&
		(r.Access == "" || strings.ContainsAny(want.Access, r.Access))
}
