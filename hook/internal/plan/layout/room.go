package layout

import (
	"errors"
	"fmt"
	"path"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// Vacant reports whether a mount on a directory of the image would hide nothing.
func (l *Layout) Vacant(dir string) bool {
	info := l.Stat(dir)
	switch {
	case info.Place != model.Layer || info.Type != model.TypeDirectory || dir == "/":
		return false
	case info.Exists:
		return l.Empty(dir)
	default:
		return !l.Image.MountsBelow(dir) && !l.Dangles(dir, info)
	}
}

// HasRoom reports whether files can be created in a directory of the image. On a
// read-only mount that takes a tmpfs, which must hide nothing.
func (l *Layout) HasRoom(dir string) bool {
	info := l.Stat(dir)
	if info.Place != model.Layer || info.Type != model.TypeDirectory || !info.Exists && l.Dangles(dir, info) {
		return false
	}
	return !l.Image.ReadOnly() || l.Vacant(info.Path)
}

// MakeRoom is HasRoom, and also plans the tmpfs if one is needed.
func (l *Layout) MakeRoom(dir string) bool {
	room := l.HasRoom(dir)
	if room && l.Image.ReadOnly() {
		l.MountTmpfs(model.Operation{
			Path: l.Stat(dir).Path, Reason: "makes room on the read-only root", OnFailure: model.OnFailure{Warning: "folder"},
		})
	}
	return room
}

// CanMountOn reports whether a directory exists or can be made, and a mount on it would hide nothing.
func (l *Layout) CanMountOn(dir string) bool {
	return l.Vacant(dir) && (l.Exists(dir) || l.HasRoom(path.Dir(dir)))
}

// MakeRoomToMount is CanMountOn, and also plans the tmpfs in which the directory can be made, if one is needed.
func (l *Layout) MakeRoomToMount(dir string) bool {
	return l.Vacant(dir) && (l.Exists(dir) || l.MakeRoom(path.Dir(dir)))
}

// ErrTaken is wrapped by an error of ClaimName if the container has a file of that name.
var ErrTaken = errors.New("is the container's own")

// ClaimName makes room for a link outside our directories, or says why there can be none. A name
// is free if it holds nothing, a link of ours, or what NVIDIA's toolkit leaves behind:
// an empty file, or a link to one or to nothing.
func (l *Layout) ClaimName(file, target string) error {
	old := l.Image.Readlink(file)
	if old == target {
		return nil
	}
	info := l.Stat(file)
	leftover := info.IsRegular() && info.Size == 0 && info.Place == model.Layer
	switch {
	case info.Exists && !leftover && !l.InOurDirs(old):
		return fmt.Errorf("%s %w", file, ErrTaken)
	case info.Place == model.Scratch && !info.ReadOnly:
	case info.Place != model.Layer && old == "":
		return fmt.Errorf("%s is in a volume, or cannot be reached", file)
	case !l.MakeRoom(path.Dir(file)):
		return fmt.Errorf("%s is on a read-only mount, or its folder cannot be made", file)
	}
	return nil
}

// OfferLink plans a link if its name can be claimed.
func (l *Layout) OfferLink(file, target, reason string) error {
	err := l.ClaimName(file, target)
	if err == nil {
		l.Add(l.Link(file, target, reason))
	}
	return err
}
