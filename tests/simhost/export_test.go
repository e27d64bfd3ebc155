package simhost

// CgroupDirs returns the host's cgroups as the machine names them.
func (h *Host) CgroupDirs() []string { return h.cgroups.dirs() }
