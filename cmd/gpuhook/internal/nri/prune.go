package nri

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/gpuhook/gpuhook/hook"
)

// keepPruned does the work of the packages' timer, which a node that has only the
// DaemonSet lacks. It waits first: after a boot, no cache is in use yet.
func (p *plugin) keepPruned(ctx context.Context, every time.Duration) {
	trouble := changes{log: p.log}
	for pause(ctx, every); ctx.Err() == nil; pause(ctx, every) {
		trouble.report(p.prune())
	}
}

func (p *plugin) prune() error {
	host := hook.Load(p.options)
	store, err := host.CacheStore()
	if err = cmp.Or(host.SettingsError, err); err == nil {
		var removed []hook.SharedCache
		removed, _, err = store.Prune(host.Settings.Cache.MaxSize.Bytes, time.Time{}, false)
		for _, c := range removed {
			p.log.Infof("removed the shared cache %s, to fit [cache] max-size", c.ID())
		}
	}
	if err != nil {
		return fmt.Errorf("prune the shared caches: %w", err)
	}
	return nil
}
