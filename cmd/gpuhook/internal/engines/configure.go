package engines

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// Request asks for gpuhook to be registered with an engine.
type Request struct {
	Engine       Engine
	Config       string // the engine's file; default Host.ConfigFile
	DropIn       string // a separate file to hold the runtime, where the engine merges such files
	Name         string // of the runtime; default usualName
	Program      string // a path, or a name on PATH; default gpuhook-runtime in Host.BinDir
	SetAsDefault bool
	EnableCDI    bool // in engines that have a switch for it
	NoHook       bool // for Podman and CRI-O: serve only containers that choose the runtime
	DryRun       bool
	// ToolkitProgram makes the default for Program the one that NVIDIA's toolkit
	// writes, so that the entry works with either installed.
	ToolkitProgram bool
}

// Configure registers the runtime. It changes no file unless it can change
// them all, and none that already says what is asked.
func (h Host) Configure(req Request) (Report, error) {
	req, err := h.complete(req)
	if err != nil {
		return Report{}, err
	}
	return h.run(req.DryRun, func(p *plan) error {
		config, err := resolve(req.Config)
		if err != nil {
			return fmt.Errorf("read %s: %w", req.Config, err)
		}
		who := owner{Engine: req.Engine, Config: config, Name: req.Name}
		switch req.Engine {
		case Docker:
			err = p.configureDocker(who, req)
		case Containerd:
			err = p.configureContainerd(who, req)
		default:
			err = p.configureWithHook(who, req)
		}
		if !slices.ContainsFunc(p.drafts, (*draft).changed) {
			p.report.Advice = []string{fmt.Sprintf("Nothing to change: %s already has the runtime %s.", req.Engine, req.Name)}
		} else {
			p.report.Advice = slices.Insert(p.report.Advice, 0, h.restartAdvice(req.Engine))
		}
		return err
	})
}

// complete checks a request and fills in its defaults.
func (h Host) complete(req Request) (Request, error) {
	s, err := h.site(req.Engine, req.Config)
	if err != nil {
		return req, err
	}
	req.Engine, req.Config = s.engine, s.config
	req.Name = cmp.Or(req.Name, usualName)
	odd := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.", r)
	}
	if req.Name == "runc" || req.Name == "crun" || strings.ContainsFunc(req.Name, odd) {
		return req, fmt.Errorf("runtime name %q: use letters, digits and dashes, and neither runc nor crun", req.Name)
	}
	program := filepath.Join(h.BinDir, runtimeProgram)
	if req.ToolkitProgram && req.Engine == Docker {
		program = toolkitRuntime
	} else if req.ToolkitProgram {
		program = filepath.Join(h.BinDir, toolkitRuntime)
	}
	req.Program = cmp.Or(req.Program, program)
	found, err := findProgram(req.Program)
	if err != nil {
		return req, err
	}
	if req.Engine == Podman || req.Engine == CRIO || strings.Contains(req.Program, "/") {
		req.Program = found // only Docker and containerd search their PATH
	}
	if req.DropIn != "" {
		req.DropIn, err = filepath.Abs(req.DropIn)
	}
	return req, err
}

func findProgram(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("find program %s: %w; install it before an engine is pointed at it", program, errors.Unwrap(err))
	}
	return filepath.Abs(path)
}

func installed(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// register adds entry as the runtime of req. Of an entry that is already
// there, only the program is set.
func (l layer) register(who owner, req Request, entry table) {
	if k := l.runtimes.Child(req.Name); l.Get(k) == nil {
		l.addEntry(who, k, l.program, entry)
	} else {
		l.set(who, k.Child(l.program...), req.Program)
	}
}

// warnOfOtherRuntime warns if the entry that ours is copied from runs a program
// that the shim might not choose.
func (p *plan) warnOfOtherRuntime(program string) {
	base := filepath.Base(program)
	if program == "" || base == runtimeProgram || isToolkit(program) {
		return
	}
	if found, _ := exec.LookPath("runc"); program != "runc" && program != found {
		p.warnf("the engine's own runtime is %s, while %s looks for runc or crun; "+
			"to keep using it, set [runtime] programs in gpuhook's config.toml", program, runtimeProgram)
	}
}
