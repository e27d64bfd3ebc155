// Package advice carries the command that cures an error along with that error,
// so that gpuhook doctor can show the two apart. It holds only data.
package advice

// Error is a fault that one shell command cures.
type Error struct {
	Err     error
	Command string
}

func (e *Error) Error() string { return e.Err.Error() + `; run "` + e.Command + `"` }
func (e *Error) Unwrap() error { return e.Err }
