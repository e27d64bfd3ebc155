package spec

import (
	"bufio"
	"errors"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxScanned is the length at which the scanner cuts a string. A variable that
// is cut is still over maxValue, so it cannot pass for a shorter one.
const maxScanned = 2 * maxValue

// scanner walks a JSON document of any size and depth in constant memory, which
// encoding/json cannot do: it holds each whole string, and refuses comments.
//
// It validates nothing, because its job is to read everything that a runtime
// may accept. runc ignores what follows the object. crun allows comments and
// values of the wrong type, and when built with json-c, single quotes and
// trailing commas too. For all of them a NUL byte ends the document.
type scanner struct {
	input *bufio.Reader
	// current is the first byte that is not yet consumed, or 0 at the end.
	current byte
	// err is a failure to read, never a fault in the document.
	err    error
	buffer []byte
}

func newScanner(r io.Reader) *scanner {
	s := &scanner{input: bufio.NewReader(r), current: ' '}
	s.advance()
	return s
}

// advance consumes the current byte and returns it.
func (s *scanner) advance() byte {
	consumed := s.current
	if consumed != 0 {
		var err error
		if s.current, err = s.input.ReadByte(); err != nil && !errors.Is(err, io.EOF) {
			s.err = err
		}
	}
	return consumed
}

// peek moves to the next key, value or closing bracket, and returns its first byte.
func (s *scanner) peek() byte {
	for {
		switch s.current {
		case ' ', '\t', '\n', '\v', '\f', '\r', ',', ':':
			s.advance()
		case '/':
			s.skipComment()
		default:
			return s.current
		}
	}
}

func (s *scanner) skipComment() {
	s.advance()
	block := s.advance() == '*'
	for s.current != 0 {
		switch c := s.advance(); {
		case !block && c == '\n':
			return
		case block && c == '*' && s.current == '/':
			s.advance()
			return
		}
	}
}

// skip consumes a value.
func (s *scanner) skip() {
	for depth := 0; ; {
		switch s.peek() {
		case 0:
			return
		case '{', '[':
			depth++
			s.advance()
		case '}', ']':
			if depth == 0 {
				return
			}
			depth--
			s.advance()
		default:
			s.scalar(0)
		}
		if depth == 0 {
			return
		}
	}
}

// text consumes a value. It returns a string's content or a number's digits,
// and nothing for an object or an array.
func (s *scanner) text() string {
	if strings.IndexByte("{}[]\x00", s.peek()) >= 0 {
		s.skip()
		return ""
	}
	return string(s.scalar(maxScanned))
}

// scalar consumes a string or a bare word, and returns up to limit bytes of it.
func (s *scanner) scalar(limit int) []byte {
	s.buffer = s.buffer[:0]
	if s.current != '"' && s.current != '\'' {
		for strings.IndexByte(" \t\n\v\f\r,:/{}[]\"'\x00", s.current) < 0 {
			if c := s.advance(); len(s.buffer) < limit {
				s.buffer = append(s.buffer, c)
			}
		}
		return s.buffer
	}
	quote := s.advance()
	for c := s.advance(); c != quote && c != 0; c = s.advance() {
		if c == '\\' {
			if r := s.escaped(); len(s.buffer) < limit {
				s.buffer = utf8.AppendRune(s.buffer, r)
			}
		} else if len(s.buffer) < limit {
			s.buffer = append(s.buffer, c)
		}
	}
	return s.buffer
}

// escaped consumes what follows a backslash. It does not join surrogate pairs,
// which no name that we look for has, and which runtimes do not write.
func (s *scanner) escaped() rune {
	c := s.advance()
	if at := strings.IndexByte("bfnrt", c); at >= 0 {
		return rune("\b\f\n\r\t"[at])
	}
	if c != 'u' {
		return rune(c)
	}
	code, _ := strconv.ParseUint(string([]byte{s.advance(), s.advance(), s.advance(), s.advance()}), 16, 16)
	return rune(code)
}

// each consumes a value. If that starts with the opening bracket, it calls
// item, which must consume something, until the bracket is closed.
func (s *scanner) each(opening byte, item func()) {
	if s.peek() != opening {
		s.skip()
		return
	}
	s.advance()
	for c := s.peek(); c != '}' && c != ']' && c != 0; c = s.peek() {
		item()
	}
	s.advance()
}

// array consumes a value, and calls item to consume each entry if it is an array.
func (s *scanner) array(item func()) { s.each('[', item) }

// members consumes a value. If it is an object, it calls member with each key,
// to consume that key's value.
func (s *scanner) members(member func(key string)) {
	s.each('{', func() { member(s.text()) })
}

// fields maps an object's keys to the functions that consume their values.
type fields map[string]func()

// object is members for known keys, which match in any letter case, as in runc.
func (s *scanner) object(known fields) {
	s.members(func(key string) {
		// crun's keys are C strings.
		key, _, _ = strings.Cut(key, "\x00")
		for name, consume := range known {
			if strings.EqualFold(name, key) {
				consume()
				return
			}
		}
		s.skip()
	})
}
