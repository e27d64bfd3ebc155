package released

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	// openLists may gain entries, and have no order. Any other list is compared whole.
	openLists = regexp.MustCompile(`^(problems|warnings|skipped|findings|unseen|nodes|files|links|loader|rewritten|caches|env|Request.AllowedCapabilities)$`)

	// freeValues are promised to be there and to keep their type, and no more.
	freeValues = regexp.MustCompile(strings.Join([]string{
		// Words for people.
		`\.(message|reason|fix|via|problem)$`, `^request\.(origins\.|ignored)`,
		// Where gpuhook puts its files. Other steps check that the release's paths resolve.
		`^driverDir$`, `^(files|links|loader)\[\]\.(path|target|file)$`, `^rewritten\[`,
		// What differs between runs or machines.
		`\.(pid|sizeBytes|source)$`, `^subject\.path$`, `^(findings|unseen|skipped)\[`,
	}, "|"))
)

// factsOf turns a command's output into statements that a later release must also make.
// For a JSON object there is one for each value, so that keys can be added. Otherwise each line is one.
func factsOf(output string) []string {
	var facts []string
	var object map[string]any
	decoder := json.NewDecoder(strings.NewReader(output))
	decoder.UseNumber()
	if decoder.Decode(&object) == nil && strings.TrimSpace(output[decoder.InputOffset():]) == "" {
		facts = jsonFacts("", object)
	} else {
		for line := range strings.Lines(output) {
			facts = append(facts, strings.TrimSpace(line))
		}
	}
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(facts, func(fact string) bool {
		repeated := seen[fact]
		seen[fact] = true
		return repeated
	})
}

func jsonFacts(path string, value any) []string {
	var facts []string
	switch value := value.(type) {
	case nil:
		// A Go value that is unset promises nothing.
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			facts = append(facts, jsonFacts(strings.TrimPrefix(path+"."+key, "."), value[key])...)
		}
	case []any:
		if openLists.MatchString(path) {
			for _, item := range value {
				facts = append(facts, jsonFacts(path+"[]", item)...)
			}
			slices.Sort(facts)
			return append([]string{path + " is a list"}, facts...)
		}
		facts = append(facts, fmt.Sprintf("%s has length %d", path, len(value)))
		for i, item := range value {
			facts = append(facts, jsonFacts(fmt.Sprintf("%s[%d]", path, i), item)...)
		}
	default:
		if freeValues.MatchString(path) {
			return []string{path + " is a " + strings.ToLower(reflect.TypeOf(value).Name())}
		}
		if text, ok := value.(string); ok {
			return []string{fmt.Sprintf("%s = %q", path, text)}
		}
		return []string{fmt.Sprintf("%s = %v", path, value)}
	}
	return facts
}

// lostFacts returns those of the release's facts that are not among today's.
func lostFacts(released, today []string) []string {
	return slices.DeleteFunc(slices.Clone(released), func(fact string) bool { return slices.Contains(today, fact) })
}

func TestOutputMayOnlyGrow(t *testing.T) {
	t.Parallel()
	const released = `{"version": 1, "driverDir": "/a", "gpus": [{"index": 0}], "skipped": [], "warnings": [{"code": "shm", "message": "small"}]}`
	for _, c := range []struct{ old, changed, lost string }{
		{`"index": 0`, `"index": 0, "added": true`, ""},
		{`[{"code"`, `[{"code": "added"}, {"code"`, ""},
		{`"small"`, `"other words"`, ""},
		{`"/a"`, `"/b"`, ""},
		{`"version": 1`, `"version": 2`, "version = 1"},
		{`"version": 1`, `"version": "1"`, "version = 1"},
		{`"driverDir"`, `"driverDirectory"`, "driverDir is a string"},
		{`"small"`, `["small"]`, "warnings[].message is a string"},
		{`"shm"`, `"memory"`, `warnings[].code = "shm"`},
		{`{"index": 0}`, `{"index": 0}, {"index": 1}`, "gpus has length 1"},
		{`[]`, `null`, "skipped is a list"},
	} {
		lost := lostFacts(factsOf(released), factsOf(strings.Replace(released, c.old, c.changed, 1)))
		if got := strings.Join(lost, "; "); got != c.lost {
			t.Errorf("%s became %s: lost %q, want %q", c.old, c.changed, got, c.lost)
		}
	}
}
