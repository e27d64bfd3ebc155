package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gpuhook/gpuhook/hook/internal/model"
)

// Headers returns the host's nvtx3 directory, and why containers get that one.
func (h *Host) Headers() (dir, reason string, err error) {
	has := func(dir string) bool {
		info, err := os.Stat(filepath.Join(dir, filepath.Base(model.MainHeader)))
		return err == nil && info.Mode().IsRegular()
	}
	if folder := h.Settings.NVTX.Folder; folder != "" {
		// The setting may name nvtx3 itself. Any other directory could hold more than headers.
		for _, dir := range []string{filepath.Join(folder, "nvtx3"), folder} {
			if filepath.Base(dir) == "nvtx3" && has(dir) {
				return dir, "[nvtx] folder", nil
			}
		}
		return "", "", fmt.Errorf("[nvtx] folder is %s, which has no %s", folder, model.MainHeader)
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
