package settings

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestPackagedFile(t *testing.T) {
	data, err := os.ReadFile("../../../packaging/config.toml")
	if err != nil {
		t.Fatal(err)
	}
	// A setting follows its # directly; prose and examples follow a space.
	uncommented := regexp.MustCompile(`(?m)^#([^ \n])`).ReplaceAll(data, []byte("$1"))

	t.Run("sets nothing", func(t *testing.T) {
		if line := regexp.MustCompile(`(?m)^[^#\n].*`).Find(data); line != nil {
			t.Errorf("%q is not a comment", line)
		}
	})
	t.Run("shows the defaults", func(t *testing.T) {
		var got Settings
		if err := decodeStrict(uncommented, &got); err != nil {
			t.Fatal(err)
		}
		// As text, an empty list equals no list.
		if got, want := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", Defaults()); got != want {
			t.Errorf("uncommented, it gives\n%s\nand the defaults are\n%s", got, want)
		}
	})
	t.Run("mentions every key", func(t *testing.T) {
		var mentioned []string
		var table string
		for _, m := range regexp.MustCompile(`(?m)^# *(?:\[+([a-z.-]+)\]+$|([a-z-]+) = )`).FindAllStringSubmatch(string(data), -1) {
			if m[1] != "" {
				table = m[1]
			}
			mentioned = append(mentioned, strings.TrimSuffix(table+"."+m[2], "."))
		}
		for _, key := range knownKeys(reflect.TypeFor[Settings](), "") {
			if !slices.Contains(mentioned, key) {
				t.Errorf("add %s to packaging/config.toml", key)
			}
		}
	})
}
