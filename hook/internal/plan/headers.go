package plan

import (
	"path"
	"slices"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
)

const headerDir = "/usr/local/include/nvtx3"

// planHeaders makes #include <nvtx3/nvToolsExt.h> compile with no flag.
func planHeaders(facts *model.Facts, notes *model.Notes, tree *layout.Layout) {
	// A directory that only one of the two languages searches is not enough.
	searched := append([]string{"/usr/local/include", "/usr/include"}, tree.SearchPath("CPATH")...)
	cxx := tree.SearchPath("CPLUS_INCLUDE_PATH")
	for _, dir := range tree.SearchPath("C_INCLUDE_PATH") {
		if slices.Contains(cxx, dir) {
			searched = append(searched, dir)
		}
	}
	if dir := FirstWithHeader(tree, searched); dir != "" {
		notes.Skip("nvtx", "the compiler finds the image's own NVTX headers, in %s", dir)
		return
	}

	// The image's own copy matches its CUDA libraries, so it beats the host's.
	if dir := FirstWithHeader(tree, CUDAIncludes(tree)); dir != "" {
		if copyHeaders(tree, model.CopyFromImage, dir+"/nvtx3", ownHeaders) {
			return
		}
		if err := linkHeaders(tree, dir+"/nvtx3"); err != nil {
			notes.Warn("nvtx", "no NVTX headers on the compiler's path: %v; compile with -I%s", err, dir)
		}
		return
	}

	switch {
	case facts.HeaderError != nil:
		notes.Warn("nvtx", "no NVTX headers: %v", facts.HeaderError)
	case copyHeaders(tree, model.CopyFromHost, facts.HeaderDir, facts.HeaderReason):
	case !tree.MakeRoomToMount(headerDir):
		notes.Warn("nvtx", "no NVTX headers: %s holds other files, or is in a volume or on a read-only mount", headerDir)
	default:
		tree.Mkdir(headerDir, *tree.AsRoot(0o755))
		tree.Add(model.Operation{
			Action: model.Bind, Path: headerDir, Source: facts.HeaderDir, Access: model.ReadExecute,
			Role: model.RoleHeaders, Reason: facts.HeaderReason, OnFailure: model.OnFailure{Warning: "nvtx"},
		})
	}
}

const ownHeaders = "the image's own NVTX headers"

// copyHeaders plans to copy the headers if the root is writable. A script may
// then change their owner or write its own over them, and a mount or a link would
// make that fail, or send the write somewhere else than the layer.
func copyHeaders(tree *layout.Layout, action model.Action, source, reason string) bool {
	if tree.ReadOnlyRoot() || !tree.HasRoom(headerDir) {
		return false
	}
	directory, file := tree.Inherited(headerDir)
	tree.Mkdir(headerDir, directory)
	tree.Add(model.Operation{
		Action: action, Path: headerDir, Source: source, Target: path.Base(model.MainHeader), Owner: &file, DirMode: directory.Mode,
		Role: model.RoleHeaders, Reason: reason, OnFailure: model.OnFailure{Warning: "nvtx"},
	})
	return true
}

func linkHeaders(tree *layout.Layout, dir string) error {
	if !tree.Vacant(headerDir) || !tree.Exists(headerDir) {
		return tree.OfferLink(headerDir, dir, ownHeaders)
	}
	// An earlier start's mount point cannot be replaced by a link.
	names, _ := tree.Image.List(dir, 64)
	for _, name := range names {
		if err := tree.OfferLink(headerDir+"/"+name, dir+"/"+name, ownHeaders); err != nil {
			return err
		}
	}
	return nil
}

// CUDAIncludes returns where the image's CUDA toolkit may have its headers.
func CUDAIncludes(tree *layout.Layout) []string {
	dirs := []string{"/usr/local/cuda/include"}
	for _, key := range []string{"CUDA_PATH", "CUDA_HOME"} {
		if home := tree.Getenv(key); path.IsAbs(home) {
			dirs = slices.Insert(dirs, 0, path.Join(home, "include"))
		}
	}
	return dirs
}

// FirstWithHeader returns the first of some include directories that has the NVTX headers, or "".
func FirstWithHeader(tree *layout.Layout, dirs []string) string {
	for _, dir := range dirs {
		if info := tree.Stat(path.Join(dir, model.MainHeader)); info.IsRegular() && info.Size > 0 {
			return dir
		}
	}
	return ""
}
