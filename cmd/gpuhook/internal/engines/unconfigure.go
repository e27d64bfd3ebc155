package engines

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines/internal/document"
)

// Removal asks for earlier requests to be undone.
type Removal struct {
	Engine Engine // empty: every engine, and every file on record
	Config string // as in the Request
	Name   string // empty: every name that we were registered under
	DryRun bool

	recordedOnly bool // keep entries that no record covers
}

// Unconfigure takes back what Configure did. Record or not, it removes our
// entry if that runs gpuhook-runtime; for all engines, as when the package
// goes, any entry that does. If the files of one engine cannot be read, it
// still does the others, and returns both a report and an error.
func (h Host) Unconfigure(removal Removal) (Report, error) {
	return h.run(removal.DryRun, func(p *plan) error {
		undo := func(s site) error { return p.unconfigure(s, removal) }
		if removal.Engine == "" {
			p.undoEverywhere(runtimeProgram, undo)
			return nil
		}
		s, err := h.site(removal.Engine, removal.Config)
		if err != nil {
			return err
		}
		if p.undoAt(s, undo); p.skipped == nil && len(p.report.Advice) == 0 {
			p.advise(fmt.Sprintf("Nothing to undo in %s.", s.config))
			for _, other := range p.recordedSites() {
				if config, _ := resolve(s.config); other.engine == s.engine && other.config != config {
					p.advise(fmt.Sprintf("To undo another file: gpuhook unconfigure %s --config %s", other.engine, other.config))
				}
			}
		}
		return nil
	})
}

// undoAt runs undo for a site, and advises a restart if that changed a file. An error stops no other site.
func (p *plan) undoAt(s site, undo func(site) error) {
	before := map[*draft]string{}
	for _, d := range p.drafts {
		before[d] = digest(d.after())
	}
	p.undoing = true
	p.skipped = errors.Join(p.skipped, undo(s))
	if slices.ContainsFunc(p.drafts, func(d *draft) bool { return d.changed() && before[d] != digest(d.after()) }) {
		p.advise(p.host.restartAdvice(s.engine))
	}
}

// undoEverywhere is undoAt for each engine's usual site and each site on record, if it concerns program.
func (p *plan) undoEverywhere(program string, undo func(site) error) {
	var sites []site
	for _, engine := range All() {
		sites = append(sites, site{engine, p.host.ConfigFile(engine)})
	}
	for _, s := range p.recordedSites() {
		if usual, _ := resolve(p.host.ConfigFile(s.engine)); s.config != usual {
			sites = append(sites, s)
		}
	}
	for _, s := range sites {
		if p.concerns(s, program) {
			p.undoAt(s, undo)
		}
	}
}

func (p *plan) recordedSites() []site {
	var sites []site
	for _, r := range p.records {
		for _, c := range r.Changes {
			if s := (site{c.Engine, c.Config}); c.Supports == nil && !slices.Contains(sites, s) {
				sites = append(sites, s)
			}
		}
	}
	return sites
}

// concerns reports whether an undo must process a site. A broken file that we
// never touched, and that does not name program, must not fail the removal of a package.
func (p *plan) concerns(s site, program string) bool {
	config, _ := resolve(s.config)
	if slices.Contains(p.recordedSites(), site{s.engine, config}) {
		return true
	}
	if content, _ := readFile(s.config); bytes.Contains(content, []byte(program)) {
		return true
	}
	_, err := p.layers(s)
	return err == nil && (s.engine != CRIO || p.host.UserConfig == "")
}

// unconfigure edits nothing unless it could read all of the site's files.
func (p *plan) unconfigure(s site, removal Removal) error {
	name := removal.Name
	files, err := p.layers(s)
	if err != nil {
		return err
	}
	main, err := p.open(s.config, files[0].format)
	if err != nil {
		return err
	}
	leaving := func(o owner) bool {
		return o.Engine == s.engine && o.Config == main.path && cmp.Or(name, o.Name) == o.Name
	}
	var recorded []*draft
	for _, r := range p.records {
		if slices.ContainsFunc(r.Changes, func(c change) bool { return leaving(c.owner) }) {
			d, err := p.open(r.File, r.Format)
			if err != nil {
				return err
			}
			if d.record == nil { // a link has taken the file's place
				d.record = r
			}
			recorded = append(recorded, d)
		}
	}

	known := files.entries()
	oldDefault, _ := files.defaultRuntime()
	for _, d := range recorded {
		d.undo(leaving)
		p.restoreBackup(d)
	}
	unrecorded := name
	if removal.Engine != "" { // the programs are staying, so the user's own entries for them can too
		unrecorded = cmp.Or(name, usualName)
	}
	for _, l := range files {
		if !removal.recordedOnly && (s.engine == Containerd || l.draft == main) {
			l.eraseOurEntries(unrecorded)
		}
	}
	files.eraseDanglingDefault(s.engine, known, oldDefault)
	if (s.engine == Podman || s.engine == CRIO) && cmp.Or(name, usualName) == usualName {
		p.eraseHook(s, main)
	}
	for _, d := range recorded {
		d.discarded = d.discarded || d.record.Original == noFile && d.Blank()
	}
	if entry := files.entries()[name]; entry != nil && !removal.recordedOnly {
		p.warnf("%s keeps its runtime %s (%s), which gpuhook did not add", s.engine, name, files[0].programOf(entry))
	}
	return nil
}

// restoreBackup brings back the very bytes of a file that only we have changed.
func (p *plan) restoreBackup(d *draft) {
	if d.record.owned() || !slices.Contains(d.record.Pristine, digest(d.before)) {
		return
	}
	var backup []byte
	if d.record.Original != noFile {
		backup, _ = readFile(p.host.backupPath(d.record.File)) // without it, the edits already made will do
	}
	if original, err := document.Parse(d.format, backup); err == nil && digest(backup) == d.record.Original {
		d.Document = original
	}
}

// eraseOurEntries removes the runtimes that run our program, or only the named one, whoever added them.
func (l layer) eraseOurEntries(name string) {
	entries := l.entries()
	for _, entryName := range slices.Sorted(maps.Keys(entries)) {
		if filepath.Base(l.programOf(entries[entryName])) == runtimeProgram && cmp.Or(name, entryName) == entryName {
			l.erase(l.runtimes.Child(entryName))
		}
	}
}

// eraseDanglingDefault removes a default that would stop the engine from
// starting: a runtime that we have just removed, or an earlier default that
// we have just brought back although the user has removed its entry since.
func (ls layers) eraseDanglingDefault(engine Engine, known table, oldDefault string) {
	for _, l := range ls.inForce() {
		name := l.text(l.defaultKey)
		if name == "" || name == "runc" || ls.entries()[name] != nil {
			continue
		}
		newDefault, _ := ls.defaultRuntime()
		builtIn := engine == Podman || engine == CRIO || strings.Contains(name, ".") // those have more than runc
		if known[name] != nil || name == newDefault && name != oldDefault && !builtIn {
			l.erase(l.defaultKey)
			l.check(l.Tidy(l.defaultKey.Parent()))
		}
	}
}

// eraseHook removes a hook file and a drop-in of ours that no record covers.
func (p *plan) eraseHook(s site, main *draft) {
	target := dropInLayer(s.engine, main)
	if main.record == nil && filepath.Base(s.config) == dropInName && main.changed() && len(target.entries()) == 0 {
		target.erase(target.hooksKey())
		main.discarded = main.Blank()
	}
	hook, err := p.open(s.hookFile(), document.JSON)
	if err != nil || hook.record != nil || !hookRunsUs(hook) {
		return
	}
	// Podman and CRI-O share the file.
	other := site{Podman, p.host.ConfigFile(Podman)}
	if s.engine == Podman {
		other = site{CRIO, p.host.ConfigFile(CRIO)}
	}
	if other.hookFile() == s.hookFile() {
		if d, err := p.open(other.config, document.TOML); err == nil && len(dropInLayer(other.engine, d).entries()) > 0 {
			return
		}
	}
	hook.discarded = true
}

func hookRunsUs(hook *draft) bool {
	return filepath.Base(hook.text(key{"hook", "path"})) == hookProgram && hook.Get(key{"when", "always"}) == true
}
