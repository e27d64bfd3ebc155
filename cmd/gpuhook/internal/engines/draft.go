package engines

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/engines/internal/document"
)

// draft is one file, edited in memory together with its record.
type draft struct {
	document.Document
	path      string // links resolved
	format    document.Format
	before    []byte  // nil for a missing file
	record    *record // nil if we never changed the file
	recorded  bool    // the record differs from the stored one
	discarded bool    // the file is to be removed
	saved     bool    // a copy of before is to be kept, as no record leads back to it
	err       error   // the first edit that failed
}

// after returns the file's next content: nil if there is to be no file.
func (d *draft) after() []byte {
	if d.discarded || d.before == nil && d.Blank() {
		return nil
	}
	return append([]byte{}, d.Bytes()...)
}

func (d *draft) changed() bool {
	after := d.after()
	return (after == nil) != (d.before == nil) || !bytes.Equal(after, d.before)
}

// check keeps the first error, so that callers need not check after each edit.
func (d *draft) check(err error) {
	if err != nil && d.err == nil {
		d.err = fmt.Errorf("%s: %w", d.path, err)
	}
}

func (d *draft) text(k key) string {
	s, _ := d.Get(k).(string)
	return s
}

// holds reports whether the file still has the value that c gave it.
func (d *draft) holds(c change) bool {
	return d.Get(c.Key) != nil && document.Equal(d.Get(c.Key), d.Value(c.Value))
}

// set gives k a value on behalf of who.
func (d *draft) set(who owner, k key, value any) {
	d.apply(change{owner: who, Key: k}, k, value)
}

// addEntry adds a runtime's whole table. It is ours to remove for as long as
// the key that names its program keeps the value.
func (d *draft) addEntry(who owner, entry, program key, value any) {
	d.apply(change{owner: who, Key: entry.Child(program...), Entry: entry}, entry, value)
}

// support sets a missing key without which the table at supported would be misread.
func (d *draft) support(supported, k key, value any) {
	d.apply(change{Key: k, Supports: supported}, k, value)
}

// share makes who a further owner of k's present value, if that value is ours.
func (d *draft) share(who owner, k key) {
	if last := d.lastChange(k); last != nil && last.Supports == nil && last.owner != who && d.holds(*last) &&
		!slices.ContainsFunc(d.record.Changes, func(c change) bool { return c.owner == who && c.Value == last.Value }) {
		d.begin()
		d.record.Changes = append(d.record.Changes, change{owner: who, Key: k, Value: last.Value, Previous: last.Value})
	}
}

func (d *draft) apply(c change, k key, value any) {
	if document.Equal(d.Get(k), value) {
		d.share(c.owner, c.Key)
		return
	}
	d.begin()
	for n := 1; n < len(k); n++ {
		added := d.Get(k[:n]) == nil || n == len(k)-1 && !d.Declares(k[:n])
		if added && !slices.ContainsFunc(d.record.Tables, func(t key) bool { return slices.Equal(t, k[:n]) }) {
			d.record.Tables = append(d.record.Tables, k[:n])
		}
	}
	c.Previous = d.Literal(c.Key)
	d.check(d.Set(k, value))
	c.Value = d.Literal(c.Key)
	if last := d.lastChange(c.Key); last != nil && last.owner == c.owner {
		last.Value = c.Value
		return
	}
	d.record.Changes = append(d.record.Changes, c)
}

func (d *draft) lastChange(k key) *change {
	if d.record == nil {
		return nil
	}
	for i, c := range slices.Backward(d.record.Changes) {
		if slices.Equal(c.Key, k) {
			return &d.record.Changes[i]
		}
	}
	return nil
}

// begin readies the record for this run's first change. It forgets changes
// that the user has since overruled, or that a killed run never wrote. If none
// is left, the file as it is now becomes the original.
func (d *draft) begin() {
	if d.recorded {
		return
	}
	d.recorded = true
	if d.record == nil {
		d.record = &record{Version: recordVersion, File: d.path, Format: d.format}
	}
	r := d.record
	var standing []change
	for i, c := range r.Changes {
		if slices.ContainsFunc(r.Changes[i:], func(later change) bool { return slices.Equal(later.Key, c.Key) && d.holds(later) }) {
			standing = append(standing, c)
		}
	}
	if r.Changes = standing; len(standing) == 0 {
		r.Original, r.Pristine, r.Tables = digest(d.before), []string{digest(d.before)}, nil
	}
}

// undo takes back the changes whose owner is leaving, newest first. It leaves
// alone a key that the user has changed since.
func (d *draft) undo(leaving func(owner) bool) {
	d.recorded = true
	r := d.record
	for i := len(r.Changes) - 1; i >= 0; i-- {
		c := r.Changes[i]
		if c.Supports != nil || !leaving(c.owner) {
			continue
		}
		r.Changes = slices.Delete(r.Changes, i, i+1)
		if !d.handOver(c, r.Changes[i:]) && d.holds(c) {
			d.revert(c)
		}
	}
	for _, c := range slices.Backward(r.Changes) {
		if c.Supports == nil || !d.holds(c) {
			continue
		}
		without := d.Document
		if without.Delete(c.Key) == nil && document.Equal(without.Get(c.Supports), nil) {
			d.Document = without
		}
	}
	for _, t := range slices.Backward(r.Tables) {
		d.check(d.Tidy(t))
	}
}

// handOver tells the next change to c's key what to go back to once c is
// gone, and reports whether a later change now decides that key.
func (d *draft) handOver(c change, later []change) (superseded bool) {
	next := true
	for i := range later {
		heir := &later[i]
		if !slices.Equal(heir.Key, c.Key) {
			continue
		}
		if next && document.Equal(d.Value(heir.Previous), d.Value(c.Value)) {
			heir.Previous, heir.Entry = c.Previous, c.Entry
		}
		next, superseded = false, superseded || d.holds(*heir)
	}
	return superseded
}

func (d *draft) revert(c change) {
	switch {
	case c.Entry != nil:
		d.check(d.Delete(c.Entry))
	case c.Previous == "":
		d.check(d.Delete(c.Key))
	default:
		d.check(d.SetLiteral(c.Key, c.Previous))
	}
}

// erase removes a key that no record covers, and its table if that is left empty.
func (d *draft) erase(k key) {
	d.check(d.Delete(k))
	if document.Equal(d.Get(k.Parent()), nil) {
		d.check(d.Tidy(k.Parent()))
	}
	d.leaveRecord()
}

// leaveRecord must follow an edit that is not recorded. It keeps a later undo
// from restoring the backup, which would take that edit back.
func (d *draft) leaveRecord() {
	if d.record != nil {
		d.record.Pristine, d.recorded = nil, true
	}
}
