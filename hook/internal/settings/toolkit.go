package settings

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/gpuhook/gpuhook/spec"
)

// inherit takes over the keys in ToolkitFile. It sets all that it can
// even when it returns an error.
func (s *Settings) inherit(data []byte) error {
	var tables map[string]any
	var first error
	values := map[string]any{}
	if err := toml.Unmarshal(data, &tables); err != nil {
		first, values = withLine(err, data, reflect.TypeFor[any]()), split(data).values()
	} else {
		flatten(values, "", tables)
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		switch err := s.inheritKey(key, values[key]); {
		case errors.Is(err, errNoEquivalent):
			s.Notes = append(s.Notes, fmt.Sprintf("%s in %s has no equivalent in gpuhook and is ignored", key, s.ToolkitFile))
		case err != nil && first == nil:
			first = fmt.Errorf("line %d: %s = %v: %w", split(data).lineOf(key), key, values[key], err)
		}
	}
	return first
}

func flatten(values map[string]any, prefix string, table map[string]any) {
	for key, value := range table {
		if inner, ok := value.(map[string]any); ok {
			flatten(values, prefix+key+".", inner)
		} else {
			values[prefix+key] = value
		}
	}
}

var (
	errNoEquivalent = errors.New("no equivalent")
	errRestriction  = errors.New("gpuhook cannot enforce this restriction, and grants no GPU while it is set; remove the key")
)

func (s *Settings) inheritKey(key string, value any) error {
	on, isBool := value.(bool)
	text, isText := value.(string)
	setBool := func(target *bool, to bool) error {
		if !isBool {
			return errors.New("expected true or false")
		}
		*target = to
		return nil
	}
	setText := func(target *string) error {
		if !isText {
			return errors.New("expected text in quotes")
		}
		*target = text
		return nil
	}
	switch key {
	case "disable-require":
		return setBool(&s.Request.CheckRequirements, !on)
	case "accept-nvidia-visible-devices-as-volume-mounts":
		return setBool(&s.Request.VolumeMounts, on)
	case "accept-nvidia-visible-devices-envvar-when-unprivileged":
		if !on {
			s.Request.Environment = spec.TrustPrivileged
		}
		return setBool(new(bool), on)
	case "swarm-resource":
		s.Request.SwarmResources = commaList(text)
		return setText(new(string))
	case "supported-driver-capabilities":
		names := commaList(strings.ToLower(text))
		if err := setText(new(string)); err != nil {
			return err
		}
		if err := oneOf(append(spec.Capabilities(), "all"), names...); err != nil {
			return fmt.Errorf("capability: %w", err)
		}
		if !slices.Contains(names, "all") {
			s.Request.AllowedCapabilities = names
		}
		return nil
	case "nvidia-container-cli.root":
		if err := absolute(text); text == "/" || err != nil {
			return err
		}
		return setText(&s.Driver.Root)
	case "nvidia-container-cli.load-kmods":
		return setBool(&s.Driver.LoadModules, on)
	case "nvidia-container-cli.no-cgroups":
		return setBool(&s.Devices.EditCgroup, !on)
	case "nvidia-container-runtime.debug":
		// Such a log would land in each bundle. It is not worth a refusal.
		if absolute(text) != nil {
			return errNoEquivalent
		}
		return setText(&s.Log.File)
	case "nvidia-container-runtime.log-level":
		// "info" is in every stock file, so it says nothing of anyone's wishes.
		if text == "debug" || text == "trace" {
			s.Log.Level = "debug"
		}
		return nil
	case "nvidia-container-runtime.runtimes":
		return s.inheritRuntimes(value)
	case "nvidia-container-runtime.mode":
		// In this mode a device exists only if a CDI spec on disk defines it.
		if text == "cdi" {
			return errRestriction
		}
		return setText(new(string))
	case "nvidia-container-runtime.modes.legacy.cuda-compat-mode":
		s.Driver.ForwardCompat = s.Driver.ForwardCompat && text != "disabled"
		return setText(new(string))
	case "nvidia-container-runtime.modes.jit-cdi.nvcdi-disable-hooks":
		return s.inheritDisabledHooks(key, value)
	case "features.disable-cuda-compat-lib-hook":
		return setBool(&s.Driver.ForwardCompat, s.Driver.ForwardCompat && !on)
	case "features.disable-imex-channel-creation":
		return setBool(&s.Driver.CreateIMEXChannels, !on)
	case "features.ignore-imex-channel-requests":
		return setBool(&s.Request.IMEXChannels, !on)
	case "features.no-additional-gids-for-device-nodes":
		return setBool(&s.Devices.ProcessGroup, !on)
	}
	return unmapped(key, value)
}

func (s *Settings) inheritRuntimes(value any) error {
	list, ok := value.([]any)
	if !ok {
		return errors.New("expected a list")
	}
	if len(list) > 0 {
		s.Runtime.Programs = nil
	}
	for _, item := range list {
		s.Runtime.Programs = append(s.Runtime.Programs, fmt.Sprint(item))
	}
	return nil
}

// inheritDisabledHooks turns off what gpuhook does in place of the toolkit's CDI hooks.
func (s *Settings) inheritDisabledHooks(key string, value any) error {
	switch value.(type) {
	case []any, string:
	default:
		return errors.New("expected a list")
	}
	for _, name := range commaList(strings.Join(textsOr(value, nil), ",")) {
		switch name {
		case "all":
			s.Devices.MaskProc, s.Driver.ForwardCompat = false, false
		case "disable-device-node-modification":
			s.Devices.MaskProc = false
		case "enable-cuda-compat":
			s.Driver.ForwardCompat = false
		default:
			s.Notes = append(s.Notes, fmt.Sprintf("%s in %s lists %q, which has no equivalent in gpuhook and is ignored", key, s.ToolkitFile, name))
		}
	}
	return nil
}

// unmapped judges a key that has no equivalent. By the toolkit's naming, a
// switch that starts with one of a few words takes something away.
func unmapped(key string, value any) error {
	leaf := key[strings.LastIndexByte(key, '.')+1:]
	word, _, _ := strings.Cut(leaf, "-")
	switch on, isBool := value.(bool); {
	case key == "nvidia-container-cli.no-pivot":
	// The toolkit reads these only as switches, so anything else is a mistake that may hide one.
	case !isBool && (word == "accept" || word == "disable" && strings.HasPrefix(key, "features.")):
		return errors.New("expected true or false")
	case isBool && !on && word == "accept", on && slices.Contains([]string{"disable", "ignore", "no", "deny", "require"}, word):
		return errRestriction
	}
	if text := fmt.Sprint(value); text == "false" || text == "" || text == "[]" || isStock(key, text) {
		return nil
	}
	return errNoEquivalent
}

// isStock recognises what the toolkit's installers write unasked, and what
// only tells its programs where to find each other.
func isStock(key, value string) bool {
	switch strings.TrimPrefix(key, "nvidia-container-runtime.modes.") {
	case "nvidia-container-cli.path", "nvidia-container-runtime-hook.path", "nvidia-container-runtime-hook.skip-mode-detection", "nvidia-ctk.path":
		return true
	case "nvidia-container-cli.ldconfig":
		return strings.HasPrefix(value, "@") // the host's program, whose work gpuhook does
	case "cdi.annotation-prefixes":
		return value == "[cdi.k8s.io/]"
	case "cdi.default-kind":
		return value == "nvidia.com/gpu"
	case "cdi.spec-dirs":
		return value == "[/etc/cdi /var/run/cdi]"
	case "csv.mount-spec-path":
		return value == "/etc/nvidia-container-runtime/host-files-for-container.d"
	}
	return false
}

func commaList(text string) []string {
	return strings.FieldsFunc(text, func(c rune) bool { return c == ',' || c == ' ' })
}
