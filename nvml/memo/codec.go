package memo

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
)

// A value is kept as its fields in order, with no names. Go's encoders take
// longer to prepare for a type than a warm start takes to check an entry.

// appendShape describes a type, so that an entry which another version of the
// program wrote is not read into the wrong fields.
func appendShape(out []byte, t reflect.Type) []byte {
	out = append(out, byte(t.Kind()))
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice:
		return appendShape(out, t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if field := t.Field(i); field.IsExported() {
				out = appendShape(append(out, field.Name...), field.Type)
			}
		}
		return append(out, 0)
	}
	return out
}

func appendValue(out []byte, v reflect.Value) (_ []byte, err error) {
	switch kind := v.Kind(); {
	case kind == reflect.String:
		out = append(binary.AppendUvarint(out, uint64(v.Len())), v.String()...)
	case v.CanInt():
		out = binary.AppendUvarint(out, uint64(v.Int()))
	case v.CanUint():
		out = binary.AppendUvarint(out, v.Uint())
	case kind == reflect.Struct:
		for i := 0; i < v.NumField() && err == nil; i++ {
			if v.Field(i).CanInterface() {
				out, err = appendValue(out, v.Field(i))
			}
		}
	case kind != reflect.Bool && kind != reflect.Pointer && kind != reflect.Slice:
		err = fmt.Errorf("a %s cannot be kept", v.Type())
	case v.IsZero():
		out = append(out, 0)
	case kind == reflect.Bool:
		out = append(out, 1)
	case kind == reflect.Pointer:
		out, err = appendValue(append(out, 1), v.Elem())
	default:
		// One more than the length, as 0 is nil.
		out = binary.AppendUvarint(out, uint64(v.Len())+1)
		for i := 0; i < v.Len() && err == nil; i++ {
			out, err = appendValue(out, v.Index(i))
		}
	}
	return out, err
}

var errMalformed = errors.New("malformed value")

// readValue fills v, which is zero, and returns the rest of the input. Its
// strings share the input's memory.
func readValue(in string, v reflect.Value) (_ string, err error) {
	kind := v.Kind()
	if kind == reflect.Struct {
		for i := 0; i < v.NumField() && err == nil; i++ {
			if field := v.Field(i); field.CanSet() {
				in, err = readValue(in, field)
			}
		}
		return in, err
	}
	n, size := binary.Uvarint([]byte(in[:min(len(in), binary.MaxVarintLen64)]))
	if size <= 0 {
		return "", errMalformed
	}
	switch in = in[size:]; {
	case n == 0:
	case v.CanInt():
		v.SetInt(int64(n))
	case v.CanUint():
		v.SetUint(n)
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind == reflect.String && n <= uint64(len(in)):
		v.SetString(in[:n])
		in = in[n:]
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return readValue(in, v.Elem())
	// An item takes at least a byte, which bounds the memory that a count can claim.
	case kind == reflect.Slice && n-1 <= uint64(len(in)):
		v.Set(reflect.MakeSlice(v.Type(), int(n-1), int(n-1)))
		for i := 0; i < v.Len() && err == nil; i++ {
			in, err = readValue(in, v.Index(i))
		}
	default:
		err = errMalformed
	}
	return in, err
}
