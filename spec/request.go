package spec

import (
	"fmt"
	"slices"
	"strings"
)

// Trust says in which containers the environment may select devices.
type Trust string

// An image or a pod can set any variable, so a shared host can limit whose variables count.
const (
	TrustAlways     Trust = "always"
	TrustPrivileged Trust = "privileged"
	TrustNever      Trust = "never"
)

// Policy is the administrator's rules on who may ask for what: the [request]
// table of the settings, where docs/configuration.md describes each key.
type Policy struct {
	Environment           Trust    `toml:"environment"`
	EnvironmentNamespaces []string `toml:"environment-namespaces"`
	VolumeMounts          bool     `toml:"volume-mounts"`
	CDIAnnotations        bool     `toml:"cdi-annotations"`
	SwarmResources        []string `toml:"swarm-resources"`
	DefaultCapabilities   []string `toml:"default-capabilities"`
	AllowedCapabilities   []string `toml:"allowed-capabilities"`
	Optional              bool     `toml:"optional"`
	CheckRequirements     bool     `toml:"check-requirements"`
	IMEXChannels          bool     `toml:"imex-channels"`
	// Cache is CacheNeeded if it is empty.
	Cache CacheMode `toml:"cache"`
	// RefuseIgnored makes an error of a request for devices that would otherwise be ignored.
	RefuseIgnored bool `toml:"refuse-ignored"`
}

// DefaultPolicy returns the rules of a host with no settings.
func DefaultPolicy() Policy {
	return Policy{
		Environment:         TrustAlways,
		DefaultCapabilities: []string{"compute", "utility"},
		AllowedCapabilities: Capabilities(),
		CheckRequirements:   true,
		IMEXChannels:        true,
		Cache:               CacheNeeded,
	}
}

// Request is what a container asks for.
type Request struct {
	// Driver is set if it asks for the driver, with or without GPUs.
	Driver bool `json:"driver"`
	// Devices holds ids as they were written, or the single word "all".
	Devices      []string      `json:"devices,omitempty"`
	Capabilities []string      `json:"capabilities,omitempty"`
	Requirements []Requirement `json:"requirements,omitempty"`
	Optional     bool          `json:"optional,omitempty"`

	MIGConfig    bool  `json:"migConfig,omitempty"`
	MIGMonitor   bool  `json:"migMonitor,omitempty"`
	IMEXChannels []int `json:"imexChannels,omitempty"`
	NVSwitch     bool  `json:"nvswitch,omitempty"`
	GDS          bool  `json:"gds,omitempty"`
	GDRCopy      bool  `json:"gdrcopy,omitempty"`
	MOFED        bool  `json:"mofed,omitempty"`
	// CSVMounts is set by NVIDIA_REQUIRE_JETPACK=csv-mounts=all.
	CSVMounts bool `json:"csvMounts,omitempty"`

	NVTX  bool `json:"nvtx"`
	Cache bool `json:"cache"`
	// CacheAll is set if every cache directory is made, and not only those without which a tool would fail.
	CacheAll bool `json:"cacheAll,omitempty"`
	// SharedCache is the NAME of GPUHOOK_CACHE=shared:NAME.
	SharedCache string `json:"sharedCache,omitempty"`

	// Origins says where the devices, capabilities, nvtx, cache and optional
	// parts came from, under those keys.
	Origins map[string]string `json:"origins,omitempty"`
	// Ignored holds a sentence for each thing asked that the policy sets aside, or that means nothing.
	Ignored []string `json:"ignored,omitempty"`
}

// Empty reports whether the container asks for nothing, and so stays untouched.
func (r Request) Empty() bool { return !r.Driver && !r.NVTX && !r.Cache }

// All reports whether the container asks for every GPU.
func (r Request) All() bool { return len(r.Devices) == 1 && r.Devices[0] == "all" }

// Request reads what the container asks for. A grant, which a hook passes from
// its own arguments, counts like the grants in the bundle's hook entries.
func (b *Bundle) Request(policy Policy, grant ...string) (Request, error) {
	if b.Sandbox {
		return Request{}, nil
	}
	p := parser{bundle: b, policy: policy, Request: Request{Origins: map[string]string{}}}
	p.devices(append(b.grants(), grant...))
	if p.Driver {
		p.capabilities()
		p.requirements()
		p.extraDevices()
		p.Optional = p.toggle("optional", "GPUHOOK_OPTIONAL", policy.Optional, "1 or 0")
	}
	p.NVTX = p.toggle("nvtx", "GPUHOOK_NVTX", p.Driver, "on or off")
	p.cache()
	p.unknownVariables()
	return p.Request, p.err
}

// parser fills a Request and keeps the first error.
type parser struct {
	Request
	bundle *Bundle
	policy Policy
	err    error
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

// ignore records a request for devices that will not be met. An engine shows no
// warning to the person who started the container, so the policy can refuse instead.
func (p *parser) ignore(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	switch {
	case p.policy.RefuseIgnored:
		p.fail("refused by [request] refuse-ignored: %s", message)
	case !slices.Contains(p.Ignored, message):
		p.Ignored = append(p.Ignored, message)
	}
}

func (p *parser) lookup(key string) (string, bool) {
	value, set := p.bundle.LookupEnv(key)
	return p.bounded(key, value), set
}

func (p *parser) get(key string) string {
	value, _ := p.lookup(key)
	return value
}

func (p *parser) bounded(what, value string) string {
	if len(value) > maxValue {
		p.fail("%s is longer than the limit of %d KiB", what, maxValue>>10)
		return ""
	}
	return clean(value)
}

func (p *parser) toggle(part, key string, otherwise bool, valid string) bool {
	value := p.get(key)
	p.Origins[part] = key
	if value == "" {
		p.Origins[part] = "default"
		return otherwise
	}
	on, ok := parseSwitch(value)
	if !ok {
		p.fail("%s=%s is not valid: use %s", key, brief(value), valid)
	}
	return on
}

// Capabilities returns the driver capabilities that a container can ask for.
func Capabilities() []string {
	return []string{"compat32", "compute", "display", "graphics", "ngx", "utility", "video"}
}

func (p *parser) capabilities() {
	const key = "NVIDIA_DRIVER_CAPABILITIES"
	value, set := p.lookup(key)
	asked := splitList(strings.ToLower(value))
	allowed := p.policy.AllowedCapabilities
	p.Origins["capabilities"] = key
	switch {
	case slices.Contains(asked, "all"):
		asked = allowed
	case !set && p.legacyImage():
		asked, p.Origins["capabilities"] = allowed, legacyOrigin
	case len(asked) == 0:
		p.Origins["capabilities"] = "default"
		asked = slices.DeleteFunc(slices.Clone(p.policy.DefaultCapabilities), func(name string) bool { return !slices.Contains(allowed, name) })
	}
	for _, name := range asked {
		switch {
		case !slices.Contains(Capabilities(), name):
			p.fail("%s: unknown capability %s; the valid ones are %s and all", key, brief(name), strings.Join(Capabilities(), ", "))
		case !slices.Contains(allowed, name):
			p.fail("%s: capability %q is not allowed on this host; [request] allowed-capabilities has: %s", key, name, strings.Join(allowed, ", "))
		}
	}
	p.Capabilities = slices.Sorted(slices.Values(asked))
}

const legacyOrigin = "legacy CUDA image (CUDA_VERSION without NVIDIA_REQUIRE_CUDA)"

// legacyImage recognises CUDA images from before the NVIDIA_* variables.
func (p *parser) legacyImage() bool {
	// No limit applies here, as the container may turn out to ask for nothing.
	return clean(p.bundle.Getenv("CUDA_VERSION")) != "" && clean(p.bundle.Getenv("NVIDIA_REQUIRE_CUDA")) == ""
}

func (p *parser) requirements() {
	p.CSVMounts = strings.EqualFold(clean(p.bundle.Getenv("NVIDIA_REQUIRE_JETPACK")), "csv-mounts=all")
	const disable = "NVIDIA_DISABLE_REQUIRE"
	disabled, valid := parseSwitch(p.get(disable))
	if disabled || !p.policy.CheckRequirements {
		return
	}
	if !valid {
		p.Ignored = append(p.Ignored, fmt.Sprintf("%s=%s is neither 1 nor 0, so the requirements are checked", disable, brief(p.get(disable))))
	}
	seen := map[string]bool{}
	for _, entry := range slices.Backward(p.bundle.Config.Process.Env) {
		key, value, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(key, "NVIDIA_REQUIRE_") || strings.HasPrefix(key, "NVIDIA_REQUIRE_JETPACK") || seen[key] {
			continue
		}
		seen[key] = true
		if value = p.bounded(key, value); value != "" {
			p.Requirements = append(p.Requirements, Requirement{Variable: key, Expression: value})
		}
	}
	slices.Reverse(p.Requirements)
	if !p.legacyImage() {
		return
	}
	version := p.get("CUDA_VERSION")
	parts := append(strings.Split(version, "."), "0")
	level := parts[0] + "." + parts[1]
	if !validVersion(level) {
		p.fail("CUDA_VERSION=%s is not a version such as 12.4; NVIDIA_DISABLE_REQUIRE=1 skips the check", brief(version))
	}
	p.Requirements = append(p.Requirements, Requirement{Variable: "CUDA_VERSION", Expression: "cuda>=" + level})
}
