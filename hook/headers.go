package hook

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/gpuhook/gpuhook/hook/internal/hostfile"
)

// Headers returns the host's nvtx3 folder, and why containers get that one.
func (h *Host) Headers() (dir, reason string, err error) {
	has := func(dir string) bool {
		info, err := os.Stat(filepath.Join(dir, filepath.Base(mainHeader)))
		return err == nil && info.Mode().IsRegular()
	}
	if folder := h.Settings.NVTX.Folder; folder != "" {
		// The setting may name nvtx3 itself. Any other folder could hold more than headers.
		for _, dir := range []string{filepath.Join(folder, "nvtx3"), folder} {
			if filepath.Base(dir) == "nvtx3" && has(dir) {
				return dir, "[nvtx] folder", nil
			}
		}
		return "", "", fmt.Errorf("[nvtx] folder is %s, which has no %s", folder, mainHeader)
	}
	for _, include := range []string{"/usr/local/cuda/include", "/opt/cuda/include", "/usr/include"} {
		if has(include + "/nvtx3") {
			return include + "/nvtx3", "the host's CUDA toolkit", nil
		}
	}
	packaged := []string{"/usr/share/gpuhook/include/nvtx3"}
	if beside, err := h.Program("../share/gpuhook/include/nvtx3"); err == nil {
		packaged = append(packaged, beside)
	}
	for _, dir := range packaged {
		if has(dir) {
			return dir, "the gpuhook-nvtx package", nil
		}
	}
	return "", "", errors.New("neither the image nor the host has them; install gpuhook-nvtx on the host, or set [nvtx] folder")
}

// readHostHeader returns a directory's names, or a file's content. It reuses
// buffer, because fresh memory costs a start more than the reading does.
func readHostHeader(file string, limit int64, buffer *[]byte) (data []byte, names []string, err error) {
	f, err := hostfile.Open(file, syscall.O_RDONLY|syscall.O_NONBLOCK)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, nil, err
	case info.IsDir():
		names, err = f.Readdirnames(-1)
		return nil, names, err
	case !info.Mode().IsRegular() || info.Size() > limit:
		return nil, nil, fmt.Errorf("%s is not a regular file, or takes the headers past the limit of %d MiB", file, maxHeaderBytes>>20)
	}
	// One byte more keeps an empty file's content from being nil.
	*buffer = slices.Grow(*buffer, int(info.Size())+1)
	data = (*buffer)[:info.Size()]
	_, err = io.ReadFull(f, data)
	return data, nil, err
}
