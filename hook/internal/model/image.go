package model

import (
	"io"
	"strings"
)

// Image is read-only access to a container's files, before or after the runtime
// has made the spec's mounts. Paths are the container's, and links are resolved
// inside its root.
type Image interface {
	// Stat describes the file that a path leads to. A missing file is no error.
	Stat(file string) (FileInfo, error)
	// Readlink returns the target of a link, or "" for any other file.
	Readlink(file string) string
	// ReadFile reads a regular file of at most limit bytes.
	ReadFile(file string, limit int64) ([]byte, error)
	// ReadAt passes a regular file to use, which reads the parts that it needs.
	ReadAt(file string, use func(io.ReaderAt) error) error
	// List returns up to limit names in a directory, sorted.
	List(dir string, limit int) ([]string, error)
	// UserAccess asks the kernel, where that is possible, whether the process may use a path as access(2)'s mode says.
	UserAccess(file string, mode uint32) (allowed, known bool)
	// MountsBelow reports whether the runtime has yet to mount something on or under a path.
	MountsBelow(dir string) bool
	// ReadOnly reports whether the root is on a read-only mount already.
	ReadOnly() bool
}

// Place is the kind of mount that holds a file. It decides what we may do there.
type Place int

const (
	// Volume is any mount of the user's. We act there with the process's credentials, and mount nothing.
	Volume Place = iota
	// Scratch is a Volume that is a tmpfs made for this container alone.
	Scratch
	// Kernel is proc, sys or cgroup, where we do nothing.
	Kernel
	// Reserved is a tmpfs of ours that is written only through its own descriptor,
	// so that no link of the image's can steer anything into it.
	Reserved
	// Layer is the root's own mount.
	Layer
	// Dev is the tmpfs that the runtime made for /dev.
	Dev
	// Ours is a tmpfs that we made.
	Ours
)

// Own reports whether we may act as root, and mount, in that place.
func (p Place) Own() bool { return p >= Layer }

// IsVolume reports whether the place is a mount of the user's.
func (p Place) IsVolume() bool { return p <= Scratch }

// FileType is the type bits of a file's mode, as stat(2) gives them.
type FileType uint32

// The types that the planner tells apart.
const (
	TypeCharDevice FileType = 0o020000
	TypeDirectory  FileType = 0o040000
	TypeRegular    FileType = 0o100000
)

// The modes of Image.UserAccess.
const (
	Search = 1
	Write  = 2
)

// ProcDriverDir is where the kernel module describes itself and every GPU.
const ProcDriverDir = "/proc/driver/nvidia"

// MainHeader is the NVTX header that programs include, and by which a copy of them is recognised.
const MainHeader = "nvtx3/nvToolsExt.h"

// Sticky is the mode bit that lets only a file's owner remove it from a directory.
const Sticky = 0o1000

// FileID tells one file from all others.
type FileID struct{ Device, Inode uint64 }

// FileInfo describes a file, or if it is missing, the nearest directory above it.
type FileInfo struct {
	Exists bool
	// Path is the part of the path that the other fields describe, and Real is Path with its links resolved.
	Path, Real string
	Place      Place
	Type       FileType
	Ownership
	ID   FileID
	Size int64
	// NoExec and ReadOnly describe the mount, in a volume.
	NoExec, ReadOnly bool
	// Assumed is set under a mount that the runtime has yet to make. Only the
	// paths, the place and the mount's options are known there.
	Assumed bool
}

// IsDir reports whether the file exists and is a directory.
func (i FileInfo) IsDir() bool { return i.Exists && i.Type == TypeDirectory }

// IsRegular reports whether the file exists and is a regular file.
func (i FileInfo) IsRegular() bool { return i.Exists && i.Type == TypeRegular }

// Within reports whether a clean path is dir or lies below it. Nothing lies in the directory "".
func Within(file, dir string) bool {
	return dir != "" && strings.HasPrefix(file, dir) && (len(file) == len(dir) || file[len(dir)] == '/' || dir == "/")
}

// The directories that are ours in a container.
const (
	// RootDir holds the driver's read-only mounts. Scripts change the owner or mode
	// of whole trees such as /usr/local, so it is in none of them. Nor is it in /dev,
	// which a sandbox inside the container replaces.
	RootDir = "/.gpuhook"
	// DevDir holds the report. It can be made without a write to the root.
	DevDir = "/dev/gpuhook"
	// UsualDir is on the PATH and LD_LIBRARY_PATH of CUDA images. It gets links
	// to the driver, or if the container has files of its own there, SpareDir does.
	UsualDir = "/usr/local/nvidia"
	SpareDir = "/usr/local/gpuhook"
)

// OurDirs lists where a prepared container can have a tmpfs of ours. One that
// was started by an earlier release has it under /usr/local.
var OurDirs = [...]string{DevDir, RootDir, SpareDir, UsualDir}
