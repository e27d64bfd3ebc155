// Package logging sends the messages of the hook and the shim to every place
// where a user may look for them.
package logging

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/sirupsen/logrus"

	"github.com/gpuhook/gpuhook/hook"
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
func (f fanOut) Fire(entry *logrus.Entry) error {
	message := printable(entry.Message)
	line := "gpuhook: " + message
	if entry.Level > logrus.ErrorLevel {
		line = "gpuhook: " + entry.Level.String() + ": " + message
	}
	if f.RuntimeLog == "" || entry.Level <= logrus.ErrorLevel {
		fmt.Fprintln(os.Stderr, line)
	}
	text := &logrus.TextFormatter{DisableColors: true, FullTimestamp: true}
	appendTo(f.File, text, *entry, message)
	// containerd reads this file for the last error, and gives up at a line that is not JSON.
	if f.RuntimeFormat == "json" {
		appendTo(f.RuntimeLog, &logrus.JSONFormatter{}, *entry, "gpuhook: "+message)
	} else {
		appendTo(f.RuntimeLog, text, *entry, "gpuhook: "+message)
	}
	if entry.Level <= f.Syslog {
		if id, ok := entry.Data["container"]; ok {
			message = fmt.Sprintf("container %s: %s", printable(fmt.Sprint(id)), message)
		}
		toSyslog(entry.Level, message)
	}
	return nil
}

func appendTo(file string, format logrus.Formatter, entry logrus.Entry, message string) {
	if file == "" {
		return
	}
	entry.Message = message
	record, err := format.Format(&entry)
	if err != nil {
		return
	}
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o640)
	if err != nil {
		return
	}
	defer f.Close()
	_, _ = f.Write(record)
}

// toSyslog sends one datagram. log/syslog would block while the daemon is stuck.
func toSyslog(level logrus.Level, message string) {
	const daemonError, daemonWarning = 3<<3 | 3, 3<<3 | 4
	priority := daemonWarning
	if level <= logrus.ErrorLevel {
		priority = daemonError
	}
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer syscall.Close(fd)
	record := fmt.Sprintf("<%d>%s gpuhook[%d]: %s\n", priority, time.Now().Format(time.Stamp), os.Getpid(), message)
	_ = syscall.Sendto(fd, []byte(record), 0, &syscall.SockaddrUnix{Name: "/dev/log"})
}

// printable escapes control characters, which an image could use to forge a
// log line or drive a terminal.
func printable(message string) string {
	var out strings.Builder
	for _, c := range message {
		if unicode.IsPrint(c) {
			out.WriteRune(c)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(c), "'"))
		}
	}
	return out.String()
}

// Plan logs a plan's warnings and, at higher levels, what was given and how long it took.
func Plan(log *logrus.Entry, plan *hook.Plan) {
	for _, w := range plan.Warnings {
		log.Warn(w.Message)
	}
	if log.Logger.IsLevelEnabled(logrus.InfoLevel) && plan.DriverVersion != "" {
		var uuids []string
		for _, gpu := range plan.GPUs {
			uuids = append(uuids, gpu.UUID)
		}
		log.Infof("driver %s, capabilities %s, GPUs [%s]", plan.DriverVersion, strings.Join(plan.Request.Capabilities, ","), strings.Join(uuids, " "))
	}
	if !log.Logger.IsLevelEnabled(logrus.DebugLevel) {
		return
	}
	for _, s := range plan.Skipped {
		log.Debugf("skipped %s", s.Message)
	}
	var steps []string
	for _, s := range plan.Steps {
		steps = append(steps, fmt.Sprintf("%s=%dus", s.Name, s.Took.Microseconds()))
	}
	log.Debugf("steps: %s", strings.Join(steps, " "))
}
