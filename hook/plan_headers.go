package hook

import (
	"path"
	"slices"
)

const (
	headerDir  = "/usr/local/include/nvtx3"
	mainHeader = "nvtx3/nvToolsExt.h"
)

// planHeaders makes #include <nvtx3/nvToolsExt.h> compile with no flag.
func (p *planner) planHeaders() {
	// A folder that only one of the two languages searches is not enough.
	searched := append([]string{"/usr/local/include", "/usr/include"}, p.searchPath("CPATH")...)
	cxx := p.searchPath("CPLUS_INCLUDE_PATH")
	for _, dir := range p.searchPath("C_INCLUDE_PATH") {
		if slices.Contains(cxx, dir) {
			searched = append(searched, dir)
		}
	}
	if dir := p.firstWithHeader(searched); dir != "" {
		p.skip("nvtx", "the compiler finds the image's own NVTX headers, in %s", dir)
		return
	}

	// The image's own copy matches its CUDA libraries, so it beats the host's.
	if dir := p.firstWithHeader(p.cudaIncludes()); dir != "" {
		const reason = "the image's own NVTX headers"
		if p.planHeaderCopy(headerSource{dir: dir + "/nvtx3", inImage: true}, reason) {
			return
		}
		if p.vacant(headerDir) && p.exists(headerDir) {
			// An earlier start's mount point cannot be replaced by a link.
			p.linkHeadersOneByOne(dir + "/nvtx3")
		} else if err := p.offerLink(headerDir, dir+"/nvtx3", reason); err != nil {
			p.warn("nvtx", "no NVTX headers on the compiler's path: %v; compile with -I%s", err, dir)
		}
		return
	}

	source, reason, err := p.host.Headers()
	switch {
	case err != nil:
		p.warn("nvtx", "no NVTX headers: %v", err)
	case p.planHeaderCopy(headerSource{dir: source}, reason):
	case !p.makeMountPoint(headerDir):
		p.warn("nvtx", "no NVTX headers: %s holds other files, or is in a volume or on a read-only mount", headerDir)
	default:
		p.Files = append(p.Files, File{Kind: kindHeaders, Path: headerDir, Source: source, Reason: reason})
	}
}

// headerSource is an nvtx3 directory of the host's or the image's.
type headerSource struct {
	dir     string
	inImage bool
}

// planHeaderCopy plans to copy the headers if the root is writable. A script may
// then change their owner or write its own over them, and a mount or a link would
// make that fail, or send the write somewhere else than the layer.
func (p *planner) planHeaderCopy(source headerSource, reason string) bool {
	if p.readOnlyRoot() || !p.makeRoom(headerDir) {
		return false
	}
	file := File{Kind: kindHeaders, Path: headerDir, Reason: reason}
	if !source.inImage {
		file.Source = source.dir
	}
	p.Files, p.headerCopy = append(p.Files, file), &source
	return true
}

// cudaIncludes returns where the image's CUDA toolkit may have its headers.
func (p *planner) cudaIncludes() []string {
	dirs := []string{"/usr/local/cuda/include"}
	for _, key := range []string{"CUDA_PATH", "CUDA_HOME"} {
		if home := p.bundle.Getenv(key); path.IsAbs(home) {
			dirs = slices.Insert(dirs, 0, path.Join(home, "include"))
		}
	}
	return dirs
}

func (p *planner) linkHeadersOneByOne(dir string) {
	names, _ := p.root.List(dir, 64)
	for _, name := range names {
		if err := p.offerLink(headerDir+"/"+name, dir+"/"+name, "the image's own NVTX headers"); err != nil {
			p.warn("nvtx", "no NVTX headers on the compiler's path: %v; compile with -I%s", err, path.Dir(dir))
			return
		}
	}
}

func (p *planner) firstWithHeader(dirs []string) string {
	for _, dir := range dirs {
		if info := p.stat(path.Join(dir, mainHeader)); info.IsRegular() && info.Size > 0 {
			return dir
		}
	}
	return ""
}
