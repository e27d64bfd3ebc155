package logging

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gpuhook/gpuhook/internal/timed"

	"github.com/sirupsen/logrus"

	"github.com/gpuhook/gpuhook/spec"
)

// writeTimeout is how long a write may take before the program goes on without it.
// It is well within the 2 s that NRI allows for an answer.
const writeTimeout = 500 * time.Millisecond

// A destination is a place where a write may never return: a pipe that nobody
// reads, a stopped terminal, or a file on a hung mount. O_NONBLOCK does nothing
// for the last, and on standard error the container would inherit it.
type destination struct {
	// mu is held while a caller waits for its write, and writing until that write returns.
	mu, writing sync.Mutex
	// keepsFIFO is set if a FIFO must stay open for the runtime, and holdsFIFO once one does.
	keepsFIFO, holdsFIFO bool
}

var (
	stderr, ownLog destination
	runtimeLog     = destination{keepsFIFO: true}
)

// attempt runs write on another thread. While an earlier one is stuck it does
// nothing, so a destination costs one wait and one thread at most.
func (d *destination) attempt(write func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.writing.TryLock() {
		return
	}
	timed.Call(writeTimeout, func() any {
		defer d.writing.Unlock()
		write()
		return nil
	})
}

func (d *destination) appendTo(file string, record []byte) {
	d.attempt(func() {
		// With O_NONBLOCK, a FIFO that is full or has no reader fails at once.
		fd, err := syscall.Open(file, syscall.O_WRONLY|syscall.O_APPEND|syscall.O_CREAT|syscall.O_NONBLOCK|syscall.O_NOCTTY|syscall.O_CLOEXEC, 0o640)
		if err != nil {
			return
		}
		defer syscall.Close(fd)
		_, _ = syscall.Write(fd, record)
		// A FIFO's reader stops when the last writer closes it, and the runtime would
		// then wait for ever to open its log. A duplicate stays open across exec.
		var st syscall.Stat_t
		if d.keepsFIFO && !d.holdsFIFO && syscall.Fstat(fd, &st) == nil && st.Mode&syscall.S_IFMT == syscall.S_IFIFO {
			_, err = syscall.Dup(fd)
			d.holdsFIFO = err == nil
		}
	})
}

// toStderr avoids os.Stderr, which ends the program if a pipe's reader has gone.
func toStderr(line string) {
	stderr.attempt(func() { _, _ = syscall.Write(syscall.Stderr, []byte(line+"\n")) })
}

// Stderr is standard error for messages that do not come through a logger from
// New. Each write becomes one line, under the same rules.
type Stderr struct{}

// Write never fails.
func (Stderr) Write(message []byte) (int, error) {
	toStderr(spec.Printable(strings.TrimSuffix(string(message), "\n")))
	return len(message), nil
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
