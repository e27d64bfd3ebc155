package driver

import (
	"fmt"
	"path"
	"slices"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

const (
	dxgNode       = "/dev/dxg"
	wslLibraries  = "/usr/lib/wsl/lib"
	dxcoreLibrary = wslLibraries + "/libdxcore.so"
)

// findWSL gathers the Windows driver's Linux side. Windows keeps one store for
// each driver ever installed, and only dxcore knows which is running. The
// libraries in /usr/lib/wsl/lib are loaders that ask it, so the container gets
// those and every store, and nothing has to be guessed.
func (s *search) findWSL() error {
	s.d.Platform, s.d.Version = model.WSL, ""
	stores := s.wslStores()
	if len(stores) == 0 {
		return fmt.Errorf("%w: no store in /usr/lib/wsl/drivers has libcuda.so.1.1; install NVIDIA's driver in Windows", ErrAbsent)
	}
	s.scan(slices.Concat(s.d.host.LibraryDirs, []string{wslLibraries}, stores))
	if err := s.findNVML(); err != nil {
		return err
	}
	s.addLibrary(s.lookup(dxcoreLibrary), everyCapability(), "reaches the GPU through Windows")
	s.addLibrary(s.lookup(wslLibraries+"/libd3d12*.so"), []string{graphics}, "reaches the GPU through Windows")
	for i, f := range s.d.Files {
		s.d.Files[i].Path = path.Join(wslLibraries, f.Name)
	}
	s.addCatalogue()
	for _, store := range stores {
		s.addPaths(store, everyCapability(), "Windows driver store")
	}
	return nil
}

// wslStores returns NVIDIA's stores, newest first.
func (s *search) wslStores() []string {
	var stores []string
	written := map[string]int64{}
	for _, name := range s.glob("/usr/lib/wsl/drivers/nv*/libcuda.so.1.1") {
		if _, info := s.host(name); info != nil {
			stores = append(stores, path.Dir(name))
			written[path.Dir(name)] = info.ModTime().Unix()
		}
	}
	slices.SortStableFunc(stores, func(a, b string) int { return int(written[b] - written[a]) })
	return stores
}
