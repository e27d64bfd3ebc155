package main

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/gpuhook/gpuhook/cmd/internal/logging"
	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

// editBundle makes the container's configuration fit its request. If it asks
// for nothing, no fault in that configuration is an error of ours.
func editBundle(host *hook.Host, call *call, started time.Time) error {
	log := newLogger(host, call)
	config, err := findConfig(call)
	switch {
	case errors.Is(err, errNoConfig):
		log.Infof("read bundle %s: %v", config.file, err)
		return nil
	case errors.Is(err, errNotAFile):
		log.Warnf("read bundle %s: %v", config.file, err)
		return nil
	case err != nil:
		return err
	}
	bundle, err := spec.ReadBundleConfig(config.dir, config.file)
	if err == nil && call.crun {
		err = bundle.CheckKeys()
	}
	if err != nil {
		return screen(host, config, err, log)
	}
	before := bundle.JSON()
	if _, err := bundle.Revert(); err != nil {
		return screen(host, config, err, log)
	}
	read := hook.Step{Name: "read", Took: time.Since(started)}
	edits, plan, err := host.Edits(bundle, hook.EditOptions{})
	if err != nil {
		return err
	}
	planned := time.Now()
	if config.copied && edits.Stage == spec.CreateContainer {
		// That hook runs in the container's user namespace, from where the runtime's descriptors are out of reach.
		return errors.New("--config is a pipe or a descriptor, which the hook cannot read under a rootless runtime; write the configuration to a file, and name that")
	}
	if call.namesConfig() {
		// The state tells a hook only of the bundle's directory.
		file, err := filepath.Abs(config.file)
		if err != nil {
			return err
		}
		edits.Hook.Args = append(edits.Hook.Args, "--spec="+file)
	}
	if edits, err = edits.Revertible(); err != nil {
		return err
	}
	if err := bundle.Apply(edits); err != nil {
		return err
	}
	if !slices.Equal(bundle.JSON(), before) {
		if err := config.save(bundle); err != nil && plan.Request.Empty() {
			warnOfOldEdits(log, err)
		} else if err != nil {
			return err
		}
	}
	plan.Steps = slices.Concat([]hook.Step{read}, plan.Steps, []hook.Step{{Name: "save", Took: time.Since(planned)}})
	logging.Plan(log, plan)
	return nil
}

// screen leaves a configuration that we cannot use to the runtime, unless it holds a request.
func screen(host *hook.Host, config config, unread error, log *logrus.Entry) error {
	outline, err := spec.ReadOutline(config.dir, config.file, host.Settings.Request)
	if errors.Is(err, fs.ErrPermission) {
		return nil // The runtime has our credentials, and will say so in its own words.
	}
	if err != nil {
		return err
	}
	plan, err := host.Screen(outline, unread)
	if err != nil {
		return err
	}
	if outline.Edited {
		warnOfOldEdits(log, unread)
	}
	logging.Plan(log, plan)
	return nil
}

func warnOfOldEdits(log *logrus.Entry, why error) {
	log.Warnf("the container asks for nothing, but keeps the devices and the hook of an earlier start: %v", why)
}
