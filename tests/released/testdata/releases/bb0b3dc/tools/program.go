// Command program uses gpuhook's packages as a user's program would.
//
//	program settings [FILE]   prints Host.Settings
//	program caches            prints what Host.CacheStore() lists
//	program edit DIR GPU...   gives GPUs to the bundle in DIR
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

func main() {
	commands := map[string]func([]string) error{"settings": settings, "caches": caches, "edit": edit}
	if err := commands[os.Args[1]](os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func settings(args []string) error {
	var options hook.Options
	if len(args) > 0 {
		options.ConfigFile = args[0]
	}
	host := hook.Load(options)
	return errors.Join(host.SettingsError, json.NewEncoder(os.Stdout).Encode(host.Settings))
}

func caches([]string) error {
	store, err := hook.Load(hook.Options{}).CacheStore()
	if err != nil {
		return err
	}
	list, err := store.List()
	for _, cache := range list {
		fmt.Println(store.ToolPath(cache.Key, "triton"), cache.ID(), cache.UID, cache.Name)
	}
	return err
}

func edit(args []string) error {
	bundle, err := spec.ReadBundle(args[0])
	if err != nil {
		return err
	}
	if _, err := bundle.Revert(); err != nil {
		return err
	}
	edits, plan, err := hook.Load(hook.Options{}).Edits(bundle, hook.EditOptions{Grant: args[1:]})
	if refusal, ok := errors.AsType[*hook.Refusal](err); ok {
		fmt.Println("refused:", refusal.Cause)
		return nil
	}
	if err != nil {
		return err
	}
	for _, gpu := range plan.GPUs {
		fmt.Println("planned:", gpu.Index, gpu.UUID, gpu.BrandName())
	}
	if edits, err = edits.Revertible(); err != nil {
		return err
	}
	return errors.Join(bundle.Apply(edits), bundle.Save())
}
