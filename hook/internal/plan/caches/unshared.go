package caches

import (
	"cmp"
	"path"
	"regexp"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// whyNotShared says why a directory must not be shared, or returns "".
func (p *Planner) whyNotShared(dir string, private []wantedDir) string {
	for _, w := range private {
		if model.Within(w.path, dir) {
			return "would hold " + w.reason + "; give the tool a folder of its own"
		}
	}
	switch t, info := p.tree, p.tree.Stat(dir); {
	case info.Path == "" || t.InOurDirs(dir) || info.Place == model.Kernel || info.Place == model.Dev:
		return "is no place for a cache"
	case info.Place != model.Layer || t.Image.MountsBelow(dir):
		return "is in a mount of the user's, or holds one"
	case p.protected(dir) != "":
		return p.protected(dir)
	case !t.Vacant(dir):
		return "would hide files of the container's"
	case !t.CanMountOn(dir):
		return "cannot be made on a read-only mount; add that folder to the image"
	}
	return ""
}

// neverShared lists the paths that no shared directory may be, or hold.
func (p *Planner) neverShared() (list []wantedDir) {
	t := p.tree
	add := func(what string, dirs ...string) {
		for _, dir := range dirs {
			list = append(list, wantedDir{path: t.Follow(dir), reason: what})
		}
	}
	const huggingFace = "Hugging Face's files, which include a login token"
	homes := []string{p.expand(cmp.Or(t.Getenv("XDG_CACHE_HOME"), "~/.cache") + "/huggingface")}
	if dir := t.Getenv("HF_HOME"); dir != "" {
		homes = append(homes, p.expand(dir))
	}
	for _, home := range homes {
		add(huggingFace, home, home+"/hub", home+"/token", home+"/stored_tokens")
	}
	for _, key := range []string{"HF_TOKEN_PATH", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_ASSETS_CACHE", "HF_XET_CACHE", "HF_DATASETS_CACHE", "TRANSFORMERS_CACHE"} {
		if value := t.Getenv(key); value != "" {
			add(huggingFace, p.expand(value))
		}
	}
	add("the home folder", p.user.home)
	add("the temporary or the working folder", p.tempDirs()...)
	for _, op := range t.Operations() {
		if dir := path.Dir(op.Path); (op.Role != "" || op.Action == model.MountTmpfs) && !t.InOurDirs(dir) {
			list = append(list, wantedDir{path: path.Join(t.Follow(dir), path.Base(op.Path)), reason: "files that gpuhook adds"})
		}
	}
	return list
}

// expand reads a path as Hugging Face does, with "~" and Python's pattern for variables.
func (p *Planner) expand(value string) string {
	if value == "~" || strings.HasPrefix(value, "~/") {
		value = p.user.home + value[1:]
	}
	// Without a limit, a value could name a long variable thousands of times.
	left := 16
	return p.tree.Absolute(regexp.MustCompile(`\$(\w+|\{[^}]*\})`).ReplaceAllStringFunc(value, func(reference string) string {
		key := strings.Trim(reference, "${}")
		if left--; left >= 0 {
			if value, set := p.tree.Bundle.LookupEnv(key); set {
				return value
			}
		}
		if key == "HOME" {
			return p.user.home
		}
		return reference
	}))
}
