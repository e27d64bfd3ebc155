package engines

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines/internal/document"
	"github.com/gpuhook/gpuhook/internal/hostfile"
)

// plan is the files that one run has read, with its edits to them.
type plan struct {
	host    Host
	records []*record
	drafts  []*draft
	report  Report
	undoing bool
	skipped error // what could not be planned, where the rest goes ahead
}

func (p *plan) warnf(format string, args ...any) {
	p.report.Warnings = append(p.report.Warnings, fmt.Sprintf(format, args...))
}

func (p *plan) advise(line string) {
	if !slices.Contains(p.report.Advice, line) {
		p.report.Advice = append(p.report.Advice, line)
	}
}

// open reads a file, once. A missing file is an empty draft.
func (p *plan) open(path string, format document.Format) (*draft, error) {
	resolved, err := resolve(path)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	if i := slices.IndexFunc(p.drafts, func(d *draft) bool { return d.path == resolved }); i >= 0 {
		return p.drafts[i], nil
	}
	d := &draft{path: resolved, format: format}
	if d.before, err = readFile(resolved); err != nil {
		return nil, err
	}
	if d.Document, err = document.Parse(format, d.before); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if i := slices.IndexFunc(p.records, func(r *record) bool { return r.File == resolved }); i >= 0 {
		d.record = p.records[i]
	}
	p.drafts = append(p.drafts, d)
	return d, nil
}

// run plans with edit and writes the result. It plans first without the lock,
// so that a dry run, a refusal and a run with nothing to do need no right to write.
func (h Host) run(dryRun bool, edit func(*plan) error) (Report, error) {
	p, err := h.plan(edit)
	if err != nil {
		return Report{}, err
	}
	if dryRun || len(p.touched()) == 0 {
		return p.report, p.skipped
	}
	unlock, err := h.lock()
	if err != nil {
		return Report{}, err
	}
	defer unlock()
	if p, err = h.plan(edit); err != nil {
		return Report{}, err
	}
	if err := p.commit(); err != nil {
		if errors.Is(err, fs.ErrPermission) && h.UserConfig != "" {
			err = fmt.Errorf("%w; run this as root", err)
		}
		return Report{}, err
	}
	return p.report, p.skipped
}

func (h Host) plan(edit func(*plan) error) (*plan, error) {
	p := &plan{host: h}
	if err := p.loadRecords(); err != nil {
		return nil, err
	}
	if err := edit(p); err != nil {
		return nil, err
	}
	for _, d := range p.drafts {
		if d.err != nil {
			return nil, d.err
		}
		if d.changed() {
			file := FileChange{Path: d.path, Before: d.before, After: d.after()}
			if d.saved {
				file.Backup = h.savedPath(d.path)
			} else if !p.undoing && d.record.Original != noFile {
				file.Backup = h.backupPath(d.path)
			}
			p.report.Files = append(p.report.Files, file)
		}
	}
	return p, nil
}

func (p *plan) touched() []*draft {
	return slices.DeleteFunc(slices.Clone(p.drafts), func(d *draft) bool { return !d.recorded && !d.changed() })
}

// commit writes the plan. A record is written before the changes that it
// lists and outlives them, so a run killed at any point can be repeated or undone.
func (p *plan) commit() error {
	drafts := p.touched()
	for _, d := range drafts {
		if r := d.record; r != nil && slices.Contains(r.Pristine, digest(d.before)) {
			r.Pristine = []string{digest(d.before), digest(d.after())}
		} else if r != nil {
			r.Pristine = nil
		}
		if d.saved {
			if err := writePrivate(p.host.savedPath(d.path), d.before); err != nil {
				return err
			}
		}
		if !p.undoing {
			d.record.Dirs = p.ourDirs(d.path)
			if err := p.host.saveRecord(d); err != nil {
				return err
			}
		}
	}
	if err := writeDrafts(drafts); err != nil || !p.undoing {
		return err
	}
	return p.retire(drafts)
}

// ourDirs lists the directories above path that we made, or are about to make.
func (p *plan) ourDirs(path string) []string {
	var dirs []string
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		_, err := os.Lstat(dir)
		if !errors.Is(err, fs.ErrNotExist) && !slices.ContainsFunc(p.records, func(r *record) bool { return slices.Contains(r.Dirs, dir) }) {
			break
		}
		dirs = append(dirs, dir)
	}
	return dirs
}

// writeDrafts stages every file before it replaces any, so that a full disk changes none.
func writeDrafts(drafts []*draft) (err error) {
	defer func() {
		for _, d := range drafts {
			err = cmp.Or(err, remove(stagingPath(d.path)))
		}
	}()
	changed := slices.DeleteFunc(slices.Clone(drafts), func(d *draft) bool { return !d.changed() })
	for _, d := range changed {
		if d.after() == nil {
			continue
		}
		if err := hostfile.MakeDirs(filepath.Dir(d.path)); err != nil {
			return err
		}
		if err := stage(d.path, d.after(), 0o644); err != nil {
			return err
		}
	}
	for _, d := range changed { // editors do not take our lock
		if now, err := readFile(d.path); err != nil || digest(now) != digest(d.before) {
			return cmp.Or(err, fmt.Errorf("write %s: another program has just changed it; run this again", d.path))
		}
	}
	for _, d := range changed {
		write := publish
		if d.after() == nil {
			write = remove
		}
		if err := write(d.path); err != nil {
			return err
		}
	}
	return nil
}

// retire updates the records after an undo, and removes the directories and
// records of files that hold nothing of ours any more.
func (p *plan) retire(drafts []*draft) error {
	for _, d := range drafts {
		switch {
		case d.record == nil:
		case d.record.owned():
			if err := p.host.saveRecord(d); err != nil {
				return err
			}
		default:
			for _, dir := range d.record.Dirs {
				_ = unix.Rmdir(dir) // it stays if anything else is in it
			}
			if err := p.host.dropRecord(d.path); err != nil {
				return err
			}
		}
	}
	return nil
}
