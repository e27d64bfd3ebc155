package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/elffile"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/nvml"
	"github.com/gpuhook/gpuhook/spec"
)

const (
	compatDir      = "/usr/local/cuda/compat"
	maxCompatFiles = 256
)

// Compat returns the image's forward-compatibility libraries if they should win over
// the driver's. allowed is [driver] forward-compat.
func (l Loader) Compat(d *model.Driver, gpus []nvml.GPU, allowed bool) (libraries []Library) {
	if !slices.ContainsFunc(d.Files, func(f model.DriverFile) bool { return f.Soname == "libcuda.so.1" && !f.Is32 }) {
		return nil
	}
	image, dir := l.Tree.Image, compatDir
	names, _ := image.List(dir, maxCompatFiles)
	// NGC's images keep them a level down, for a start script that a container's own command skips.
	if slices.Contains(names, "lib.real") && !slices.Contains(names, "libcuda.so.1") {
		dir += "/lib.real"
		names, _ = image.List(dir, maxCompatFiles)
	}
	var versions []string
	for _, name := range names {
		if version, ok := strings.CutPrefix(name, "libcuda.so."); ok && strings.Contains(version, ".") && image.Readlink(dir+"/"+name) == "" {
			versions = append(versions, version)
		}
	}
	var err error
	switch {
	case len(versions) == 0:
		return nil
	case !allowed:
		err = errors.New("[driver] forward-compat is off")
	case len(versions) > 1:
		err = fmt.Errorf("that folder has several, %.100q", versions)
	case d.Platform != model.Linux:
		err = fmt.Errorf("compat libraries cannot be checked against a %s driver", d.Platform)
	case spec.CompareVersions(versions[0], l.Version) <= 0:
		err = fmt.Errorf("%.40q is not newer than %s", versions[0], l.Version)
	default:
		err = l.checkCompatNote(dir+"/libcuda.so."+versions[0], gpus)
	}
	if err != nil {
		l.Notes.Skip("compat", "the host's libcuda is used, not the one in %s: %v", dir, err)
		return nil
	}

	add := func(name, file string) {
		if !slices.ContainsFunc(libraries, func(lib Library) bool { return lib.Name == name }) {
			libraries = append(libraries, Library{Name: name, Compat: dir + "/" + file})
		}
	}
	// The host's sonames come first, as a bare compat package has no such links.
	for _, f := range d.Files {
		stem, _, _ := strings.Cut(f.Soname, ".so.")
		if file := stem + ".so." + versions[0]; !f.Is32 && f.Soname != f.Name && slices.Contains(names, file) {
			add(f.Soname, file)
		}
	}
	for _, name := range names {
		if strings.HasPrefix(name, "lib") && strings.Contains(name, ".so") && l.Tree.Stat(dir+"/"+name).IsRegular() {
			add(name, name)
		}
	}
	return libraries
}

// checkCompatNote says why a compat libcuda does not fit the driver or the GPUs, if it does not.
func (l Loader) checkCompatNote(file string, gpus []nvml.GPU) error {
	if l.Tree.MachineOf(file) != l.Arch.Machine {
		return errors.New("it is not a library for this architecture")
	}
	var note elffile.CompatNote
	err := l.Tree.ReadELF(file, func(f *elffile.File) (err error) {
		note, err = f.CompatNote()
		return err
	})
	if unread, ok := errors.AsType[*fs.PathError](err); ok {
		return unread.Err
	}
	major, _, _ := strings.Cut(l.Version, ".")
	if branch, _ := strconv.Atoi(major); !slices.Contains(note.Branches, branch) {
		return fmt.Errorf("it supports the driver branches %.100s, not %s", fmt.Sprint(note.Branches), major)
	}
	for _, gpu := range gpus {
		if !slices.Contains(note.Brands, gpu.Brand) {
			return fmt.Errorf("it does not support %s, whose brand is %s", model.NameGPU(gpu), gpu.BrandName())
		}
	}
	return nil
}

// WarnCompatUnchecked says that the compat libraries are passed over, as the GPUs' brands are not known.
func (l Loader) WarnCompatUnchecked(why error) {
	l.Notes.Warn("compat", "the host's libcuda is used, as the one in %s cannot be checked against the GPUs: %v", compatDir, why)
}
