package procfs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzModuleFiles(f *testing.F) {
	f.Add("NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.261.03  Sat Jun 14\n")
	f.Add("Model: \t\t A100\nGPU UUID: \t GPU-????\nDevice Minor: \t 2\nGPU Excluded:\t No\n")
	root := Root(f.TempDir())
	f.Fuzz(func(t *testing.T, text string) {
		for _, file := range []string{root.driver("version"), root.driver("gpus/a/information")} {
			if os.MkdirAll(filepath.Dir(file), 0o700) != nil || os.WriteFile(file, []byte(text), 0o600) != nil {
				t.Fatal("cannot write", file)
			}
		}
		version, card := root.ModuleVersion(), root.Card("a")
		if strings.Trim(version, "0123456789.") != "" || strings.ContainsAny(card.UUID, "?\n") || !strings.Contains(text, card.Model) {
			t.Errorf("got %q and %+v", version, card)
		}
	})
}
