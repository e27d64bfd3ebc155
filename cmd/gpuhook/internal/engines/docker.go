package engines

import (
	"errors"
	"fmt"
)

func (p *plan) configureDocker(who owner, req Request) error {
	if req.DropIn != "" {
		return errors.New("docker reads no drop-in files; name its daemon.json instead")
	}
	files, err := p.layers(site{Docker, req.Config})
	if err != nil {
		return err
	}
	daemon := files[0]
	if shim := daemon.runtimes.Child(req.Name, "runtimeType"); daemon.text(shim) != "" {
		return fmt.Errorf("%s: line %d: runtime %s is a containerd shim, which cannot also have a path; remove or rename it",
			req.Config, daemon.Line(shim), req.Name)
	}
	if daemon.HasBOM() {
		p.warnf("%s starts with a byte order mark, which Docker 20.10 refuses; for that release, save it without one", req.Config)
	}
	daemon.register(who, req, table{"path": req.Program})
	if req.SetAsDefault {
		daemon.set(who, daemon.defaultKey, req.Name)
	}
	if req.EnableCDI {
		daemon.set(who, key{"features", "cdi"}, true)
	}
	if !installed("nvidia-container-runtime-hook") {
		p.advise(fmt.Sprintf("\"docker run --runtime %s\" then works. \"docker run --gpus\" also needs the package\n"+
			"gpuhook-nvidia-compat, installed before that restart.", req.Name))
	}
	if req.SetAsDefault {
		// It is not set for the user: it belongs in a unit, and dockerd does not document it.
		p.advise("BuildKit ignores the default runtime. For \"docker build\", add to dockerd's environment\n" +
			"DOCKER_BUILDKIT_RUNC_COMMAND=" + req.Program)
	}
	return nil
}
