package plan_test

import (
	"cmp"
	"debug/elf"
	"maps"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/gpuhook/gpuhook/hook/internal/elffile/elftest"
	"github.com/gpuhook/gpuhook/hook/internal/ldcache"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/hook/internal/plan"
	"github.com/gpuhook/gpuhook/hook/internal/rootfs"
	"github.com/gpuhook/gpuhook/spec"
)

// file is one entry of an image. A name that ends in a slash is a directory's.
type file struct {
	Link, Text string
	ELF        *elftest.Object
	// Cache makes a loader cache that lists these files.
	Cache []string
	// Owner is as the container numbers it.
	Owner [2]uint32
	Mode  uint32
	// Absent takes an entry out of the image that the case starts from.
	Absent, device bool
}

// image is the real reader over a temporary directory. It takes owners, modes and
// mounts from the case, since only root could give the files those.
type image struct {
	*rootfs.Unmounted
	t        *testing.T
	dir      string
	files    map[string]file
	ids      model.IDs
	readOnly bool
	// mounts is set once the spec's mounts are in place, and says what kind each is.
	mounts *rootfs.Unmounted
}

func (c testCase) newImage(t *testing.T, in plan.Input) image {
	var files map[string]file
	check(toml.Unmarshal(must(os.ReadFile("testdata/images/"+cmp.Or(c.Image, "debian")+".toml")), &files))
	maps.Copy(files, c.Files)
	im := image{t: t, dir: t.TempDir(), files: map[string]file{}, ids: in.IDs, readOnly: c.ReadOnlyMount}
	for name, f := range files {
		if !f.Absent {
			im.add(name, f)
		}
	}
	im.Unmounted = must(rootfs.OpenUnmounted(im.dir, in.Bundle.Config.Mounts))
	t.Cleanup(im.Close)
	return im
}

func (im image) add(name string, f file) {
	im.files[path.Clean(name)] = f
	check(os.MkdirAll(path.Dir(im.dir+name), 0o755))
	content := []byte(f.Text)
	if f.ELF != nil {
		content = f.ELF.Bytes()
	}
	flags, _ := ldcache.Flags(elf.EM_X86_64)
	for _, library := range f.Cache {
		content = must(ldcache.Merge(content, []ldcache.Entry{{Name: path.Base(library), Path: library, Flags: flags}}, nil))
	}
	if f.Link != "" {
		check(os.Symlink(f.Link, im.dir+name))
	} else if !strings.HasSuffix(name, "/") {
		check(os.WriteFile(im.dir+name, content, 0o644))
	}
}

// mounted returns the image as a hook finds it, with the runtime's mount points and device nodes.
func (im image) mounted(b *spec.Bundle) image {
	for _, m := range b.Config.Mounts {
		point := must(im.Unmounted.Stat(m.Destination)).Real
		if _, listed := im.files[point]; !listed {
			im.add(point+"/", file{})
		}
	}
	for _, d := range b.Config.Linux.Devices {
		im.add(d.Path, file{Mode: 0o666, device: true})
	}
	im.add(model.ProcDriverDir+"/", file{})
	im.mounts, im.Unmounted = im.Unmounted, must(rootfs.OpenUnmounted(im.dir, nil))
	im.t.Cleanup(im.Close)
	return im
}

func (im image) ReadOnly() bool { return im.readOnly }

func (im image) Stat(name string) (model.FileInfo, error) {
	info, err := im.Unmounted.Stat(name)
	if err != nil || info.Assumed {
		return info, err
	}
	f := im.files[info.Real]
	info.UID, _ = im.ids.UIDs.Outer(f.Owner[0])
	info.GID, _ = im.ids.GIDs.Outer(f.Owner[1])
	if info.Mode = cmp.Or(f.Mode, 0o755); f.device {
		info.Type = model.TypeCharDevice
	}
	if im.mounts != nil {
		mount := must(im.mounts.Stat(info.Real))
		info.Place, info.NoExec, info.ReadOnly = mount.Place, mount.NoExec, mount.ReadOnly
	}
	return info, nil
}
