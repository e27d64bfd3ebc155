// Package logging sends the messages of the hook and the shim to every place
// where a user may look for them. Each is bounded and escaped on the way, and no
// destination can hold a container up. It writes only to standard error, syslog
// and the log files that it is given.
package logging

import (
	"fmt"
	"io"
	"maps"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/gpuhook/gpuhook/hook"
	"github.com/gpuhook/gpuhook/spec"
)

// Options says where messages go, beside standard error.
type Options struct {
	// Level is a logrus level; if it is none, warnings and errors are logged.
	Level string
	// File is the administrator's log file.
	File string
	// RuntimeLog and RuntimeFormat are the runtime's --log and --log-format. As
	// in runc, that file then gets all messages, and standard error only errors.
	RuntimeLog, RuntimeFormat string
	// Syslog is the least severe level that also goes to syslog.
	Syslog logrus.Level
}

// New returns a logger. It opens nothing until there is something to say.
func New(options Options) *logrus.Logger {
	log := logrus.New()
	log.Out = io.Discard
	log.Level = logrus.WarnLevel
	if level, err := logrus.ParseLevel(options.Level); err == nil {
		log.Level = level
	}
	log.AddHook(fanOut{options})
	return log
}

// fanOut is a logrus hook, because each destination has a format of its own.
type fanOut struct{ Options }

func (fanOut) Levels() []logrus.Level { return logrus.AllLevels }

// Fire never fails: a full disk under the log must not stop a container.
func (f fanOut) Fire(original *logrus.Entry) error {
	message := spec.Printable(original.Message)
	entry := *original
	container := ""
	if id, ok := entry.Data["container"]; ok {
		entry.Data = maps.Clone(entry.Data)
		entry.Data["container"] = spec.Printable(fmt.Sprintf("%.256s", id))
		container = fmt.Sprintf("container %s: ", entry.Data["container"])
	}
	if entry.Level <= f.Syslog {
		toSyslog(entry.Level, container+message)
	}
	text := &logrus.TextFormatter{DisableColors: true, FullTimestamp: true}
	if f.File != "" {
		ownLog.appendTo(f.File, format(text, entry, message))
	}
	// containerd reads this file for the last error, and gives up at a line that is not JSON.
	if f.RuntimeLog != "" && f.RuntimeFormat == "json" {
		runtimeLog.appendTo(f.RuntimeLog, format(&logrus.JSONFormatter{}, entry, "gpuhook: "+message))
	} else if f.RuntimeLog != "" {
		runtimeLog.appendTo(f.RuntimeLog, format(text, entry, "gpuhook: "+message))
	}
	if entry.Level <= logrus.ErrorLevel {
		toStderr("gpuhook: " + message)
	} else if f.RuntimeLog == "" {
		toStderr("gpuhook: " + entry.Level.String() + ": " + message)
	}
	return nil
}

func format(formatter logrus.Formatter, entry logrus.Entry, message string) []byte {
	entry.Message = message
	record, _ := formatter.Format(&entry) // Strings always encode.
	return record
}

// maxNotes bounds the bytes of one container's warnings together. If we filled
// a pipe with them, the runtime would be the one to block on it.
const maxNotes = 8 << 10

// Notes logs a list of notes, each after a prefix. Past 8 KiB it only counts them.
func Notes(log *logrus.Entry, level logrus.Level, prefix string, notes []hook.Note) {
	const recordOverhead = 100 // The time, the level and the fields.
	room := maxNotes
	for i, note := range notes {
		message := spec.Printable(prefix + note.Message)
		if room -= len(message) + recordOverhead; room < 0 {
			log.Logf(level, "%s%d more are not shown; `gpuhook explain` lists them all", prefix, len(notes)-i)
			return
		}
		log.Log(level, message)
	}
}

// HookOutcome logs what a hook did for a container, or why it failed, and returns
// the hook's exit status. Warnings go to syslog too, since crun discards a hook's
// output, and every runtime discards that of a hook that succeeds.
func HookOutcome(host *hook.Host, containerID string, plan *hook.Plan, err error) int {
	log := logrus.NewEntry(New(Options{Level: host.Settings.Log.Level, File: host.Settings.Log.File, Syslog: logrus.WarnLevel}))
	if containerID != "" {
		log = log.WithField("container", containerID)
	}
	if err != nil {
		log.Error(err)
		return 1
	}
	Plan(log.WithField("program", "hook"), plan)
	return 0
}

// Plan logs a plan's warnings and, at higher levels, what was given and how long it took.
func Plan(log *logrus.Entry, plan *hook.Plan) {
	Notes(log, logrus.WarnLevel, "", plan.Warnings)
	if plan.DriverVersion != "" {
		var uuids []string
		for _, gpu := range plan.GPUs {
			uuids = append(uuids, gpu.UUID)
		}
		log.Infof("driver %s, capabilities %s, GPUs [%s]", plan.DriverVersion, strings.Join(plan.Request.Capabilities, ","), strings.Join(uuids, " "))
	}
	if !log.Logger.IsLevelEnabled(logrus.DebugLevel) {
		return
	}
	Notes(log, logrus.DebugLevel, "skipped ", plan.Skipped)
	var steps []string
	for _, s := range plan.Steps {
		steps = append(steps, fmt.Sprintf("%s=%dus", s.Name, s.Took.Microseconds()))
	}
	log.Debugf("steps: %s", strings.Join(steps, " "))
}
