// Package timed bounds the wait for a call that cannot be cancelled, such as a
// read from a hung driver or file system. It touches no file.
package timed

import "time"

// Call returns the result of f, if that comes within limit. Otherwise f is left running.
func Call[T any](limit time.Duration, f func() T) (result T, inTime bool) {
	done := make(chan T, 1)
	go func() { done <- f() }()
	select {
	case result = <-done:
		return result, true
	case <-time.After(limit):
		return result, false
	}
}
