// Package caches decides which cache directories a container gets, whose they
// are, and which of them are shared with other containers. It reads the image and
// plans its changes through a layout.Layout, and touches nothing else.
// docs/caches.md describes the rules for users.
package caches

import (
	"cmp"
	"slices"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
	"github.com/gpuhook/gpuhook/spec"
)

// Planner plans the caches of one container.
type Planner struct {
	tree    *layout.Layout
	notes   *model.Notes
	request spec.Request
	facts   *model.Facts
	user    account

	// dirs holds the directories that are decided so far.
	dirs   []directory
	shared sharedCache
	// warned lists the directories whose warning stands for all that lies in them.
	warned []string
	// tempDir is the temporary directory that the plan provides, if it does.
	tempDir string
	// protectedDirs is filled when it is first needed.
	protectedDirs []protectedDir
}

// New looks up the container's user.
func New(tree *layout.Layout, notes *model.Notes, request spec.Request, facts *model.Facts) *Planner {
	return &Planner{tree: tree, notes: notes, request: request, facts: facts, user: findAccount(tree)}
}

// remedy is what makes a directory usable.
type remedy int

const (
	// noRemedy is for a directory that can be had only as a part of a shared cache.
	noRemedy remedy = iota
	usable
	create
	chown
	mountTmpfs
)

// directory is the decision about one cache directory.
type directory struct {
	path, reason string
	remedy       remedy
	// likeParent makes it like the directory above, and is set for root. Many entry points start
	// as root and go on as another user, whom a directory of root's would lock out of its own home.
	likeParent bool
	// owner is for a tmpfs, a directory that is handed over, and a temporary directory.
	owner model.Ownership
	// found is the directory that is handed over, as the planner saw it.
	found model.FileID
	// opens is the highest directory that the process can write only once the plan is applied.
	// The directories above it are made for the container's root.
	opens string
}

// Plan adds the caches' operations to the layout, and returns the directories that need none.
func (p *Planner) Plan() (ready []model.Cache) {
	if p.request.SharedCache != "" {
		p.shared.key, p.shared.allowed = p.chooseSharedCache()
	}
	p.decideTempDir()
	if p.shared.allowed {
		p.decideWithShared(p.wantedDirs())
	} else {
		for _, w := range p.merge(p.wantedDirs()) {
			p.decide(w, p.notes)
		}
	}
	// A directory is made before those in it.
	slices.SortStableFunc(p.dirs, func(a, b directory) int { return cmp.Compare(a.path, b.path) })
	return p.addOperations()
}

func (p *Planner) decided(dir string) *directory {
	if i := slices.IndexFunc(p.dirs, func(d directory) bool { return d.path == dir }); i >= 0 {
		return &p.dirs[i]
	}
	return nil
}
