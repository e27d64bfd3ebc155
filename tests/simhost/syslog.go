package simhost

import (
	"net"
	"os"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// syslog collects what is sent to the host's /dev/log.
type syslog struct {
	conn *net.UnixConn
	raw  syscall.RawConn

	mu   sync.Mutex
	text strings.Builder
}

// Syslog returns every message sent to /dev/log so far, one a line.
func (h *Host) Syslog() string {
	// This fails only after Close, when nothing more can arrive.
	_ = h.syslog.raw.Control(h.syslog.drain)
	h.syslog.mu.Lock()
	defer h.syslog.mu.Unlock()
	return h.syslog.text.String()
}

func (s *syslog) listen() (err error) {
	if s.conn, err = net.ListenUnixgram("unixgram", &net.UnixAddr{Name: "/dev/log"}); err != nil {
		return err
	}
	if s.raw, err = s.conn.SyscallConn(); err != nil {
		return err
	}
	// The socket's queue is short, and a full one blocks senders. Read returns at close.
	go func() { _ = s.raw.Read(func(fd uintptr) bool { s.drain(fd); return false }) }()
	return os.Chmod("/dev/log", 0o666)
}

func (s *syslog) drain(fd uintptr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	buf := make([]byte, 1<<16)
	for {
		n, err := unix.Read(int(fd), buf)
		if err != nil {
			return
		}
		s.text.WriteString(strings.TrimSuffix(string(buf[:n]), "\n") + "\n")
	}
}

func (s *syslog) close() {
	if s.conn != nil {
		s.conn.Close()
	}
}
