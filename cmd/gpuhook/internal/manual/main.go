// Command manual writes gpuhook's man pages and shell completions into a
// share directory. It is a program of its own so that gpuhook links no generator.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/gpuhook/gpuhook/cmd/gpuhook/internal/cli"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: manual FOLDER")
	}
	if err := write(cli.Tree(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func write(root *cobra.Command, share string) error {
	man := filepath.Join(share, "man/man1")
	bash := filepath.Join(share, "bash-completion/completions")
	zsh := filepath.Join(share, "zsh/site-functions")
	fish := filepath.Join(share, "fish/vendor_completions.d")
	for _, dir := range []string{man, bash, zsh, fish} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	root.DisableAutoGenTag = true
	keepLayout(root)
	return errors.Join(
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "gpuhook", Manual: "gpuhook manual"}, man),
		root.GenBashCompletionFileV2(filepath.Join(bash, "gpuhook"), true),
		root.GenZshCompletionFile(filepath.Join(zsh, "_gpuhook")),
		root.GenFishCompletionFile(filepath.Join(fish, "gpuhook.fish"), true),
	)
}

// keepLayout protects help texts, which the generator reads as Markdown:
// indented paragraphs stay as they are, and no character marks anything up.
func keepLayout(cmd *cobra.Command) {
	literal := strings.NewReplacer(`*`, `\*`, `_`, `\_`, `<`, `\<`)
	paragraphs := strings.Split(cmd.Long, "\n\n")
	for i, text := range paragraphs {
		if strings.HasPrefix(text, " ") || strings.Contains(text, "\n ") {
			paragraphs[i] = "```\n" + text + "\n```"
		} else {
			paragraphs[i] = literal.Replace(text)
		}
	}
	cmd.Long = strings.Join(paragraphs, "\n\n")
	for _, sub := range cmd.Commands() {
		keepLayout(sub)
	}
}
