package released

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"github.com/gpuhook/gpuhook/tests/simtest"
)

// A transcript is a list of steps for one host, and what a release printed at each.
// It is a txtar archive, whose first part has these lines:
//
//	# TEXT                  a comment
//	$ COMMAND               a shell command on the host, which must succeed
//	run FLAGS $ COMMAND     the same in a container: see stage.container
//	release STEP            a step that only the release runs, to leave files behind
//	keep PATH...            the files that are saved after those steps
//	<tab>FACT               a part of the release's output: see factsOf
//
// A section that is named by an absolute path is a file to write first. The others
// hold the saved files. A transcript that is yet to be recorded has no facts and no saved files.
type transcript struct {
	lines []transcriptLine
	files []txtar.File
}

type transcriptLine struct {
	text  string
	facts []string
}

func (l transcriptLine) isStep() bool {
	return strings.HasPrefix(l.text, "$ ") || strings.HasPrefix(l.text, "run ")
}

func readTranscript(t *testing.T, path string) *transcript {
	t.Helper()
	archive, err := txtar.ParseFile(path)
	simtest.Check(t, err)
	tr := &transcript{files: archive.Files}
	for text := range strings.Lines(string(archive.Comment)) {
		line := transcriptLine{text: strings.TrimSuffix(text, "\n")}
		word, _, _ := strings.Cut(line.text, " ")
		last := len(tr.lines) - 1
		switch {
		case strings.HasPrefix(text, "\t") && last >= 0 && tr.lines[last].isStep():
			tr.lines[last].facts = append(tr.lines[last].facts, line.text[1:])
		case line.isStep(), line.text == "", word == "#", word == "release", word == "keep":
			tr.lines = append(tr.lines, line)
		default:
			t.Fatalf("read %s: %q is not a line of a transcript", path, line.text)
		}
	}
	return tr
}

func (tr *transcript) format() string {
	var text []byte
	for _, line := range tr.lines {
		text = fmt.Appendln(text, line.text)
		for _, fact := range line.facts {
			text = fmt.Appendf(text, "\t%s\n", fact)
		}
	}
	return string(txtar.Format(&txtar.Archive{Comment: text, Files: tr.files}))
}

// replay runs the steps, and describes the first that fails or lacks one of the release's facts.
// It stops there, as later steps build on earlier ones.
func (tr *transcript) replay(s *stage) error {
	for _, line := range tr.lines {
		if !line.isStep() {
			continue
		}
		facts, err := s.step(line.text)
		if err != nil {
			return fmt.Errorf("%s\n%w", line.text, err)
		}
		if lost := lostFacts(line.facts, facts); len(lost) > 0 {
			return fmt.Errorf("%s\nonly the release gave:\n\t%s\nonly today's programs give:\n\t%s",
				line.text, strings.Join(lost, "\n\t"), strings.Join(lostFacts(facts, line.facts), "\n\t"))
		}
	}
	return nil
}

func TestTranscripts(t *testing.T) {
	t.Parallel()
	simtest.Each(t, releases(t), func(t *testing.T, r release) {
		simtest.Each(t, names[string](t, r.path("transcripts")), func(t *testing.T, name string) {
			tr := readTranscript(t, r.path("transcripts/"+name))
			simtest.Check(t, tr.replay(newStage(t, r, tr)))
		})
	})
}
