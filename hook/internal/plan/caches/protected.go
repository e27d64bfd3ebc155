package caches

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
	"github.com/gpuhook/gpuhook/hook/internal/plan/loader"
)

// protectedDir is a directory that no variable may open to the process. A
// read-only root or an image's owners keep it from adding programs there, and
// whoever may only set a variable must not undo that.
type protectedDir struct {
	dir, what string
	// tree is set if all that lies below it is protected too.
	tree bool
}

const (
	systemTrees = "/bin /boot /etc /lib /lib32 /lib64 /libx32 /sbin /run/systemd /var/spool /var/cache/apt /var/lib/apt /var/lib/dpkg /var/lib/rpm " +
		"/usr/bin /usr/games /usr/include /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/libx32 /usr/sbin /usr/share " +
		"/usr/local/bin /usr/local/cuda /usr/local/etc /usr/local/games /usr/local/include /usr/local/lib /usr/local/lib64 " +
		"/usr/local/libexec /usr/local/nvidia /usr/local/sbin /usr/local/share"
	// Applications have directories of their own in these.
	systemParents = "/home /media /mnt /opt /root /srv /usr/src /usr/local/src /var/backups /var/cache /var/local /var/log /var/mail /var/opt"
)

// protected says why a directory, whose links are resolved, must not be opened
// to the process, or returns "".
func (p *Planner) protected(dir string) string {
	if p.protectedDirs == nil {
		p.listProtected()
	}
	for _, d := range p.protectedDirs {
		switch {
		case dir == d.dir:
			return "is " + d.what
		case dir == "/" || model.Within(d.dir, dir):
			return fmt.Sprintf("holds %.100q, %s", d.dir, d.what)
		case d.tree && model.Within(dir, d.dir):
			return fmt.Sprintf("lies in %.100q, %s", d.dir, d.what)
		}
	}
	return ""
}

func (p *Planner) listProtected() {
	add := func(what string, tree bool, dirs []string) {
		for _, dir := range dirs[:min(len(dirs), layout.MaxSearchDirs)] {
			// What the loader puts in place of $LIB and its like is not known here.
			if before, _, variable := strings.Cut(dir, "$"); variable {
				dir = path.Dir(before)
			}
			dir = p.tree.Absolute(dir)
			// An empty entry of a search path is the working directory, where applications do keep caches.
			p.protectedDirs = append(p.protectedDirs, protectedDir{p.resolve(dir), what, tree && dir != p.tree.Absolute(".")})
		}
	}
	const system, searched = "a system directory", "a directory that the loader searches"
	add("a directory on PATH", false, p.tree.SearchPath("PATH"))
	for dir := range strings.FieldsSeq(systemTrees) {
		p.protectedDirs = append(p.protectedDirs, protectedDir{p.resolve(dir), system, true})
	}
	add(system, false, strings.Fields(systemParents))
	// The loader also searches below its directories, in glibc-hwcaps and the like.
	add(searched, true, p.tree.SearchPath("LD_LIBRARY_PATH"))
	add(searched, true, loader.ConfiguredDirs(p.tree))
	preload, _ := p.tree.Image.ReadFile("/etc/ld.so.preload", layout.MaxTextFile)
	files := strings.FieldsFunc(p.tree.Getenv("LD_PRELOAD")+":"+p.tree.Getenv("LD_AUDIT")+":"+string(preload), func(c rune) bool {
		return strings.ContainsRune(": \t\n", c)
	})
	add("a library that the loader preloads", false, slices.DeleteFunc(files, func(file string) bool { return !strings.Contains(file, "/") }))
}
