package driver

import (
	"path"
	"runtime"
	"slices"

	"github.com/gpuhook/gpuhook/hook/internal/ldcache"
	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// systemLibraryDirs lists where distributions put the driver, native and 32-bit
// alike; the ELF header tells them apart. Searching these makes a missing or
// stale loader cache harmless.
func systemLibraryDirs() []string {
	native := model.ArchitectureNamed(runtime.GOARCH)
	var dirs []string
	for _, prefix := range []string{"/usr", "/"} {
		dirs = append(dirs, path.Join(prefix, "lib", native.Triplet), path.Join(prefix, "lib", native.For(true).Triplet))
		dirs = append(dirs, path.Join(prefix, "lib64"), path.Join(prefix, "lib"), path.Join(prefix, "lib32"))
	}
	return dirs
}

// libraryDirs returns the directories to search, in order of preference.
func (s *search) libraryDirs() []string {
	dirs := slices.Clone(s.d.host.LibraryDirs)
	for _, dir := range systemLibraryDirs() {
		dirs = append(dirs, dir)
		// With the directory watched, the names that it lacks cost no fingerprint.
		s.list(dir)
		// Debian has one directory under nvidia for each packaged branch.
		dirs = slices.Concat(dirs, []string{dir + "/vdpau", dir + "/nvidia"}, s.glob(dir+"/nvidia/*"))
	}
	dirs = append(dirs,
		"/run/opengl-driver/lib", "/run/opengl-driver/lib/vdpau", "/run/opengl-driver-32/lib", // NixOS
		"/usr/local/lib", "/usr/local/glibc/usr/lib", // Talos
	)
	if s.root != s.system.root {
		dirs = append(dirs, "/")
	}

	entries, _ := ldcache.Parse(s.read("/etc/ld.so.cache")) // A damaged cache is as good as none.
	for _, entry := range entries {
		if driverName(entry.Name) {
			dirs = append(dirs, path.Dir(entry.Path))
		}
	}
	return append(dirs, ldcache.ConfiguredDirs(s.glob, s.read, "/etc/ld.so.conf")...)
}
