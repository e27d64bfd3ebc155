package doctor

import (
	"errors"
	"fmt"
	"testing"

	"github.com/gpuhook/gpuhook/internal/advice"
)

func TestSplitAdvice(t *testing.T) {
	cured := fmt.Errorf("find driver: %w", &advice.Error{Err: errors.New("not loaded"), Command: "sudo modprobe nvidia"})
	if message, fix := splitAdvice(cured, "other"); message != "find driver: not loaded" || fix != "sudo modprobe nvidia" {
		t.Errorf("got %q and %q", message, fix)
	}
	// A file's name can look like advice.
	const text = `open /opt/a; run "b"`
	if message, fix := splitAdvice(errors.New(text), "other"); message != text || fix != "other" {
		t.Errorf("got %q and %q", message, fix)
	}
}
