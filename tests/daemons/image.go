package daemons

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"sync"
	"testing"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// An Image is an image of one layer, whose command sleeps.
type Image struct {
	// Name starts with "localhost/" and has a tag, so that every engine spells it alike.
	Name string
	// Root is its files; the default is assets.GlibcImage.
	Root *assets.Asset
	// Env is added to its PATH.
	Env []string
}

// Plain is the name of an image that every engine gets. It asks for nothing,
// and is also the pause image of pods.
const Plain = "localhost/plain:1"

// load feeds Plain and the images to a command that reads the format of "docker save".
func load(t testing.TB, h *simtest.Host, c simhost.Cmd, images []Image) {
	t.Helper()
	archive, err := pack(append([]Image{{Name: Plain}}, images...))
	simtest.Check(t, err)
	c.Stdin = archive
	simtest.Check(t, h.With(t).Run(c).Err())
}

func pack(images []Image) (*bytes.Buffer, error) {
	files := map[string][]byte{}
	add := func(data []byte, suffix string) (name, digest string) {
		sum := fmt.Sprintf("%x", sha256.Sum256(data))
		files[sum+suffix] = data
		return sum + suffix, "sha256:" + sum
	}
	type object = map[string]any
	var manifest []object
	for _, image := range images {
		data, err := layer(cmp.Or(image.Root, assets.GlibcImage))
		if err != nil {
			return nil, fmt.Errorf("pack image %s: %w", image.Name, err)
		}
		layerFile, digest := add(data, ".tar")
		config, err := json.Marshal(object{
			"architecture": runtime.GOARCH, "os": "linux", "history": []object{{}},
			"rootfs": object{"type": "layers", "diff_ids": []string{digest}},
			"config": object{
				"Env": append([]string{"PATH=/usr/sbin:/usr/bin"}, image.Env...),
				"Cmd": []string{"sleep", "inf"}, "StopSignal": "SIGKILL",
			},
		})
		if err != nil {
			return nil, err
		}
		configFile, _ := add(config, ".json")
		manifest = append(manifest, object{"Config": configFile, "RepoTags": []string{image.Name}, "Layers": []string{layerFile}})
	}
	var err error
	if files["manifest.json"], err = json.Marshal(manifest); err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for name, data := range files {
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(data); err != nil {
			return nil, err
		}
	}
	return &archive, w.Close()
}

// layers holds, for each asset, a function that returns its tar file.
var layers sync.Map

func layer(root *assets.Asset) ([]byte, error) {
	once, _ := layers.LoadOrStore(root, sync.OnceValues(func() ([]byte, error) {
		dir, err := root.Dir()
		if err != nil {
			return nil, err
		}
		// Character set converters are half of a small image.
		data, err := exec.Command("tar", "-C", dir, "--exclude=gconv", "-c", ".").Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			err = fmt.Errorf("tar: %w: %s", err, exit.Stderr)
		}
		return data, err
	}))
	return once.(func() ([]byte, error))()
}
