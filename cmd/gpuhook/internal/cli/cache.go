package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/page"
	"github.com/gpuhook/gpuhook/hook"
)

func cacheCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "List and remove shared compile caches",
		Long: `Containers with GPUHOOK_CACHE=shared:NAME keep their compile caches in a folder
of the host. As root these commands work on the host's store, and as another
user on that user's own. A cache that a container uses is never removed.`,
		Example: `  sudo gpuhook cache list
  sudo gpuhook cache prune --older-than 30d`,
	}
	cmd.AddCommand(cacheListCommand(), cachePruneCommand(), cacheRemoveCommand())
	return cmd
}

func cacheListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Show each cache's size and last use, and whether it is in use",
		Example: `  sudo gpuhook cache list
  sudo gpuhook cache list --json | jq -r '.caches[] | select(.inUse) | .id'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			host := hook.Load(hook.Options{})
			store, err := host.CacheStore()
			if err := cmp.Or(host.SettingsError, err); err != nil {
				return err
			}
			caches, err := store.List()
			switch {
			case err != nil:
				return err
			case asJSON:
				return writeCachesJSON(cmd.OutOrStdout(), store.Path, caches)
			}
			return writeCaches(cmd.OutOrStdout(), store.Path, caches)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func writeCachesJSON(w io.Writer, store string, caches []hook.SharedCache) error {
	type entry struct {
		ID string `json:"id"`
		hook.SharedCache
	}
	entries := []entry{}
	for _, c := range caches {
		entries = append(entries, entry{c.ID(), c})
	}
	return page.JSON(w, struct {
		Version int     `json:"version"`
		Store   string  `json:"store"`
		Caches  []entry `json:"caches"`
	}{1, store, entries})
}

func writeCaches(w io.Writer, store string, caches []hook.SharedCache) error {
	if len(caches) == 0 {
		_, err := fmt.Fprintf(w, "No shared cache is in %s.\n", store)
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tNAMESPACE\tUID\tSIZE\tLAST USE\tIN USE\tID")
	for _, c := range caches {
		size, inUse := cacheSize(c), "no"
		if c.Partial {
			size = ">" + size
		}
		if c.InUse {
			inUse = "yes"
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\t%s\t%s\n",
			c.Name, cmp.Or(c.Namespace, "-"), c.UID, size, c.LastUse.Local().Format("2006-01-02 15:04"), inUse, c.ID())
	}
	fmt.Fprintf(table, "\n%s in %s\n", cacheSize(caches...), store)
	return table.Flush()
}

func cacheBytes(caches ...hook.SharedCache) (total int64) {
	for _, c := range caches {
		total += c.Bytes
	}
	return total
}

func cacheSize(caches ...hook.SharedCache) string {
	return units.BytesSize(float64(cacheBytes(caches...)))
}

func cachePruneCommand() *cobra.Command {
	var maxSize, olderThan string
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove the caches that were used longest ago",
		Long: `Remove whole caches, the one that was used longest ago first, and none that is
in use. With neither --max-size nor --older-than, the limit is [cache] max-size
in the settings.`,
		Example: `  sudo gpuhook cache prune
  sudo gpuhook cache prune --max-size 5GiB --older-than 30d --dry-run`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			host := hook.Load(hook.Options{})
			limit, cutoff := host.Settings.Cache.MaxSize, time.Time{}
			if cmd.Flags().Changed("older-than") {
				age, ok := parseAge(olderThan)
				if !ok {
					return usageErrorf(`--older-than: %q is not a length of time such as "12h" or "30d"`, olderThan)
				}
				limit.Bytes, cutoff = math.MaxInt64, time.Now().Add(-age)
			}
			if cmd.Flags().Changed("max-size") {
				if err := limit.UnmarshalText([]byte(maxSize)); err != nil {
					return usageErrorf("--max-size: %w", err)
				}
			}
			store, err := host.CacheStore()
			if err := cmp.Or(host.SettingsError, err); err != nil {
				return err
			}
			removed, kept, err := store.Prune(limit.Bytes, cutoff, dryRun)
			out, verb := cmd.OutOrStdout(), "Removed"
			if dryRun {
				verb = "Would remove"
			}
			for _, c := range removed {
				fmt.Fprintf(out, "%s %s (%s)\n", verb, c.ID(), cacheSize(c))
			}
			if err != nil {
				return err
			}
			fmt.Fprintf(out, "That leaves %s in %s.\n", cacheSize(kept...), store.Path)
			if cacheBytes(kept...) > limit.Bytes {
				fmt.Fprintf(out, "It is over the limit of %s, but all of it is in use.\n", units.BytesSize(float64(limit.Bytes)))
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&maxSize, "max-size", "", "remove caches until the rest fit in `SIZE`, such as 5GiB")
	flags.StringVar(&olderThan, "older-than", "", "remove caches that were not used for `TIME`, such as 12h or 30d")
	flags.BoolVar(&dryRun, "dry-run", false, "print what would be removed, and change nothing")
	return cmd
}

// parseAge is time.ParseDuration, and also takes whole days.
func parseAge(text string) (time.Duration, bool) {
	if number, ok := strings.CutSuffix(text, "d"); ok {
		days, err := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err == nil
	}
	age, err := time.ParseDuration(text)
	return age, err == nil && age >= 0
}

func cacheRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME|ID...",
		Short: "Remove caches that are not in use",
		Long: `Remove caches that are not in use. Where several users or namespaces have a
cache of one name, give the ID that "gpuhook cache list" shows.`,
		Example: `  sudo gpuhook cache remove llama
  sudo gpuhook cache remove 1000.research.llama.amd64`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			host := hook.Load(hook.Options{})
			store, err := host.CacheStore()
			if err := cmp.Or(host.SettingsError, err); err != nil {
				return err
			}
			var failures []error
			for _, name := range names {
				id, err := store.Remove(name)
				if id != "" {
					fmt.Fprintln(cmd.OutOrStdout(), "Removed", id)
				}
				failures = append(failures, err)
			}
			return errors.Join(failures...)
		},
	}
}
