package plan

import (
	"cmp"
	"strings"

	"github.com/docker/go-units"

	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/spec"
)

// DefaultShm is the size that every engine gives /dev/shm unless told otherwise.
const DefaultShm = 64 << 20

// EnlargeShm is the advice for a /dev/shm that is too small.
const EnlargeShm = "pass --shm-size, mount a larger memory volume there, or set [shm] size for the shim"

// shmOption returns the option that sets the size of /dev/shm. Only a tmpfs of the container's own has one.
func shmOption(b *spec.Bundle) (option string) {
	m, _ := b.MountAt("/dev/shm")
	for _, o := range m.Options {
		if m.Type == "tmpfs" && strings.HasPrefix(o, "size=") {
			option = o
		}
	}
	return option
}

// ShmSize returns the size that /dev/shm will have after some edits, or 0 if that
// is not known. onHost is model.Facts.ShmSize.
func ShmSize(b *spec.Bundle, edits spec.Edits, onHost int64) int64 {
	value, sized := strings.CutPrefix(cmp.Or(edits.ShmSize, shmOption(b)), "size=")
	if !sized {
		return onHost
	}
	size, _ := units.RAMInBytes(value) // A share of the memory, as in 50%, is not known.
	return size
}

// CheckShm warns of the default size where NCCL will outgrow it: it maps about
// 10 MB for each connection between GPUs.
func CheckShm(notes *model.Notes, gpus int, size int64) {
	if gpus >= 2 && size == DefaultShm {
		notes.Warn("shm-small", "/dev/shm has the default 64 MB, too little for NCCL or DataLoader workers with %d GPUs; %s", gpus, EnlargeShm)
	}
}
