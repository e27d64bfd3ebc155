package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/compat"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

const cdiHookUsage = `Usage: nvidia-cdi-hook NAME [flags], or nvidia-ctk hook NAME [flags]

gpuhook, under the names that other programs' CDI specs call. A runtime runs it
as a createContainer hook, with the container's state on standard input.

  create-symlinks --link TARGET::LINK...
  update-ldcache --folder FOLDER...
  enable-cuda-compat
  disable-device-node-modification
  update-application-profile
  chmod --mode MODE --path PATH...

Any other name warns and succeeds.
`

// runCDIHook needs no command tree, because one call also parses the others in its bundle.
func runCDIHook(name string, args []string, stdout io.Writer) int {
	switch {
	case len(args) == 0 || args[0] == "help" || args[len(args)-1] == "--help" || args[len(args)-1] == "-h":
		fmt.Fprint(stdout, cdiHookUsage)
		return 0
	case args[0] == "--version" || args[0] == "-v":
		fmt.Fprint(stdout, versionLine(name))
		return 0
	}
	// Old specs give their hooks no environment, so both of these are the image's.
	os.Clearenv()
	err := os.Chdir("/")
	host := hook.Load(hook.Options{Stage: spec.CreateContainer})
	var plan *hook.Plan
	if err == nil {
		plan, err = compat.ServeHook(host, args, os.Stdin)
	}
	if logAsHook(host, plan, err) != nil {
		return 1
	}
	return 0
}
