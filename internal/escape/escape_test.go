package escape

import "testing"

func TestText(t *testing.T) {
	got := Text("a\x1b[2J\r\n\t\x7f\u009b\u202e\xff é 漢 \"q\"")
	if want := `a\x1b[2J\r\n\t\x7f\u009b\u202e\xff é 漢 "q"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
