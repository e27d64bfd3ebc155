package spec

import (
	"encoding/json"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// maxFilled is the largest document for fill. It copies a string with escapes
// several times, and on a large document it would save nothing.
const maxFilled = 256 << 10

// fill is json.Unmarshal for valid JSON, and for structs whose keys are their
// fields' names but for letter case. encoding/json takes longer to prepare for
// a struct type than to decode a whole spec, and our programs meet each type
// once. So the plain cases are done here, and it gets all others.
func fill(v reflect.Value, value gjson.Result) (err error) {
	switch t := v.Type(); {
	case t.Kind() == reflect.Struct && value.IsObject():
		value.ForEach(func(key, item gjson.Result) bool {
			for i := range t.NumField() {
				if strings.EqualFold(t.Field(i).Name, key.Str) {
					err = fill(v.Field(i), item)
					break
				}
			}
			return err == nil
		})
	case t.Kind() == reflect.Pointer && value.Type != gjson.Null:
		if v.IsNil() {
			v.Set(reflect.New(t.Elem()))
		}
		err = fill(v.Elem(), value)
	// A key that is repeated finds its list filled, which has rules of its own.
	case t.Kind() == reflect.Slice && value.IsArray() && v.IsNil():
		n := 0
		value.ForEach(func(_, _ gjson.Result) bool { n++; return true })
		v.Set(reflect.MakeSlice(t, n, n))
		value.ForEach(func(index, item gjson.Result) bool {
			err = fill(v.Index(int(index.Num)), item)
			return err == nil
		})
	case !fillPlain(v, value):
		err = json.Unmarshal([]byte(value.Raw), v.Addr().Interface())
	}
	return err
}

func fillPlain(v reflect.Value, value gjson.Result) bool {
	switch {
	case v.Kind() == reflect.String && value.Type == gjson.String:
		v.SetString(value.Str)
		// gjson has its own way with half a surrogate pair.
		return !strings.Contains(value.Raw, `\ud`) && !strings.Contains(value.Raw, `\uD`) && utf8.ValidString(value.Raw)
	case v.Kind() == reflect.Bool && value.IsBool():
		v.SetBool(value.Bool())
		return true
	case v.CanInt() && value.Type == gjson.Number:
		n, err := strconv.ParseInt(value.Raw, 10, v.Type().Bits())
		v.SetInt(n)
		return err == nil
	case v.CanUint() && value.Type == gjson.Number:
		n, err := strconv.ParseUint(value.Raw, 10, v.Type().Bits())
		v.SetUint(n)
		return err == nil
	}
	return false
}
