package spec

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	visibleDevices = "NVIDIA_VISIBLE_DEVICES"
	// deviceListDir is where Kubernetes' device plugin mounts /dev/null once
	// for each id. Unlike a variable, a pod cannot forge that without hostPath.
	deviceListDir = "/var/run/nvidia-container-devices"
)

// devices reads the list of devices from the first source that has one.
func (p *parser) devices(grants []string) {
	if len(grants) > 0 {
		p.grant(grants)
		return
	}
	if p.policy.CDIAnnotations && p.choose("CDI annotations", p.annotatedDevices()) {
		return
	}
	if mounted, _ := p.mountedIDs(); p.choose("mounts under "+deviceListDir, mounted) {
		return
	}
	switch origin, ids := p.environmentDevices(); {
	case len(ids) == 0:
		if p.policy.RefuseIgnored && !p.policy.VolumeMounts && slices.ContainsFunc(p.bundle.Config.Mounts, isListed) {
			p.ignore("the mounts under %s ask for devices, but [request] volume-mounts is off, so the container gets no GPU", deviceListDir)
		}
		if p.policy.RefuseIgnored && !p.policy.CDIAnnotations && !p.bundle.hasForeignGPUs() && len(p.annotatedDevices()) > 0 {
			p.ignore("a cdi.k8s.io annotation asks for a GPU, but the engine has not resolved it and [request] cdi-annotations is off, so the container gets no GPU")
		}
	case slices.ContainsFunc(ids, func(id string) bool { return strings.EqualFold(id, "void") }):
		// The container asks for nothing, not even the driver.
	case p.trustsEnvironment():
		if ids[0] == deviceListDir {
			p.fail("%s points to a list of mounts, but there is none or it is not accepted: set volume-mounts = true under [request]", origin)
		}
		p.choose(origin, ids)
	case p.bundle.hasForeignGPUs():
		p.Ignored = append(p.Ignored, origin+" is ignored by [request] environment; the container keeps the GPUs of its CDI devices")
	default:
		p.ignore("%s asks for %s, but [request] environment is %q on this host, so the container gets no GPU; "+
			"ask for a CDI device such as nvidia.com/gpu=0, or set %s=void to ask for none",
			origin, brief(strings.Join(ids, ",")), p.policy.Environment, visibleDevices)
	}
}

// grant takes the union of what the entry points granted, so "none" from one of
// them never hides a GPU that another granted.
func (p *parser) grant(grants []string) {
	origin := "the hook's " + grantFlag
	ids := slices.DeleteFunc(splitList(p.bounded(origin, strings.Join(grants, ","))), func(id string) bool { return strings.EqualFold(id, "none") })
	if len(ids) == 0 {
		ids = []string{"none"}
	}
	p.choose(origin, ids)
}

// choose makes ids the request, if there are any.
func (p *parser) choose(origin string, ids []string) bool {
	if len(ids) == 0 {
		return false
	}
	p.Driver, p.Origins["devices"] = true, origin
	if len(ids) > maxIDs {
		p.fail("%s: more devices than the limit of %d", origin, maxIDs)
		return true
	}
	for _, id := range ids {
		if kind, name, qualified := strings.Cut(id, "="); qualified && ourCDIKind(kind) {
			id = strings.TrimSpace(name)
		}
		// In a mixed list the first of these two words decides.
		switch strings.ToLower(id) {
		case "all":
			p.Devices = []string{"all"}
			return true
		case "none":
			p.Devices = nil
			return true
		}
		p.Devices = append(p.Devices, id)
	}
	return true
}

// ourCDIKind recognises the CDI kinds whose device names are GPU ids.
func ourCDIKind(kind string) bool {
	kind = strings.ToLower(strings.TrimSpace(kind))
	return kind == "nvidia.com/gpu" || strings.HasSuffix(kind, ".nvidia.com/gpu")
}

func (p *parser) annotatedDevices() []string {
	var ids []string
	annotations := p.bundle.Config.Annotations
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		// Another vendor's list is no request of ours, however long it is.
		if !strings.HasPrefix(key, "cdi.k8s.io/") || !strings.Contains(strings.ToLower(annotations[key]), "nvidia.com/gpu") {
			continue
		}
		for _, id := range splitList(p.bounded("annotation "+brief(key), annotations[key])) {
			// Other kinds are other vendors' devices, which the engine injects.
			if kind, _, _ := strings.Cut(id, "="); ourCDIKind(kind) && len(ids) <= maxIDs {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

func isListed(m specs.Mount) bool {
	return path.Clean(m.Source) == "/dev/null" && strings.HasPrefix(path.Clean(m.Destination), deviceListDir+"/")
}

func (p *parser) mountedIDs() (devices, channels []string) {
	if !p.policy.VolumeMounts {
		return nil, nil
	}
	var foreign []string
	for _, m := range p.bundle.Config.Mounts {
		if !isListed(m) {
			continue
		}
		id := strings.TrimPrefix(path.Clean(m.Destination), deviceListDir+"/")
		if channel, ok := strings.CutPrefix(id, "imex/"); ok {
			channels = append(channels, channel)
			continue
		}
		if name, ok := strings.CutPrefix(id, "cdi/"); ok {
			// Both vendor/class=name and vendor/class/name are in use.
			if parts := strings.SplitN(name, "/", 3); len(parts) == 3 && !strings.Contains(name, "=") {
				name = parts[0] + "/" + parts[1] + "=" + parts[2]
			}
			if kind, _, _ := strings.Cut(name, "="); !ourCDIKind(kind) {
				foreign = append(foreign, name)
				continue
			}
			id = name
		}
		devices = append(devices, id)
	}
	if len(foreign) > 0 {
		p.ignore("the mount list names the CDI device %s, which is not an NVIDIA GPU; pass it to the engine", brief(strings.Join(foreign, ",")))
	}
	return devices, channels
}

func (p *parser) environmentDevices() (origin string, ids []string) {
	var names, values []string
	for _, name := range p.policy.SwarmResources {
		if value, set := p.lookup(name); set {
			names, values = append(names, name), append(values, value)
		}
	}
	// A swarm variable hides NVIDIA_VISIBLE_DEVICES even when it is empty.
	if len(names) > 0 {
		return strings.Join(names, " and "), splitList(strings.Join(values, ","))
	}
	value, set := p.lookup(visibleDevices)
	if !set && p.legacyImage() {
		return legacyOrigin, []string{"all"}
	}
	return visibleDevices, splitList(value)
}

func (p *parser) trustsEnvironment() bool {
	return p.policy.Environment == TrustAlways ||
		p.policy.Environment == TrustPrivileged && p.bundle.privileged() ||
		p.bundle.Namespace != "" && slices.Contains(p.policy.EnvironmentNamespaces, p.bundle.Namespace)
}

// extraDevices reads the requests for nodes other than GPUs.
func (p *parser) extraDevices() {
	enabled := func(key string) bool {
		on, valid := parseSwitch(p.get(key))
		if !valid {
			p.ignore("%s=%s is neither enabled nor disabled, so it gives no device", key, brief(p.get(key)))
		}
		return on
	}
	p.NVSwitch, p.GDS = enabled("NVIDIA_NVSWITCH"), enabled("NVIDIA_GDS")
	p.GDRCopy, p.MOFED = enabled("NVIDIA_GDRCOPY"), enabled("NVIDIA_MOFED")
	p.MIGConfig = p.migCapability("NVIDIA_MIG_CONFIG_DEVICES")
	p.MIGMonitor = p.migCapability("NVIDIA_MIG_MONITOR_DEVICES")
	p.imexChannels()
}

func (p *parser) migCapability(key string) bool {
	value := p.get(key)
	switch {
	case value == "":
		return false
	case !p.bundle.privileged():
		p.fail("%s needs a privileged container: add CAP_SYS_ADMIN, or unset the variable", key)
	case !strings.EqualFold(strings.Join(splitList(value), ","), "all"):
		p.fail("%s=%s is not valid: the driver grants this for every GPU or none, so the only value is all", key, brief(value))
	}
	return true
}

func (p *parser) imexChannels() {
	const key, most = "NVIDIA_IMEX_CHANNELS", 1<<20 - 1
	origin := "mounts under " + deviceListDir + "/imex"
	_, ids := p.mountedIDs()
	trusted := len(ids) > 0
	if !trusted {
		origin, ids, trusted = key, splitList(p.get(key)), p.trustsEnvironment()
	}
	switch {
	case len(ids) == 0, strings.EqualFold(ids[0], "none"), strings.EqualFold(ids[0], "void"):
		return
	case !p.policy.IMEXChannels || !trusted:
		p.ignore("%s is ignored, by [request] imex-channels or environment on this host", origin)
		return
	case len(ids) > maxIDs:
		p.fail("%s: more channels than the limit of %d", origin, maxIDs)
		return
	}
	for _, id := range ids {
		if word := strings.ToLower(id); word == "all" || word == "none" || word == "void" {
			// A channel shares memory between hosts, so each is asked for by number.
			p.IMEXChannels = nil
			if word == "all" {
				p.ignore("%s: all grants no channel; list them by number", origin)
			}
			return
		}
		n, err := strconv.Atoi(id)
		if err != nil || n < 0 || n > most {
			p.fail("%s: %s is not a channel; the valid ones are 0 to %d", origin, brief(id), most)
		}
		p.IMEXChannels = append(p.IMEXChannels, n)
	}
	slices.Sort(p.IMEXChannels)
	p.IMEXChannels = slices.Compact(p.IMEXChannels)
}
