// Command fetch fills the asset cache ahead of the tests. Given a name, it
// fetches only that, and prints the folder that holds its programs or headers.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/gpuhook/gpuhook/tests/assets"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) == 1 {
		if err := assets.Fetch(assets.ForTests...); err != nil {
			log.Fatal(err)
		}
		return
	}
	wanted, known := map[string]struct {
		asset  *assets.Asset
		folder string
	}{
		"linters": {assets.Linters, "bin"},
		"nfpm":    {assets.NFPM, "bin"},
		"gcc":     {assets.Toolchain, "bin"},
		"nvtx":    {assets.NVTX, "include"},
	}[os.Args[1]]
	if !known || len(os.Args) > 2 {
		log.Fatal("usage: fetch [linters|nfpm|gcc|nvtx]")
	}
	dir, err := wanted.asset.Dir()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(filepath.Join(dir, wanted.folder))
}
