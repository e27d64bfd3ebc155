// Package proc reads what the kernel says of a process in /proc/PID/stat. It
// changes nothing.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Stat is the part of /proc/PID/stat that gpuhook uses.
type Stat struct {
	// Parent is numbered as the mounted /proc numbers it, which getppid(2) is not.
	// It is 0 if the parent is outside that PID namespace.
	Parent int
	// Started is the start time in clock ticks since boot. It tells a process
	// from a later one that was given the same PID.
	Started uint64
	// Ended is set for a zombie that has no thread left.
	Ended bool
}

// ReadStat describes a process. pid is a number or "self".
func ReadStat(pid string) (Stat, error) {
	file := "/proc/" + pid + "/stat"
	data, err := os.ReadFile(file)
	if err != nil {
		return Stat{}, err
	}
	// The process chooses its own name, which comes before these fields and can hold any character.
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	const state, parent, threads, started = 0, 1, 17, 19
	if len(fields) <= started {
		return Stat{}, fmt.Errorf("read %s: too few fields", file)
	}
	// A process whose first thread has ended shows as a zombie while its other threads run.
	s := Stat{Ended: fields[state] == "Z" && fields[threads] == "1"}
	var badParent error
	s.Parent, badParent = strconv.Atoi(fields[parent])
	s.Started, err = strconv.ParseUint(fields[started], 10, 64)
	return s, errors.Join(badParent, err)
}
