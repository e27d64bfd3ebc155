package devcgroup

import (
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Allows reports whether a spec's rules surely let the container read and write
// d. It says no where runtimes or cgroup versions disagree, and so for no rules
// at all, which runc takes as a denial.
func Allows(rules []specs.LinuxDeviceCgroup, d Device) bool {
	major, minor := int64(d.Major), int64(d.Minor)
	return admitted(rules, specs.LinuxDeviceCgroup{Type: "c", Major: &major, Minor: &minor, Access: "rw"})
}

// admitted reports whether rules surely give all that want describes. One rule
// must give it whole, as the filters of cgroup v2 do not add rules up.
func admitted(rules []specs.LinuxDeviceCgroup, want specs.LinuxDeviceCgroup) bool {
	// On cgroup v1 a denial that follows "allow all" is an exception, and a
	// narrower rule cannot cut a hole in it.
	var allowed, allowAll, stuck bool
	for _, r := range rules {
		switch {
		case anyType(r) && !r.Allow:
			allowed, allowAll, stuck = false, false, false
		case anyType(r):
			// runc reads this as "allow all", but crun heeds the other fields.
			allowAll, stuck = true, false
			allowed = allowed || covers(r, want)
		case r.Allow:
			allowed = allowed || !stuck && covers(r, want)
		case overlaps(r, want):
			allowed = false
			stuck = stuck || allowAll && !single(r)
		}
	}
	return allowed
}

func anyType(r specs.LinuxDeviceCgroup) bool { return r.Type == "" || r.Type == "a" }

func anyNumber(n *int64) bool { return n == nil || *n == -1 }

// single reports whether r names one device.
func single(r specs.LinuxDeviceCgroup) bool {
	return !anyType(r) && !anyNumber(r.Major) && !anyNumber(r.Minor)
}

func includes(outer, inner *int64) bool {
	return anyNumber(outer) || !anyNumber(inner) && *outer == *inner
}

func covers(r, want specs.LinuxDeviceCgroup) bool {
	return (anyType(r) || r.Type == want.Type) &&
		includes(r.Major, want.Major) && includes(r.Minor, want.Minor) &&
		strings.Trim(want.Access, r.Access) == ""
}

func overlaps(r, want specs.LinuxDeviceCgroup) bool {
	return r.Type == want.Type &&
		(includes(r.Major, want.Major) || anyNumber(want.Major)) &&
		(includes(r.Minor, want.Minor) || anyNumber(want.Minor)) &&
		(r.Access == "" || strings.ContainsAny(want.Access, r.Access))
}
