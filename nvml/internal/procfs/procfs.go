// Package procfs reads what the NVIDIA kernel module publishes in /proc. It changes nothing.
package procfs

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Root is where procfs is mounted.
type Root string

func (r Root) driver(name string) string { return string(r) + "/driver/nvidia/" + name }

// ModuleVersion returns the running module's version, or "" if there is none.
func (r Root) ModuleVersion() string {
	data, _ := os.ReadFile(r.driver("version"))
	line, _, _ := strings.Cut(string(data), "\n")
	// The open and the proprietary module word this line differently.
	for word := range strings.FieldsSeq(line) {
		if strings.Contains(word, ".") && strings.Trim(word, "0123456789.") == "" {
			return word
		}
	}
	return ""
}

// Addresses returns the PCI addresses of the GPUs that the module drives, in bus order.
func (r Root) Addresses() []string {
	addresses := list(r.driver("gpus"), "")
	// Domains have four digits or more.
	slices.SortStableFunc(addresses, func(a, b string) int { return len(a) - len(b) })
	return addresses
}

// Card is what the module knows of a GPU without NVML.
type Card struct {
	UUID, Model string
	Minor       int // -1 if unknown.
	// Excluded means that the administrator told the module to leave it alone.
	Excluded bool
}

// Card reads a GPU's information file. The module powers the GPU up for that,
// so the call can take seconds, or block on a GPU that hangs.
func (r Root) Card(address string) Card {
	card := Card{Minor: -1}
	data, _ := os.ReadFile(r.driver("gpus/" + address + "/information"))
	for line := range strings.Lines(string(data)) {
		name, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		switch name {
		case "Model":
			card.Model = value
		case "GPU UUID":
			if !strings.Contains(value, "?") { // As printed for a GPU that never started.
				card.UUID = value
			}
		case "Device Minor":
			if minor, err := strconv.Atoi(value); err == nil {
				card.Minor = minor
			}
		case "GPU Excluded", "Blacklisted":
			card.Excluded = value == "Yes"
		}
	}
	return card
}

// Fingerprint changes with the module's version and majors, its GPUs, their
// minors and their MIG instances. It wakes no GPU.
//
// That rules out reading the minors. But a minor is assigned when the module
// binds a GPU, which also creates the information file anew, so that file's
// fingerprint is used instead. It also changes when the kernel evicts the inode,
// which costs one more probe and nothing else.
func (r Root) Fingerprint() string {
	var b strings.Builder
	version, _ := os.ReadFile(r.driver("version"))
	b.Write(version)
	devices, _ := os.ReadFile(string(r) + "/devices")
	for line := range strings.Lines(string(devices)) {
		if strings.Contains(line, "nvidia") {
			b.WriteString(line)
		}
	}
	for _, address := range r.Addresses() {
		fmt.Fprintln(&b, address, FileFingerprint(r.driver("gpus/"+address+"/information")))
	}
	// Only instances count: a GPU's own directory may come and go as the GPU idles.
	for _, gpu := range list(r.driver("capabilities"), "gpu") {
		mig := r.driver("capabilities/" + gpu + "/mig/")
		for _, gi := range list(mig, "gi") {
			for _, ci := range list(mig+gi, "ci") {
				// Another profile can take over the same ids.
				fmt.Fprintln(&b, gpu, gi, ci, FileFingerprint(mig+gi+"/"+ci+"/access"))
			}
		}
	}
	return b.String()
}

// FileFingerprint changes when the file at path is replaced, written or removed.
func FileFingerprint(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return "absent"
	}
	return fmt.Sprintf("%d/%d/%d", st.Ino, st.Size, st.Ctim.Nano())
}

// list returns the sorted names in dir that start with prefix, or none if it cannot be read.
func list(dir, prefix string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			names = append(names, entry.Name())
		}
	}
	return names
}
