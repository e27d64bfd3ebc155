package driver

import (
	"fmt"
	"slices"

	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

// Mismatch is a library that some capabilities need, and that the host has only
// in another version than the running module's. Drivers come in several
// packages, so this is the state of a host in the middle of an upgrade.
type Mismatch struct {
	// Name is the library's, such as "libcuda".
	Name string
	// Source is the host path of the file that has the other Version.
	Source, Version string
	// Is32 marks a 32-bit library, which matters only with compat32.
	Is32         bool
	Capabilities []string
}

// CheckVersions returns an error that wraps [nvml.ErrMismatch] if these
// capabilities need a library that is installed only for another driver.
func (d *Driver) CheckVersions(capabilities []string) error {
	if len(d.Mismatches) == 0 {
		return nil
	}
	capabilities = implied(capabilities)
	for _, m := range d.Mismatches {
		if overlap(m.Capabilities, capabilities) && (!m.Is32 || slices.Contains(capabilities, compat32)) {
			return m.against(d.Version)
		}
	}
	return nil
}

func (m Mismatch) against(running string) error {
	return fmt.Errorf("%w: the running kernel module is %s, but the host has %s only in version %s (%s); "+
		"finish the upgrade and then reboot or reload the nvidia modules, or install the libraries of %[2]s",
		nvml.ErrMismatch, running, m.Library(), m.Version, m.Source)
}

// Library names the library for a message.
func (m Mismatch) Library() string {
	if m.Is32 {
		return "the 32-bit " + m.Name
	}
	return m.Name
}

// mismatch reports whether the native or the 32-bit build of a library is
// installed for another driver and not for the running one. Of several other
// versions it returns the newest.
func (s *search) mismatch(stem string, is32 bool) (m Mismatch, found bool) {
	if !slices.ContainsFunc(s.candidates[stem], s.otherDriver) {
		return m, false
	}
	for _, c := range s.candidates[stem] {
		// A file that cannot be read may be half unpacked. It counts as native.
		o, err := readObject(c.source)
		switch {
		case err != nil && is32, err == nil && (o.is32 != is32 || s.d.NVML != "" && !o.runsBeside(s.d.Machine)):
		case c.version() == s.d.Version:
			return Mismatch{}, false
		case s.otherDriver(c) && (!found || spec.CompareVersions(c.version(), m.Version) > 0):
			m, found = Mismatch{Name: stem, Source: c.source, Version: c.version(), Is32: is32}, true
		}
	}
	return m, found
}

// stopsStart reports whether a container that needs the library is refused. One that
// is newer than the module shows an upgrade under way. An older one may have been
// left behind for good, on a host where all else works, so only libcuda counts.
func (m Mismatch) stopsStart(running string) bool {
	return spec.CompareVersions(m.Version, running) > 0 || m.Name == "libcuda" && !m.Is32
}

// noteMismatch records that capabilities need a library, if it is a Mismatch that stops a start.
func (s *search) noteMismatch(stem string, is32 bool, capabilities []string) {
	if i := slices.IndexFunc(s.d.Mismatches, func(m Mismatch) bool { return m.Name == stem && m.Is32 == is32 }); i >= 0 {
		s.d.Mismatches[i].Capabilities = union(s.d.Mismatches[i].Capabilities, capabilities)
	} else if m, found := s.mismatch(stem, is32); found && m.stopsStart(s.d.Version) {
		m.Capabilities = capabilities
		s.d.Mismatches = append(s.d.Mismatches, m)
	}
}

// checkVersion looks at a library from the catalogue.
func (s *search) checkVersion(stem, capability string) {
	if !s.essential(capability, stem) {
		return
	}
	for _, is32 := range []bool{false, true} {
		switch m, found := s.mismatch(stem, is32); {
		case !found:
		case m.stopsStart(s.d.Version):
			s.noteMismatch(stem, is32, []string{capability})
		case !is32:
			s.skip(stem, s.whyMissing(stem), true, capability)
		}
	}
}

// essential reports whether a capability needs one of its libraries from the
// catalogue. If it does not, a copy of another version is normal on a healthy
// host and must not stop a start. A library that another one is linked against
// is needed whatever this says.
func (s *search) essential(capability, stem string) bool {
	switch stem {
	case "libnvidia-nscq", "libnvidia-gtk2", "libnvidia-gtk3", "libnvidia-wayland-client":
		// These come with the fabric manager or nvidia-settings, which have versions of their own.
		return false
	case "libcudadebugger", "libnvidia-gpucomp", "libnvidia-fatbinaryloader", "libnvidia-compiler",
		"libnvidia-pkcs11", "libnvidia-pkcs11-openssl3", "libnvidia-tileiras", "libnvidia-sandboxutils",
		"libnvidia-ifr", "libnvidia-cbl", "libnvidia-present", "libnvidia-vulkan-producer", "libnvidia-vksc-core":
		// Only some releases have these, so the running one may have none to install.
		return false
	case "libnvidia-nvvm":
		// In older releases this file does not carry the driver's version.
		return spec.CompareVersions(s.d.Version, "525") >= 0
	case "libnvidia-cfg", "libnvidia-allocator":
		// CUDA and nvidia-smi work without these, and headless installations leave them out.
		return capability == graphics
	}
	return true
}
