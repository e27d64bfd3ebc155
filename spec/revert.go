package spec

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"unicode/utf8"
)

// recordVariable, in the env of a hook entry, holds the record of the edits
// that came with that entry, as JSON.
const recordVariable = "GPUHOOK_ADDED="

// A record has a digest for each entry that was added to a list. runc encodes
// and decodes a hook's env several times, so copies of them would slow it.
type record struct {
	Env, Devices, Rules []uint32
	ShmSize, ShmSizeWas string `json:",omitempty"`
}

// Revertible returns the edits with a record of themselves, so that Revert can
// take them out of a bundle that is started again with another request.
// It is exported for gpuhook's own commands.
func (e Edits) Revertible() (Edits, error) {
	if e.Stage == "" {
		return e, nil
	}
	text, err := json.Marshal(record{digests(e.Env), digests(e.Devices), digests(e.Rules), e.ShmSize, e.ShmSizeWas})
	if err != nil {
		return e, fmt.Errorf("record edits: %w", err)
	}
	e.Hook.Env = append(slices.Clip(e.Hook.Env), recordVariable+string(text))
	return e, nil
}

// Revert takes out edits that were made Revertible, and reports whether there
// were any. An entry that was changed since then stays.
// It is exported for gpuhook's own commands.
func (b *Bundle) Revert() (bool, error) {
	for _, stage := range stages {
		for i, hook := range b.hooksAt(stage) {
			at := slices.IndexFunc(hook.Env, func(v string) bool { return strings.HasPrefix(v, recordVariable) })
			if at < 0 || !runs(hook, HookName) {
				continue
			}
			var r record
			if err := json.Unmarshal([]byte(hook.Env[at][len(recordVariable):]), &r); err != nil {
				return false, fmt.Errorf("read the record of earlier edits in hooks.%s[%d]; delete that entry: %w", stage, i, err)
			}
			doc := document{raw: b.raw}
			doc.remove("process.env", lastIndexes(b.Config.Process.Env, r.Env))
			doc.remove("linux.devices", lastIndexes(b.Config.Linux.Devices, r.Devices))
			doc.remove("linux.resources.devices", lastIndexes(b.Config.Linux.Resources.Devices, r.Rules))
			doc.remove("hooks."+string(stage), []int{i})
			doc.replaceShmOption(b.Config.Mounts, r.ShmSize, r.ShmSizeWas)
			if doc.err == nil {
				doc.err = b.parse(doc.raw)
			}
			if doc.err != nil {
				return true, fmt.Errorf("edit spec: %w", doc.err)
			}
			return true, nil
		}
	}
	return false, nil
}

// digest is the same for an entry however the file spells it.
func digest(entry any) uint32 {
	// A byte that is not UTF-8 comes back from the file as U+FFFD.
	if text, ok := entry.(*string); ok && !utf8.ValidString(*text) {
		entry = string([]rune(*text))
	}
	sum := fnv.New32a()
	_ = json.NewEncoder(sum).Encode(entry) // Strings and numbers always encode.
	return sum.Sum32()
}

func digests[T any](list []T) []uint32 {
	sums := make([]uint32, len(list))
	for i := range list {
		sums[i] = digest(&list[i])
	}
	return sums
}

// lastIndexes finds each of added in list, searching from the end, where Apply put it.
func lastIndexes[T any](list []T, added []uint32) []int {
	sought := map[uint32]int{}
	for _, sum := range added {
		sought[sum]++
	}
	var found []int
	for i := len(list) - 1; i >= 0 && len(found) < len(added); i-- {
		if sum := digest(&list[i]); sought[sum] > 0 {
			sought[sum]--
			found = append(found, i)
		}
	}
	return found
}
