package hook

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuhook/gpuhook/hook/internal/compatnote"
	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/spec"
)

const (
	compatDir      = "/usr/local/cuda/compat"
	maxCompatFiles = 256
)

// placeCompat links the image's forward-compatibility libraries into our
// folder, if they should win over the host's. Nothing of the image's is ever
// mounted, and our folder is first in the cache and on a CUDA image's
// LD_LIBRARY_PATH, so the links decide.
func (p *planner) placeCompat() []library {
	if !slices.ContainsFunc(p.driverFiles, func(f driver.File) bool { return f.Soname == "libcuda.so.1" && !f.Is32 }) {
		return nil
	}
	dir := compatDir
	names, _ := p.root.List(dir, maxCompatFiles)
	// NGC's images keep them a level down, for a start script that a container's own command skips.
	if slices.Contains(names, "lib.real") && !slices.Contains(names, "libcuda.so.1") {
		dir += "/lib.real"
		names, _ = p.root.List(dir, maxCompatFiles)
	}
	var versions []string
	for _, name := range names {
		if version, ok := strings.CutPrefix(name, "libcuda.so."); ok && strings.Contains(version, ".") && p.root.Readlink(dir+"/"+name) == "" {
			versions = append(versions, version)
		}
	}
	if len(versions) == 0 {
		return nil
	}
	if err := p.checkCompat(dir, versions); err != nil {
		p.skip("compat", "the host's libcuda is used, not the one in %s: %v", dir, err)
		return nil
	}

	// The host's sonames come first, as a bare compat package has no such links.
	var libraries []library
	add := func(name, file string) {
		if slices.ContainsFunc(libraries, func(l library) bool { return l.name == name }) {
			return
		}
		l := library{name: name, compat: dir + "/" + file}
		libraries = append(libraries, l)
		p.Links = append(p.Links, Link{Path: p.pathOf(l), Target: l.compat, Reason: "the image's compat copy is newer and supports this driver and GPU"})
	}
	for _, f := range p.driverFiles {
		stem, _, _ := strings.Cut(f.Soname, ".so.")
		if file := stem + ".so." + versions[0]; !f.Is32 && f.Soname != f.Name && slices.Contains(names, file) {
			add(f.Soname, file)
		}
	}
	for _, name := range names {
		if strings.HasPrefix(name, "lib") && strings.Contains(name, ".so") && p.stat(dir+"/"+name).IsRegular() {
			add(name, name)
		}
	}
	return libraries
}

// checkCompat says why the compat libcuda must not be used, if it must not.
func (p *planner) checkCompat(dir string, versions []string) error {
	version, host := versions[0], p.DriverVersion
	switch {
	case !p.host.Settings.Driver.ForwardCompat:
		return errors.New("[driver] forward-compat is off")
	case len(versions) > 1:
		return fmt.Errorf("that folder has several, %.100q", versions)
	case p.driver.Platform != driver.Linux:
		return fmt.Errorf("compat libraries cannot be checked against a %s driver", p.driver.Platform)
	case spec.CompareVersions(version, host) <= 0:
		return fmt.Errorf("%.40q is not newer than %s", version, host)
	}
	file := dir + "/libcuda.so." + version
	if _, machine := p.readELF(file); machine != p.driver.Machine {
		return errors.New("it is not a library for this architecture")
	}
	var note compatnote.Note
	err := p.root.ReadAt(file, func(f io.ReaderAt) (err error) {
		note, err = compatnote.Read(f)
		return err
	})
	if unread, ok := errors.AsType[*fs.PathError](err); ok {
		return unread.Err
	}
	major, _, _ := strings.Cut(host, ".")
	if branch, _ := strconv.Atoi(major); !slices.Contains(note.Branches, branch) {
		return fmt.Errorf("it supports the driver branches %.100s, not %s", fmt.Sprint(note.Branches), major)
	}
	for _, gpu := range p.GPUs {
		if !slices.Contains(note.Brands, gpu.Brand) {
			return fmt.Errorf("it does not support %s, whose brand is %s", nameGPU(gpu), gpu.BrandName())
		}
	}
	return nil
}
