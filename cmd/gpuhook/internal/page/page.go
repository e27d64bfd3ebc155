// Package page lays out the CLI's tables and JSON, on the writer that it is given.
// Any text may come from an image, so all of it has its control characters escaped.
package page

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/internal/escape"
)

const (
	// pageWidth is the number of columns that no line exceeds.
	pageWidth = 100
	indent    = "  "
	gap       = "  "
	// leading bounds the columns before a table's last, which gets the rest.
	leading = 62
)

// Level is how much a finding matters.
type Level string

// The levels.
const (
	Error   Level = "error"
	Warning Level = "warning"
	Note    Level = "note"
	OK      Level = "ok"
)

func (l Level) colour() string {
	return map[Level]string{Error: "1;31", Warning: "1;33", Note: "36", OK: "32"}[l]
}

// Page collects text for one writer.
type Page struct {
	out    io.Writer
	colour bool
	text   strings.Builder
}

// New starts a page. It has colour if out is a terminal, unless NO_COLOR or TERM says no.
func New(out io.Writer) *Page {
	p := &Page{out: out}
	if f, ok := out.(*os.File); ok && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" {
		_, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS)
		p.colour = err == nil
	}
	return p
}

// Flush writes the page.
func (p *Page) Flush() error {
	_, err := io.WriteString(p.out, p.text.String())
	return err
}

func (p *Page) paint(colour, text string) string {
	if !p.colour || colour == "" {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

// Heading starts a section.
func (p *Page) Heading(format string, args ...any) {
	if p.text.Len() > 0 {
		p.text.WriteByte('\n')
	}
	for _, line := range wrap(escape.Text(fmt.Sprintf(format, args...)), pageWidth) {
		p.text.WriteString(p.paint("1", line) + "\n")
	}
}

// Section adds a table under a heading, unless it has no rows.
func (p *Page) Section(title string, rows []Row) {
	if len(rows) > 0 {
		p.Heading("%s", title)
		p.Table(rows)
	}
}

// Row is a line of a table, or several if its last cell is long.
type Row struct {
	// Level colours the first cell.
	Level Level
	Cells []string
	// Command goes below the last cell, and stays one command for a shell.
	Command string
}

// Table aligns rows that have the same number of cells. A cell that is too long
// for its column gets lines of its own.
func (p *Page) Table(rows []Row) {
	if len(rows) == 0 {
		return
	}
	widths := make([]int, len(rows[0].Cells)-1)
	room := leading
	for i := range widths {
		for _, row := range rows {
			if w := columns(escape.Text(row.Cells[i])); w+len(gap) <= room {
				widths[i] = max(widths[i], w)
			}
		}
		room -= widths[i] + len(gap)
	}
	for _, row := range rows {
		p.row(row, widths)
	}
}

func (p *Page) row(row Row, widths []int) {
	line, at := indent, len(indent)
	endLine := func() {
		if line = strings.TrimRight(line, " "); line != "" {
			p.text.WriteString(line + "\n")
		}
		line = strings.Repeat(" ", at)
	}
	colour := row.Level.colour()
	for i, width := range widths {
		cell := escape.Text(row.Cells[i])
		if columns(cell) > width {
			for _, part := range wrap(cell, pageWidth-at) {
				line += p.paint(colour, part)
				endLine()
			}
			cell, colour = "", ""
		}
		line += p.paint(colour, cell) + strings.Repeat(" ", width-columns(cell)) + gap
		at, colour = at+width+len(gap), ""
	}
	for _, part := range wrap(escape.Text(row.Cells[len(widths)]), pageWidth-at) {
		line += part
		endLine()
	}
	endLine()
	if row.Command == "" {
		return
	}
	for _, part := range wrapCommand("$ "+escape.Text(row.Command), pageWidth-at) {
		line += p.paint("1", part)
		endLine()
	}
}

// JSON writes a document. JSON lets DEL, the C1 controls and changes of
// direction stand as they are, so those are escaped here.
func JSON(w io.Writer, document any) error {
	var encoded, out strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(document); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// Count returns a number with its noun, such as "1 error" or "2 errors".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
