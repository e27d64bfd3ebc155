package page

import (
	"strings"

	"golang.org/x/text/width"
)

func runeColumns(r rune) int {
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

func columns(text string) (n int) {
	for _, r := range text {
		n += runeColumns(r)
	}
	return n
}

// wrap breaks text at spaces, and a word that no line can hold where it must.
func wrap(text string, limit int) (lines []string) {
	for text != "" {
		end := fitting(text, limit)
		if end < len(text) {
			if space := strings.LastIndexByte(text[:end+1], ' '); space > 0 {
				end = space
			} else if slash := strings.LastIndexByte(text[:end], '/'); slash > 0 {
				end = slash + 1
			}
		}
		lines, text = append(lines, text[:end]), strings.TrimLeft(text[end:], " ")
	}
	return lines
}

// fitting returns the length of the longest prefix that has at most limit columns.
func fitting(text string, limit int) int {
	for i, r := range text {
		if limit -= runeColumns(r); limit < 0 {
			return i
		}
	}
	return len(text)
}

// wrapCommand breaks a command only as a shell allows, and so never in a word. If
// it needs several lines, each of its steps starts one.
func wrapCommand(command string, limit int) (lines []string) {
	const more = ` \`
	if columns(command) <= limit {
		return []string{command}
	}
	line, quoted := "", false
	for word := range strings.SplitSeq(command, " ") {
		switch {
		case line == "":
			line = word
		case quoted || word != "&&" && word != "||" && columns(line+" "+word+more) <= limit:
			line += " " + word
		default:
			lines, line = append(lines, line+more), indent+word
		}
		quoted = quoted != (strings.Count(word, "'")%2 == 1)
	}
	return append(lines, line)
}
