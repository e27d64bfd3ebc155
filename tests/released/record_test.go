package released

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simtest"
)

// TestRecord writes a release's fixtures, from that release's own source and programs.
// The transcripts and tools are copied, so that later changes to them leave the release as it was.
func TestRecord(t *testing.T) {
	if *recordFlag == "" {
		t.Skip(`"make record-release" runs this`)
	}
	r := release(*recordFlag)
	if _, err := os.Stat(r.path("")); err == nil {
		t.Fatalf("%s exists: delete it to record that release again", r.path(""))
	}
	t.Cleanup(func() {
		if t.Failed() || t.Skipped() {
			simtest.Check(t, os.RemoveAll(r.path("")))
		}
	})
	write := func(t *testing.T, name, content string) {
		simtest.Check(t, os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
		simtest.Check(t, os.WriteFile(r.path(name), []byte(content), 0o644))
	}
	simtest.Check(t, os.CopyFS(r.path("tools"), os.DirFS("testdata/tools")))
	write(t, commandsFile, listUsage(t, newHost(t)))
	write(t, apiFile, sourceAPI(t))
	simtest.Each(t, names[string](t, "testdata/transcripts"), func(t *testing.T, name string) {
		tr := readTranscript(t, "testdata/transcripts/"+name)
		recordStored(t, r, tr)
		// A second host has only what the fixture holds, as it will in every later check.
		s := newStage(t, r, tr)
		for i, line := range tr.lines {
			if line.isStep() {
				tr.lines[i].facts = mustStep(t, s, line.text)
			}
		}
		write(t, "transcripts/"+name, tr.format())
	})
}

// recordStored runs the steps that are the release's alone, and adds the files that they leave to the transcript.
func recordStored(t *testing.T, r release, tr *transcript) {
	t.Helper()
	s := newStage(t, r, tr)
	var kept []string
	for _, line := range tr.lines {
		if step, ok := strings.CutPrefix(line.text, "release "); ok {
			mustStep(t, s, step)
		} else if paths, ok := strings.CutPrefix(line.text, "keep "); ok {
			kept = append(kept, strings.Fields(paths)...)
		}
	}
	if len(kept) > 0 {
		tr.files = append(tr.files, saveStored(s.host, kept)...)
	}
}

func mustStep(t *testing.T, s *stage, text string) []string {
	t.Helper()
	facts, err := s.step(text)
	if err != nil {
		t.Fatalf("%s\n%v", text, err)
	}
	return facts
}
