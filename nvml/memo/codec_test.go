package memo

import (
	"reflect"
	"strings"
	"testing"
)

type item struct {
	Name string
	On   bool
}

type sample struct {
	Signed        int
	Unsigned      uint64
	Bytes         []byte
	Nil, Empty    []string
	Items         []item
	Some, Nothing *item
	hidden        int
}

func fullSample() sample {
	return sample{
		Signed: -1, Unsigned: 1 << 63, Bytes: []byte{0, 255}, Empty: []string{},
		Items: []item{{"a\x00\xff", true}, {}}, Some: &item{},
	}
}

func TestValueComesBackWhole(t *testing.T) {
	d, _ := stored(t)
	want := fullSample()
	kept := want
	kept.hidden = 1
	must(t, d.Store("e", "key", kept))
	got := sample{Nil: []string{"old"}}
	if !d.Load("e", "key", &got) || !reflect.DeepEqual(got, want) {
		t.Errorf("loaded %+v; want %+v", got, want)
	}
}

func TestEntryOfAnotherTypeIsIgnored(t *testing.T) {
	d, _ := stored(t)
	must(t, d.Store("e", "key", struct{ Major, Minor int }{195, 0}))
	for _, v := range []any{new(struct{ Minor, Major int }), new(struct{ Major, Minor uint }), new(struct{ Major int })} {
		if d.Load("e", "key", v) {
			t.Errorf("loaded into %T", v)
		}
	}
}

func TestUnfitTypeIsNamed(t *testing.T) {
	d, _ := stored(t)
	if err := d.Store("e", "key", struct{ M map[int]int }{}); err == nil || !strings.Contains(err.Error(), "map[int]int") {
		t.Errorf("got %v", err)
	}
}

func encodeSample(t testing.TB, s sample) string {
	data, err := appendValue(nil, reflect.ValueOf(s))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func decodeSample(text string) (s sample, ok bool) {
	rest, err := readValue(text, reflect.ValueOf(&s).Elem())
	return s, err == nil && rest == ""
}

func TestCutValueIsMalformed(t *testing.T) {
	text := encodeSample(t, fullSample())
	for n := range len(text) {
		if _, ok := decodeSample(text[:n]); ok {
			t.Errorf("took the first %d bytes for a value", n)
		}
	}
}

func FuzzValue(f *testing.F) {
	f.Add(encodeSample(f, fullSample()))
	f.Add("\x00\x00\xff\xff\xff\xff\xff\xff\x7f")
	f.Fuzz(func(t *testing.T, text string) {
		if s, ok := decodeSample(text); ok {
			if again, ok := decodeSample(encodeSample(t, s)); !ok || !reflect.DeepEqual(again, s) {
				t.Errorf("%+v became %+v", s, again)
			}
		}
	})
}
