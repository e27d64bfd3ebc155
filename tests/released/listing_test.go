package released

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const module = "github.com/gpuhook/gpuhook"

// A listing is all that another module can see of ours, declared as one Go package.
//
// apidiff compares one package at a time. It knows a type of any other package by
// its path and name alone, so it would miss a field that an internal type has lost,
// and object to an internal type that has moved. In a listing, only the names
// that a program can write are exported. apidiff then matches the other types
// by where they are used, and compares their fields and methods.
type listing struct {
	// declarations are by their name in the listing.
	declarations map[string]string
}

// listAPI returns the listing of the public packages as Go source.
func listAPI(public []*types.Package) (string, error) {
	l := listing{map[string]string{}}
	for _, pkg := range public {
		for _, name := range pkg.Scope().Names() {
			if ast.IsExported(name) {
				l.declare(pkg.Scope().Lookup(name))
			}
		}
	}
	text := "package api\n"
	for _, name := range slices.Sorted(maps.Keys(l.declarations)) {
		text += "\n" + l.declarations[name] + "\n"
	}
	formatted, err := format.Source([]byte(text))
	return string(formatted), err
}

func isPublic(path string) bool { return !slices.Contains(strings.Split(path, "/"), "internal") }

var notInIdentifier = regexp.MustCompile(`\W`)

// listedName is Hook_Load for hook.Load, and hook_internal_driver_Node for an internal type.
func listedName(obj types.Object) (name string, ours bool) {
	path, ours := strings.CutPrefix(obj.Pkg().Path(), module+"/")
	name = notInIdentifier.ReplaceAllString(path, "_") + "_" + obj.Name()
	// Another module's alias is only a second spelling, which we are free to stop using.
	_, isAlias := obj.Type().(*types.Alias)
	if obj.Exported() && isPublic(path) && (ours || !isAlias) {
		name = strings.ToUpper(name[:1]) + name[1:]
	}
	return name, ours
}

// declare adds an object and every type that it exposes, and returns its name.
func (l listing) declare(obj types.Object) string {
	name, ours := listedName(obj)
	if _, known := l.declarations[name]; known {
		return name
	}
	l.declarations[name] = "" // A type can refer to itself.
	var text string
	switch obj := obj.(type) {
	case *types.Const:
		text = "const " + name
		if basic, ok := obj.Type().(*types.Basic); !ok || basic.Info()&types.IsUntyped == 0 {
			text += " " + l.spell(obj.Type())
		}
		text += " = " + obj.Val().ExactString()
	case *types.Var:
		text = "var " + name + " " + l.spell(obj.Type())
	case *types.Func:
		text = "func " + name + l.signature(obj)
	case *types.TypeName:
		switch t := obj.Type().(type) {
		case *types.Alias:
			text = "type " + name + l.typeParameters(t.TypeParams()) + " = " + l.spell(t.Rhs())
		case *types.Named:
			text = "type " + name + l.typeParameters(t.TypeParams()) + " "
			if ours {
				text += l.definition(name, t) + l.methods(name, t)
			} else {
				text += placeholder(t)
			}
		}
	}
	l.declarations[name] = text
	return name
}

var qualifiedName = regexp.MustCompile(`«(.*?)»\.(\w+)`)

// spell writes a type with the listing's names, and declares them.
func (l listing) spell(t types.Type) string {
	packages := map[string]*types.Package{}
	text := types.TypeString(t, func(pkg *types.Package) string {
		packages[pkg.Path()] = pkg
		return "«" + pkg.Path() + "»"
	})
	return qualifiedName.ReplaceAllStringFunc(text, func(name string) string {
		parts := qualifiedName.FindStringSubmatch(name)
		return l.declare(packages[parts[1]].Scope().Lookup(parts[2]))
	})
}

// madeUpName is what the compiler calls an unnamed result of a function that ranges over an iterator.
var madeUpName = regexp.MustCompile(`#\w+ `)

func (l listing) signature(f *types.Func) string {
	return madeUpName.ReplaceAllString(strings.TrimPrefix(l.spell(f.Type()), "func"), "") + " {}"
}

func (l listing) typeParameters(list *types.TypeParamList) string {
	var parameters []string
	for p := range list.TypeParams() {
		parameters = append(parameters, p.Obj().Name()+" "+l.spell(p.Constraint()))
	}
	return inBrackets(parameters)
}

func inBrackets(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return "[" + strings.Join(list, ", ") + "]"
}

// placeholder stands for another module's type. Its name is what we promise, not its content.
func placeholder(t *types.Named) string {
	switch underlying := t.Underlying().(type) {
	case *types.Basic:
		return underlying.Name()
	case *types.Interface:
		return "interface{}"
	}
	if !types.Comparable(t) {
		return "func()"
	}
	return "struct{}"
}

func (l listing) definition(name string, t *types.Named) string {
	if s, ok := t.Underlying().(*types.Struct); ok && t.TypeParams() == nil {
		return l.fields(name, s)
	}
	return l.spell(t.Underlying())
}

// fields writes the exported fields of a struct.
func (l listing) fields(name string, s *types.Struct) string {
	var own, promoted string
	for _, fieldName := range fieldNames(s, map[*types.Struct]bool{}) {
		obj, path, _ := types.LookupFieldOrMethod(s, true, nil, fieldName)
		field, selectable := obj.(*types.Var)
		if !selectable {
			continue
		}
		var spelt string
		if inner, ok := field.Type().(*types.Struct); ok {
			// A table of the settings is an unnamed struct. apidiff lets only a named one grow.
			spelt = "field_" + name + "_" + fieldName
			l.declarations[spelt] = "type " + spelt + " " + l.fields(spelt, inner)
		} else {
			spelt = l.spell(field.Type())
		}
		if len(path) == 1 {
			own += fieldName + " " + spelt + "\n"
		} else {
			promoted += fieldName + " " + spelt + "\n"
		}
	}
	// An embedded field would take its type's name in the listing, so it is written as
	// an ordinary one. The fields that it promotes come from an embedded type of their own.
	if promoted != "" {
		own += "promoted_" + name + "\n"
		l.declarations["promoted_"+name] = fmt.Sprintf("type promoted_%s struct {\n%s}", name, promoted)
	}
	if !types.Comparable(s) {
		own += "_ func() // not comparable\n"
	}
	return "struct {\n" + own + "}"
}

// fieldNames returns the exported names in a struct and in those that it embeds, sorted.
func fieldNames(s *types.Struct, seen map[*types.Struct]bool) []string {
	seen[s] = true
	var names []string
	for field := range s.Fields() {
		if field.Exported() {
			names = append(names, field.Name())
		}
		t := field.Type().Underlying()
		if pointer, ok := t.(*types.Pointer); ok {
			t = pointer.Elem().Underlying()
		}
		if inner, ok := t.(*types.Struct); ok && field.Embedded() && !seen[inner] {
			names = append(names, fieldNames(inner, seen)...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// methods writes the exported methods of a type, with the promoted ones.
func (l listing) methods(name string, t *types.Named) string {
	text, ofValue := "\n", types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		f := method.Obj().(*types.Func)
		if !f.Exported() {
			continue
		}
		var parameters []string
		for p := range f.Signature().RecvTypeParams().TypeParams() {
			parameters = append(parameters, p.Obj().Name())
		}
		receiver := name + inBrackets(parameters)
		if ofValue.Lookup(nil, f.Name()) == nil {
			receiver = "*" + receiver
		}
		text += fmt.Sprintf("\nfunc (%s) %s%s", receiver, f.Name(), l.signature(f))
	}
	return text
}
