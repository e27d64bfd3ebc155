package logging

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/gpuhook/gpuhook/hook"
)

func TestWarningsAreBoundedTogether(t *testing.T) {
	for _, length := range []int{1, 1 << 20} {
		file := filepath.Join(t.TempDir(), "log")
		plan := &hook.Plan{Warnings: make([]hook.Note, 5000)}
		text := strings.Repeat("x", length)
		for i := range plan.Warnings {
			plan.Warnings[i].Message = text
		}
		Plan(logrus.NewEntry(New(Options{RuntimeLog: file})), plan)
		data, err := os.ReadFile(file)
		shown := strings.Count(string(data), "\n") - 1
		if err != nil || shown < 2 || len(data) > maxNotes || !strings.Contains(string(data), fmt.Sprint(5000-shown, " more are not shown")) {
			t.Errorf("got %d bytes, %v: %s", len(data), err, data[max(0, len(data)-200):])
		}
	}
}

func TestStuckDestinationIsSkippedUntilItRecovers(t *testing.T) {
	var d destination
	release := make(chan struct{})
	d.attempt(func() { <-release })
	d.attempt(func() { t.Error("a second write began") })
	close(release)
	d.writing.Lock()
	d.writing.Unlock() //nolint:staticcheck // This only waits for the stuck write to return.
	written := make(chan struct{})
	d.attempt(func() { close(written) })
	<-written
}
