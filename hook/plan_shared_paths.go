package hook

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
)

// getenv returns a variable as the process will have it.
func (p *planner) getenv(key string) string {
	for _, entry := range p.Env {
		if value, ok := strings.CutPrefix(entry, key+"="); ok && p.editsSpec {
			return value
		}
	}
	return p.bundle.Getenv(key)
}

// toolDir returns the folder in which a tool will look, or "" if it has none.
func (p *planner) toolDir(t cacheTool) (string, error) {
	switch value := p.getenv(t.variable); {
	case path.IsAbs(value):
		return path.Join(value, t.below), nil
	case value != "":
		return "", fmt.Errorf("%s=%.100q is not an absolute path", t.variable, value)
	case t.shared == inductor:
		return p.inductorDefault()
	}
	return p.toolDefault(t), nil
}

// userFromEnv returns the user's name as Python's getpass takes it from the environment, or "".
func (p *planner) userFromEnv() string {
	return cmp.Or(p.getenv("LOGNAME"), p.getenv("USER"), p.getenv("LNAME"), p.getenv("USERNAME"))
}

// inductorDefault names the user as Python's getpass does, and failing that, as PyTorch does.
func (p *planner) inductorDefault() (string, error) {
	name := cmp.Or(p.userFromEnv(), p.image.name, fmt.Sprint("uid_", p.bundle.Config.Process.User.UID))
	name = strings.Map(func(c rune) rune {
		if strings.ContainsRune(`\/:*?"<>|`, c) {
			return '_'
		}
		return c
	}, name)
	if dir := cmp.Or(p.caches.tempDir, p.ownTempDir()); dir != "" {
		return path.Join(dir, "torchinductor_"+name), nil
	}
	return "", errors.New("no temporary folder is writable; set TORCHINDUCTOR_CACHE_DIR")
}

// neverShared lists the paths that no shared folder may be, or hold.
func (p *planner) neverShared() []wantedCache {
	var list []wantedCache
	add := func(what string, dirs ...string) {
		for _, dir := range dirs {
			list = append(list, wantedCache{dir: p.realPath(dir), reason: what})
		}
	}
	const huggingFace = "Hugging Face's files, which include a login token"
	homes := []string{p.expand(cmp.Or(p.getenv("XDG_CACHE_HOME"), "~/.cache") + "/huggingface")}
	if dir := p.getenv("HF_HOME"); dir != "" {
		homes = append(homes, p.expand(dir))
	}
	for _, home := range homes {
		add(huggingFace, home, home+"/hub", home+"/token", home+"/stored_tokens")
	}
	for _, key := range []string{"HF_TOKEN_PATH", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_ASSETS_CACHE", "HF_XET_CACHE", "HF_DATASETS_CACHE", "TRANSFORMERS_CACHE"} {
		if value := p.getenv(key); value != "" {
			add(huggingFace, p.expand(value))
		}
	}
	add("the home folder", p.image.home)
	add("the temporary or the working folder", p.tempDirs()...)
	ours := slices.Concat(p.covered, []string{p.reportDir, p.DriverDir})
	for _, l := range p.Links {
		ours = append(ours, l.Path)
	}
	for _, f := range p.Files {
		ours = append(ours, f.Path)
	}
	for _, f := range p.loaderFiles {
		ours = append(ours, f.Path)
	}
	for _, file := range ours {
		if file != "" && !p.inOurFolders(path.Dir(file)) {
			list = append(list, wantedCache{dir: path.Join(p.realPath(path.Dir(file)), path.Base(file)), reason: "files that gpuhook adds"})
		}
	}
	return list
}

// expand reads a path as Hugging Face does, with "~" and variables.
func (p *planner) expand(value string) string {
	if value == "~" || strings.HasPrefix(value, "~/") {
		value = p.image.home + value[1:]
	}
	// Without a limit, a value could name a long variable thousands of times.
	left := 16
	return p.absolute(os.Expand(value, func(key string) string {
		if left--; left >= 0 {
			if value, set := p.bundle.LookupEnv(key); set {
				return value
			}
		}
		if key == "HOME" {
			return p.image.home
		}
		return "$" + key
	}))
}
