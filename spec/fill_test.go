package spec

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// A new version of runtime-spec could add a field that fill would miss.
func TestFilledTypesHaveTheirFieldsNamesAsKeys(t *testing.T) {
	var check func(reflect.Type)
	check = func(typ reflect.Type) {
		if reflect.PointerTo(typ).Implements(reflect.TypeFor[json.Unmarshaler]()) {
			t.Errorf("%s decodes itself", typ)
		}
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice:
			check(typ.Elem())
		case reflect.Struct:
			for field := range typ.Fields() {
				key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if key != "" && !strings.EqualFold(key, field.Name) || field.Anonymous || !field.IsExported() {
					t.Errorf("%s.%s has the key %q, or is embedded or unexported", typ, field.Name, key)
				}
				check(field.Type)
			}
		}
	}
	check(reflect.TypeFor[wanted]())
	check(reflect.TypeFor[State]())
}

// runc reads the same file with encoding/json, and must not see another container than we do.
func FuzzFillAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"process":{"user":{"uid":1,"umask":18,"additionalGids":[4,5]},"env":["A=\u003e","é","\ud800"],"args":[],"capabilities":{"bounding":["x"]}}}`,
		` {"ROOT" : {"Path":"r", "readonly":true}, "annotations":{"a":"b"}, "x":[{"root":1}]}`,
		`{"mounts":[{"type":"a","options":["b"]},null],"mounts":[{"source":"c"}],"mount\u0073":[{},{}],"hooKs":{"prestart":[{"timeout":3}]}}`,
		`{"linux":{"devices":[{"major":-1,"minor":-0,"fileMode":438,"uid":null}],"resources":{"devices":[{"allow":false,"major":195}]}}}`,
		`{"process":{"env":["a"],"env":null,"cwd":"a","cwd":null,"capabilities":{},"capabilities":null},"linux":null}`,
		`{"process":{"env":["\ud83d\ude00","\uD800\u0041","\\ud800","\u0000\"\/\b\f\n\r\t\\","\ufffd\u00E9"]}}`,
		"{\"root\":{\"path\":\"\xff\"}}",
		`{"process":{"user":{"uid":4294967296}}}`, `{"process":{"user":{"uid":-1}}}`, `{"process":{"user":{"uid":1.0}}}`,
		`{"process":{"env":"a"}}`, `{"root":[]}`, `{"root":{"readonly":"true"}}`, `null`, `[]`, `7`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if !json.Valid(data) {
			return
		}
		var got, want wanted
		err, wantErr := fill(reflect.ValueOf(&got).Elem(), gjson.ParseBytes(data)), json.Unmarshal(data, &want)
		if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v, %v", got, err, want, wantErr)
		}
	})
}
