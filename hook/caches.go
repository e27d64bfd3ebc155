package hook

import (
	"fmt"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/gpuhook/gpuhook/hook/internal/cachestore"
	"github.com/gpuhook/gpuhook/spec"
)

// SharedCache is a compile cache that outlives its containers.
type SharedCache = cachestore.Cache

// CacheStore returns the folder of shared caches. A rootless user has one of their own.
func (h *Host) CacheStore() (cachestore.Store, error) {
	folder := h.Settings.Cache.Folder
	// The folder in the host's settings is root's.
	if folder != "" && (!h.rootless || h.Settings.File != systemSettings) {
		return cachestore.Store{Path: filepath.Clean(folder)}, nil
	}
	if !h.rootless {
		return cachestore.Store{Path: "/var/cache/gpuhook"}, nil
	}
	// Not XDG_CACHE_HOME: people mount that into containers, which could then rearrange the store.
	dir, err := h.userDataDir()
	return cachestore.Store{Path: filepath.Join(dir, "gpuhook/caches")}, err
}

func (h *Host) userDataDir() (string, error) {
	if h.options.Stage != spec.CreateContainer {
		if dir := absoluteEnv("XDG_DATA_HOME"); dir != "" {
			return dir, nil
		}
	}
	// HOME is not asked, since the commands have it and hooks do not.
	uid, _ := outerUID()
	account, err := user.LookupId(strconv.Itoa(uid))
	if err != nil || !filepath.IsAbs(account.HomeDir) {
		return "", fmt.Errorf("find the cache store: user %d has no home in /etc/passwd; set [cache] folder in that user's settings, "+
			"or if the runtime is root, register the hook as createRuntime", uid)
	}
	return filepath.Join(account.HomeDir, ".local/share"), nil
}
