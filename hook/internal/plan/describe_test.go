package plan_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/ldcache"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/nvml"
)

// describe prints a whole plan, with a line for each item. It finds the
// fields by reflection, so that a new one cannot be left out of the golden files.
func describe(p *model.Plan, err error) string {
	var out strings.Builder
	if refusal, ok := errors.AsType[*model.Refusal](err); ok {
		fmt.Fprintf(&out, "refused (%s): %v\n", refusal.Cause, err)
	} else if err != nil {
		fmt.Fprintf(&out, "failed: %v\n", err)
	}
	var section func(v reflect.Value)
	section = func(v reflect.Value) {
		for field, value := range v.Fields() {
			switch ops, isOperations := value.Interface().([]*model.Operation); {
			case value.IsZero():
			case field.Name == "Edits" || field.Anonymous:
				section(value)
			case isOperations:
				fmt.Fprintf(&out, "%s:\n", field.Name)
				describeOperations(&out, ops, "  ")
			case value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct:
				fmt.Fprintf(&out, "%s:\n", field.Name)
				for _, item := range value.Seq2() {
					fmt.Fprintf(&out, "  %s\n", fields(item))
				}
			default:
				fmt.Fprintf(&out, "%s: %s\n", field.Name, text(value))
			}
		}
	}
	section(reflect.ValueOf(*p))
	return out.String()
}

func describeOperations(out *strings.Builder, ops []*model.Operation, indent string) {
	for _, op := range ops {
		rest := *op
		rest.Action, rest.Path, rest.Otherwise = "", "", nil
		fmt.Fprintf(out, "%s%s %s\n", indent, strings.TrimSpace(string(op.Action)+" "+op.Path), fields(reflect.ValueOf(rest)))
		describeOperations(out, op.Otherwise, strings.Repeat(" ", len(indent)+2)+"otherwise ")
	}
}

// fields prints those of a struct that are not zero.
func fields(v reflect.Value) string {
	if gpu, ok := v.Interface().(nvml.GPU); ok {
		v = reflect.ValueOf(nvml.GPU{UUID: gpu.UUID, MIG: gpu.MIG})
	}
	var parts []string
	for field, value := range v.Fields() {
		switch {
		case value.IsZero():
		case field.Anonymous:
			parts = append(parts, fields(value))
		case value.Kind() == reflect.Bool:
			parts = append(parts, field.Name)
		case strings.HasSuffix(field.Name, "Mode"):
			parts = append(parts, fmt.Sprintf("%s=%#o", field.Name, reflect.Indirect(value).Uint()))
		default:
			parts = append(parts, field.Name+"="+text(value))
		}
	}
	return strings.Join(parts, " ")
}

func text(v reflect.Value) string {
	v = reflect.Indirect(v)
	switch value := v.Interface().(type) {
	case model.Ownership:
		return fmt.Sprintf("%d:%d,%#o", value.UID, value.GID, value.Mode)
	case model.FileID:
		return "checked" // The numbers differ from run to run.
	case model.Device:
		return value.String()
	case []byte:
		if entries, err := ldcache.Parse(value); err == nil {
			var list []string
			for _, e := range entries {
				list = append(list, fmt.Sprintf("%s(%#x)=%s", e.Name, e.Flags, e.Path))
			}
			return fmt.Sprint(list)
		}
		return fmt.Sprintf("%q", value)
	}
	switch {
	case v.Kind() == reflect.Struct:
		return "{" + fields(v) + "}"
	case v.Kind() == reflect.Slice:
		var items []string
		for _, item := range v.Seq2() {
			items = append(items, text(item))
		}
		return fmt.Sprint(items)
	case v.Kind() == reflect.String && strings.Contains(v.String(), " "):
		return "`" + v.String() + "`"
	}
	return fmt.Sprint(v)
}
