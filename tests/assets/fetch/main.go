// Command fetch fills the asset cache ahead of the tests. With -linters it
// fetches those instead, and prints the folder that holds them.
package main

import (
	"flag"
	"fmt"
	"log"
	"path/filepath"

	"github.com/gpuhook/gpuhook/tests/assets"
)

func main() {
	log.SetFlags(0)
	linters := flag.Bool("linters", false, "fetch the linters and print their folder")
	flag.Parse()
	if !*linters {
		if err := assets.Fetch(assets.ForTests...); err != nil {
			log.Fatal(err)
		}
		return
	}
	dir, err := assets.Linters.Dir()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(filepath.Join(dir, "bin"))
}
