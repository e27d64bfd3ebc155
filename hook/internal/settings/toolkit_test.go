package settings

import (
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/spec"
)

const toolkitSample = `disable-require = true
supported-driver-capabilities = "compute, Utility,video"
[nvidia-container-cli]
ldconfig = "@/sbin/ldconfig"
root = "/run/nvidia/driver"
[nvidia-container-runtime]
runtimes = ["docker-runc", "crun"]
`

func TestToolkitKeys(t *testing.T) {
	const runtime = "nvidia-container-runtime."
	for text, change := range map[string]func(*Settings){
		"accept-nvidia-visible-devices-envvar-when-unprivileged = false": func(s *Settings) { s.Request.Environment = spec.TrustPrivileged },
		"accept-nvidia-visible-devices-as-volume-mounts = true":          func(s *Settings) { s.Request.VolumeMounts = true },
		"swarm-resource = 'A,B'":                                         func(s *Settings) { s.Request.SwarmResources = []string{"A", "B"} },
		"supported-driver-capabilities = 'all'":                          func(*Settings) {},
		"features.ignore-imex-channel-requests = true":                   func(s *Settings) { s.Request.IMEXChannels = false },
		"features.disable-imex-channel-creation = true":                  func(s *Settings) { s.Driver.CreateIMEXChannels = false },
		"features.no-additional-gids-for-device-nodes = true":            func(s *Settings) { s.Devices.ProcessGroup = false },
		"features.disable-cuda-compat-lib-hook = true":                   func(s *Settings) { s.Driver.ForwardCompat = false },
		runtime + "modes.legacy.cuda-compat-mode = 'disabled'":           func(s *Settings) { s.Driver.ForwardCompat = false },
		"nvidia-container-cli.load-kmods = false":                        func(s *Settings) { s.Driver.LoadModules = false },
		"nvidia-container-cli.no-cgroups = true":                         func(s *Settings) { s.Devices.EditCgroup = false },
		"nvidia-container-cli.root = '/'":                                func(*Settings) {},
		runtime + "debug = '/var/log/x'":                                 func(s *Settings) { s.Log.File = "/var/log/x" },
		runtime + "log-level = 'debug'":                                  func(s *Settings) { s.Log.Level = "debug" },
		runtime + "log-level = 'info'":                                   func(*Settings) {},
		runtime + "mode = 'legacy'":                                      func(*Settings) {},
		runtime + "modes.cdi.spec-dirs = ['/etc/cdi', '/var/run/cdi']":   func(*Settings) {},
		"features.disable-something-new = false":                         func(*Settings) {},

		runtime + "debug = './log'":                   func(s *Settings) { s.Notes = []string{runtime + "debug"} },
		runtime + "modes.cdi.spec-dirs = ['/srv']":    func(s *Settings) { s.Notes = []string{runtime + "modes.cdi.spec-dirs"} },
		"nvidia-container-cli.no-pivot = true":        func(s *Settings) { s.Notes = []string{"nvidia-container-cli.no-pivot"} },
		"nvidia-container-cli.ldconfig = '/ldconfig'": func(s *Settings) { s.Notes = []string{"nvidia-container-cli.ldconfig"} },
	} {
		check(t, "", text, change)
	}
}

func TestOursWinKeyByKey(t *testing.T) {
	theirs := "\ufeff" + strings.ReplaceAll(toolkitSample, "\n", "\r\n")
	inherited := func(s *Settings) {
		s.Request.CheckRequirements, s.Request.AllowedCapabilities = false, []string{"compute", "utility", "video"}
		s.Driver.Root, s.Runtime.Programs = "/run/nvidia/driver", []string{"docker-runc", "crun"}
	}
	check(t, "", theirs, inherited)
	// A value of ours counts even if it is the default, and a list replaces theirs.
	check(t, "request.check-requirements = true\nrequest.allowed-capabilities = ['ngx']\ndriver.root = ''", theirs, func(s *Settings) {
		inherited(s)
		s.Request.CheckRequirements, s.Request.AllowedCapabilities, s.Driver.Root = true, []string{"ngx"}, ""
	})
	check(t, "toolkit.config = 'none'", "broken", func(s *Settings) { s.Toolkit.Config = "none" })
}

func TestToolkitRefusalsNameTheKey(t *testing.T) {
	for text, want := range map[string]string{
		"nvidia-container-runtime.mode = 'cdi'":                            "nvidia-container-runtime.mode = cdi: gpuhook cannot enforce",
		"accept-something-new = false":                                     "accept-something-new = false: gpuhook cannot enforce",
		"features.deny-something-new = true":                               "features.deny-something-new = true: gpuhook cannot enforce",
		"accept-nvidia-visible-devices-envvar-when-unprivileged = 'false'": "unprivileged = false: expected true or false",
		"features.disable-something-new = 'true'":                          "expected true or false",
		"supported-driver-capabilities = 'compute,vidoe'":                  `supported-driver-capabilities = compute,vidoe: capability: "vidoe" is not one of`,
		"nvidia-container-cli.root = 'driver'":                             "nvidia-container-cli.root = driver: ",
		"\n[nvidia-container-cli":                                          "line 2: ",
		// Appended to the stock file, a top-level key lands in its last table.
		"[nvidia-ctk]\naccept-nvidia-visible-devices-envvar-when-unprivileged = false": "nvidia-ctk.accept-nvidia",
	} {
		if _, problem := load(t, "", text); !strings.Contains(problem, "settings theirs: ") || !strings.Contains(problem, want) {
			t.Errorf("%q: got %q, want %q", text, problem, want)
		}
	}
}

func TestToolkitsDisabledHooks(t *testing.T) {
	const table, key = "nvidia-container-runtime.modes.jit-cdi", "nvcdi-disable-hooks"
	for value, change := range map[string]func(*Settings){
		"[]":                                   func(*Settings) {},
		"['disable-device-node-modification']": func(s *Settings) { s.Devices.MaskProc = false },
		"'disable-device-node-modification'":   func(s *Settings) { s.Devices.MaskProc = false },
		"['enable-cuda-compat']":               func(s *Settings) { s.Driver.ForwardCompat = false },
		"['all']":                              func(s *Settings) { s.Devices.MaskProc, s.Driver.ForwardCompat = false, false },
		"['update-ldcache', 'disable-device-node-modification']": func(s *Settings) {
			s.Devices.MaskProc, s.Notes = false, []string{table + "." + key}
		},
	} {
		check(t, "", "["+table+"]\n"+key+" = "+value, change)
	}
	check(t, "devices.mask-proc = true", table+"."+key+" = ['disable-device-node-modification']", func(*Settings) {})
}
