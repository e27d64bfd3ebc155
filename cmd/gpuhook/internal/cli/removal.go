package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/callers"
	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/daemon"
	"github.com/gpuhook/gpuhook/internal/timed"
)

// removalTimeout is how long a hung file system, or a hung dockerd, can delay a removal.
const removalTimeout = 10 * time.Second

// warnOfContainersCommand is for the scripts that remove gpuhook. It is not a public command.
func warnOfContainersCommand() *cobra.Command {
	return &cobra.Command{
		Use: "warn-of-containers PROGRAM", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			containers, inTime := timed.Call(removalTimeout, func() []callers.Container { return callers.Of(args[0]) })
			if !inTime {
				return fmt.Errorf("find the running containers that need %s: no result in %v", args[0], removalTimeout)
			}
			addDockerNames(cmd.Context(), containers)
			warnOfContainers(cmd.ErrOrStderr(), args[0], containers)
			return nil
		},
	}
}

func addDockerNames(ctx context.Context, containers []callers.Container) {
	if !slices.ContainsFunc(containers, func(c callers.Container) bool { return c.Engine == callers.Docker }) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	names, _ := daemon.FindDocker().Names(ctx) // Without the daemon, the IDs will do.
	for i, c := range containers {
		containers[i].Name = cmp.Or(names[c.ID], c.Name)
	}
}

func warnOfContainers(w io.Writer, program string, containers []callers.Container) {
	if len(containers) == 0 {
		return
	}
	fmt.Fprintf(w, "warning: %s is being removed, and these running containers were started with it:\n", program)
	missing := map[string]bool{}
	for _, c := range containers {
		// That name is a link to the shim, and goes when the shim does.
		if name := filepath.Base(c.Runtime); name == "nvidia-container-runtime" {
			missing[filepath.Join(filepath.Dir(program), name)] = true
		} else {
			missing[program] = true
		}
		line := fmt.Sprintf("%.64s (%.100s)", c.ID, c.Engine)
		if c.Name != "" {
			line = fmt.Sprintf("%.200s, ID %s", c.Name, line)
		}
		// Users choose these names, and root's terminal shows them.
		quoted := strconv.Quote(line)
		fmt.Fprintf(w, "  %s\n", quoted[1:len(quoted)-1])
	}
	fmt.Fprintln(w, `They keep running, but "docker exec" and the like will fail, and they may not stop cleanly.`)
	fmt.Fprintln(w, "To manage them, install gpuhook again, or link to their real runtime (runc or crun) until they have stopped:")
	for _, file := range slices.Sorted(maps.Keys(missing)) {
		fmt.Fprintf(w, "  ln -s \"$(command -v runc)\" %s\n", file)
	}
}
