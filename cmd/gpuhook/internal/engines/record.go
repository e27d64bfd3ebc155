package engines

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines/internal/document"
)

const recordVersion = 1

// record is what we did to one file. It is a stored format, described in docs/architecture.md.
type record struct {
	Version  int             `json:"version"`
	File     string          `json:"file"`
	Format   document.Format `json:"format"`
	Original string          `json:"original"`           // digest of the backup, or noFile
	Pristine []string        `json:"pristine,omitempty"` // digests of contents that only we have changed
	Dirs     []string        `json:"folders,omitempty"`  // that we created
	Tables   []key           `json:"tables,omitempty"`   // that we created or gave a header
	Changes  []change        `json:"changes"`            // oldest first
}

// owner is the request that a change was made for.
type owner struct {
	Engine Engine `json:"engine,omitempty"`
	Config string `json:"config,omitempty"`
	Name   string `json:"name,omitempty"`
}

// change is one key that we set. Values are spelt as in the file.
type change struct {
	owner
	Key      key    `json:"key"`
	Value    string `json:"value"`
	Previous string `json:"previous,omitempty"`
	// Entry is a table that we added around Key, and that goes with it.
	Entry key `json:"entry,omitempty"`
	// Supports is set on a change with no owner, which stays for as long as that table holds anything else.
	Supports key `json:"supports,omitempty"`
}

func (r *record) owned() bool {
	return slices.ContainsFunc(r.Changes, func(c change) bool { return c.Supports == nil })
}

const noFile = "none"

func digest(content []byte) string {
	if content == nil {
		return noFile
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256(content))
}

// statePath names the record or the backup of a file.
func (h Host) statePath(file, extension string) string {
	sum := sha256.Sum256([]byte(file))
	return filepath.Join(h.StateDir, fmt.Sprintf("%.100s-%x%s", filepath.Base(file), sum[:6], extension))
}

func (h Host) recordPath(file string) string { return h.statePath(file, ".record") }

func (h Host) backupPath(file string) string { return h.statePath(file, ".backup") }

func (h Host) savedPath(file string) string { return h.statePath(file, ".saved") }

// loadRecords reads every record. A damaged one counts as lost, so that it
// cannot block the removal of the package.
func (p *plan) loadRecords() error {
	entries, err := os.ReadDir(p.host.StateDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read records: %w", err)
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".record") {
			continue
		}
		path := filepath.Join(p.host.StateDir, entry.Name())
		data, err := readFile(path)
		if err != nil {
			return err
		}
		var r record
		err = json.Unmarshal(data, &r)
		switch {
		case data == nil: // removed meanwhile; only a run that holds no lock sees this
		case r.Version > recordVersion:
			return fmt.Errorf("read %s: version %d is from a newer gpuhook; use that one, or delete the record", path, r.Version)
		case err != nil || !r.valid():
			p.warnf("%s is damaged, and was ignored; you can delete it", path)
		default:
			p.records = append(p.records, &r)
		}
	}
	return nil
}

func (r *record) valid() bool {
	return r.Version == recordVersion && filepath.IsAbs(r.File) &&
		!slices.ContainsFunc(r.Changes, func(c change) bool { return len(c.Key) == 0 || c.Entry != nil && len(c.Entry) == 0 }) &&
		!slices.ContainsFunc(r.Tables, func(k key) bool { return len(k) == 0 })
}

// saveRecord stores the record of d, after its backup if that is new.
func (h Host) saveRecord(d *draft) error {
	if d.before != nil && d.record.Original == digest(d.before) {
		if err := writePrivate(h.backupPath(d.path), d.before); err != nil {
			return err
		}
	}
	data, err := json.MarshalIndent(d.record, "", "  ")
	if err != nil {
		return fmt.Errorf("encode record of %s: %w", d.path, err)
	}
	return writePrivate(h.recordPath(d.path), append(data, '\n'))
}

// dropRecord removes a file's record, last, so that a killed run can be finished.
func (h Host) dropRecord(file string) error {
	backup, record := h.backupPath(file), h.recordPath(file)
	return errors.Join(remove(stagingPath(backup)), remove(backup), remove(stagingPath(record)), remove(record))
}
