package spec

import (
	"fmt"
	"io"
)

// The limits bound the time and memory that one container can cost. Each is
// far above real use: the kernel itself passes only 2 MiB of arguments and
// environment to a program by default. They stop only a container that asks for
// something: see Outline.
const (
	maxDocument = 4 << 20  // bytes of config.json
	maxItems    = 20000    // entries of one list or map in it
	maxAllItems = 200000   // entries of all lists and maps together
	maxValue    = 64 << 10 // bytes of a variable that we interpret
	maxIDs      = 2048     // ids in one list of devices or channels
)

// readDocument reads up to the limit. With an error, it returns what it has read.
func readDocument(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxDocument+1))
	if len(data) > maxDocument {
		err = fmt.Errorf("larger than the limit of %d MiB", maxDocument>>20)
	}
	return data, err
}

// brief quotes an untrusted value for a message, cut to a readable length.
func brief(value string) string {
	const most = 120
	if len(value) > most {
		return fmt.Sprintf("%q...", value[:most])
	}
	return fmt.Sprintf("%q", value)
}
