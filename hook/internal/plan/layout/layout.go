// Package layout is a container's file tree as the planner sees it: the image, with
// the operations that are planned so far on top. It answers questions about that
// tree, and collects the operations. It reads only through a model.Image.
package layout

import (
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/spec"
)

// Limits on what is read from an image.
const (
	MaxTextFile    = 64 << 10
	MaxLoaderCache = 8 << 20
	MaxPasswd      = 8 << 20
	// MaxSearchDirs is the number of entries of PATH or LD_LIBRARY_PATH that are followed.
	MaxSearchDirs = 128
)

// Layout is one container's tree.
type Layout struct {
	Bundle  *spec.Bundle
	Image   model.Image
	IDs     model.IDs
	Process model.Process
	// AddedEnv holds the variables that the process gets beyond those of the bundle.
	AddedEnv []string

	// DriverDir and ReportDir are as in model.Plan. AliasDir, if set, gets a link to each file in DriverDir.
	DriverDir, ReportDir, AliasDir string

	hostArch string
	platform *Platform
	// permitted holds the kernel's answers to Permits.
	permitted map[access]bool

	// The operations run in this order, so a start that fails at a mount has not written to the image.
	tmpfs, inDriverDir, rest []*model.Operation
	// planned has the operation that makes each link, file and directory, by the path that it was given.
	planned map[string]*model.Operation
	// plannedNames has the paths of the links and files in planned, by their last name.
	plannedNames map[string][]string
}

// New returns the layout of a container for which nothing is planned yet.
func New(b *spec.Bundle, image model.Image, ids model.IDs, hostArch string) *Layout {
	// A user that has no mapping is refused before anything is made for it.
	process, _ := ids.Process(b.Config.Process)
	return &Layout{
		Bundle: b, Image: image, IDs: ids, Process: process, hostArch: hostArch,
		permitted: map[access]bool{}, planned: map[string]*model.Operation{}, plannedNames: map[string][]string{},
	}
}

// Getenv returns a variable as the process will have it.
func (l *Layout) Getenv(key string) string {
	for _, entry := range l.AddedEnv {
		if value, ok := strings.CutPrefix(entry, key+"="); ok {
			return value
		}
	}
	return l.Bundle.Getenv(key)
}

// Absolute resolves a path against the process's working directory.
func (l *Layout) Absolute(file string) string {
	// What is too long to open stays so, and is not worth many copies.
	const pathMax = 4096
	cut := func(s string) string { return s[:min(len(s), pathMax)] }
	if path.IsAbs(file) {
		return path.Clean(cut(file))
	}
	return path.Join("/", cut(l.Bundle.Config.Process.Cwd), cut(file))
}

// SearchPath returns the directories in a variable such as PATH. An empty entry is the working directory.
func (l *Layout) SearchPath(key string) (dirs []string) {
	value := l.Getenv(key)
	if key == "LD_LIBRARY_PATH" && strings.Contains(value, ";") && !l.Platform().Musl {
		value = strings.ReplaceAll(value, ";", ":") // glibc takes both.
	}
	for dir := range strings.SplitSeq(value, ":") {
		if value == "" || len(dirs) == MaxSearchDirs {
			break
		}
		dirs = append(dirs, l.Absolute(dir))
	}
	return dirs
}

// InOurDirs recognises the links and loader cache entries of an earlier start. Other
// tools use model.UsualDir too, so that counts only while a mount of ours hides it.
func (l *Layout) InOurDirs(file string) bool {
	return slices.ContainsFunc(model.OurDirs[:], func(dir string) bool {
		return model.Within(file, dir) && (dir != model.UsualDir || dir == l.DriverDir)
	})
}

// LibraryDir is the directory in DriverDir that holds the 64-bit or the 32-bit libraries.
func (l *Layout) LibraryDir(is32 bool) string {
	if is32 {
		return l.DriverDir + "/lib32"
	}
	return l.DriverDir + "/lib64"
}
