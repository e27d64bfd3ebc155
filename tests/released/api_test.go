package released

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"github.com/gpuhook/gpuhook/tests/simtest"
)

const apiFile = "api.txt"

func TestGoAPI(t *testing.T) {
	t.Parallel()
	today := sourceAPI(t)
	simtest.Each(t, releases(t), func(t *testing.T, r release) {
		reportEach(t, apiBreaks(t, r.read(t, apiFile), today))
	})
}

// sourceAPI returns the listing of the source tree under test.
func sourceAPI(t *testing.T) string {
	t.Helper()
	load := func(cgo string, mode packages.LoadMode, patterns []string) []*packages.Package {
		if len(patterns) == 0 {
			return nil
		}
		config := packages.Config{Mode: packages.NeedName | mode, Dir: sourceDir(t), Env: append(os.Environ(), "CGO_ENABLED="+cgo)}
		loaded, err := packages.Load(&config, patterns...)
		simtest.Check(t, err)
		return loaded
	}
	var paths, needCgo []string
	for _, pkg := range load("1", 0, []string{"./..."}) {
		if pkg.Name != "main" && isPublic(pkg.PkgPath) {
			paths = append(paths, pkg.PkgPath)
		}
	}
	// As in the Makefile, only the packages that need cgo get it. With it, the
	// build cache would be of no use for containerd's many packages.
	var public []*types.Package
	for _, pkg := range load("0", packages.NeedTypes, paths) {
		if len(pkg.Errors) > 0 {
			needCgo = append(needCgo, pkg.PkgPath)
		} else {
			public = append(public, pkg.Types)
		}
	}
	for _, pkg := range load("1", packages.NeedTypes, needCgo) {
		if len(pkg.Errors) > 0 {
			t.Fatalf("load %s: %v", pkg.PkgPath, pkg.Errors)
		}
		public = append(public, pkg.Types)
	}
	text, err := listAPI(public)
	simtest.Check(t, err)
	return text
}

// apiBreaks returns the changes between two listings that could stop a program from compiling.
func apiBreaks(t *testing.T, released, today string) []string {
	t.Helper()
	var breaks []string
	for _, change := range apidiff.Changes(typeCheck(t, "api", released, nil), typeCheck(t, "api", today, nil)).Changes {
		if !change.Compatible {
			breaks = append(breaks, change.Message)
		}
	}
	return breaks
}

// typeCheck accepts functions that have no body.
func typeCheck(t *testing.T, path, source string, imports types.Importer) *types.Package {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, source, 0)
	simtest.Check(t, err)
	config := types.Config{IgnoreFuncBodies: true, Importer: imports}
	pkg, err := config.Check(path, files, []*ast.File{file}, nil)
	simtest.Check(t, err)
	return pkg
}

// sampleModule has each way in which gpuhook exposes a type that a program cannot import.
const sampleModule = `package time
	type Duration int64
	type Month int64
package settings
	import "time"
	type Settings struct {
		Log struct{ Level string }
		Timeout time.Duration
		hidden bool
	}
	func (*Settings) Allows(name string) bool
	type Node struct{ Major int }
	type Key struct{ UID int }
	func (Key) ID() string
	type Cache struct{ Key; InUse bool }
	type Store struct{ Path string }
	func (Store) List() []Cache
	func Unexposed()
package hook
	import "github.com/gpuhook/gpuhook/hook/internal/settings"
	const Name = "gpuhook-prestart"
	type Node = settings.Node
	type Note struct{ Code string }
	type Host struct{ Settings settings.Settings }
	func (*Host) CacheStore() settings.Store
	func Load(file string) *Host
`

type importMap map[string]*types.Package

func (m importMap) Import(path string) (*types.Package, error) { return m[path], nil }

func sampleAPI(t *testing.T, source string) string {
	t.Helper()
	imports := importMap{}
	for _, text := range strings.Split(source, "package ")[1:] {
		path, _, _ := strings.Cut(text, "\n")
		switch path {
		case "time":
		case "hook":
			path = module + "/hook"
		default:
			path = module + "/hook/internal/" + path
		}
		imports[path] = typeCheck(t, path, "package "+text, imports)
	}
	text, err := listAPI([]*types.Package{imports[module+"/hook"]})
	simtest.Check(t, err)
	return text
}

func TestGoAPICheckJudgesWhatAProgramSees(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// edits are pairs of old and new text.
		edits []string
		// broken is part of a message, or empty for a change that is allowed.
		broken string
	}{
		"an internal package moves":   {edits: []string{"settings", "model"}},
		"an internal type is renamed": {edits: []string{"type Store", "type Shelf", "(Store)", "(Shelf)", "settings.Store", "settings.Shelf"}},
		"a public type becomes an alias": {edits: []string{
			"type Note struct{ Code string }", "type Note = settings.Note", "func Unexposed()", "type Note struct{ Code string }",
		}},
		"an alias becomes a public type": {edits: []string{"= settings.Node", "struct{ Major int }"}},
		"a setting is added":             {edits: []string{"Level string", "Level, File string"}},
		"a table gets a named type":      {edits: []string{"Log struct{ Level string }", "Log Log", "func Unexposed()", "type Log struct{ Level string }"}},
		"unexposed names go":             {edits: []string{"func Unexposed()", "", "hidden bool", ""}},
		"generic names are added": {edits: []string{
			"func Load", "type Set[T comparable] map[T]bool; func (Set[K]) Has(K) bool; func Of[T comparable](T) Set[T] {}; func Load",
		}},

		"a function goes":               {[]string{"func Load", "func load"}, "Hook_Load: removed"},
		"a parameter is added":          {[]string{"file string", "file, dir string"}, "Hook_Load: changed"},
		"a constant changes":            {[]string{"gpuhook-prestart", "hook"}, "Hook_Name: value changed"},
		"an aliased type loses fields":  {[]string{"Major int", "major int"}, "Node.Major: removed"},
		"a setting goes":                {[]string{"Level string", "Verbosity string"}, "Log.Level: removed"},
		"a setting changes its type":    {[]string{"time.Duration", "time.Month"}, "Time_Duration"},
		"the settings lose a method":    {[]string{"Allows", "allows"}, "Allows: removed"},
		"the store's result changes":    {[]string{"InUse bool", "InUse int"}, "Cache.InUse: changed"},
		"a field is no longer embedded": {[]string{"{ Key;", "{ Key Key;"}, "Cache.UID: removed"},
		"a method needs a pointer":      {[]string{"(Store) List", "(*Store) List"}, "List: removed"},
		"a key is not comparable":       {[]string{"UID int", "UID int; tags []string"}, "comparable"},
		"a moved type loses a field":    {[]string{"settings", "model", "Path string", "Dir string"}, "Store.Path: removed"},
	} {
		t.Run(name, func(t *testing.T) {
			changed := strings.NewReplacer(c.edits...).Replace(sampleModule)
			if changed == sampleModule {
				t.Fatal("the edits change nothing")
			}
			breaks := apiBreaks(t, sampleAPI(t, sampleModule), sampleAPI(t, changed))
			if c.broken == "" {
				reportEach(t, breaks)
			} else if !slices.ContainsFunc(breaks, func(message string) bool { return strings.Contains(message, c.broken) }) {
				t.Errorf("got %q, want %q", breaks, c.broken)
			}
		})
	}
}
