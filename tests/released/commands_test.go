package released

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

// commandsFile has a line for each command: its name, a colon, and its flags.
const commandsFile = "commands.txt"

func TestCommandsAndFlags(t *testing.T) {
	t.Parallel()
	simtest.Each(t, releases(t), func(t *testing.T, r release) {
		reportEach(t, unknownUsage(newHost(t), r.read(t, commandsFile)))
	})
}

func TestCommandsCheckCanFail(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	for _, c := range []struct{ what, line, want string }{
		{"a command", "gpuhook gone:", "gpuhook gone"},
		{"a subcommand", "gpuhook cache gone:", "gpuhook cache gone"},
		{"a flag", "gpuhook list: --json --gone", "gpuhook list --gone"},
		{"a letter", "gpuhook explain: -e=2 -z=2", "gpuhook explain -z=2"},
		{"a flag's value", "gpuhook list: --json=2", "gpuhook list --json=2"},
		{"a flag with no value", "gpuhook explain: --bundle", "gpuhook explain --bundle"},
		{"the hook's flag", "gpuhook-prestart: --debug --gone", "gpuhook-prestart --gone"},
		{"a flag of a toolkit name", "nvidia-ctk runtime configure: --gone", "nvidia-ctk runtime configure --gone"},
	} {
		if got := unknownUsage(h, c.line); len(got) != 1 || !strings.HasPrefix(got[0], c.want+": ") {
			t.Errorf("without %s: got %q, want one problem with %q", c.what, got, c.want)
		}
	}
}

// help returns what a command line prints with --help after it, or "" if it is refused.
// Its flags are parsed and nothing is run, so one that is now hidden still counts.
func help(h *simtest.Host, words ...string) string {
	r := h.Run(simhost.Cmd{Args: append(slices.Clip(words), "--help")})
	if r.ExitCode != 0 {
		return ""
	}
	return r.Stdout + r.Stderr
}

// unknownUsage returns the commands and flags in a commandsFile that the host's programs do not accept.
func unknownUsage(h *simtest.Host, lines string) []string {
	var problems []string
	for line := range strings.Lines(lines) {
		name, flags, _ := strings.Cut(line, ":")
		command := strings.Fields(name)
		text := help(h, command...)
		// An unknown subcommand gets the help of its parent.
		if text == "" || len(command) > 1 && text == help(h, command[:len(command)-1]...) {
			problems = append(problems, name+": the command is gone")
			continue
		}
		for flag := range strings.FieldsSeq(flags) {
			if help(h, append(command, flag)...) != text {
				problems = append(problems, name+" "+flag+": the flag is gone, or takes another kind of value")
			}
		}
	}
	return problems
}

var (
	subcommandsInHelp = regexp.MustCompile(`(?m)^Available Commands:\n((?:  .*\n)+)`)
	flagInHelp        = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--\w[\w.-]*)`)
)

// listUsage returns the commandsFile of the host's programs, from their help. The shim's
// flags are the runtime's, and those of nvidia-cdi-hook need a container, so transcripts have them.
func listUsage(t *testing.T, h *simtest.Host) string {
	t.Helper()
	var lines string
	for _, program := range []string{"gpuhook", "gpuhook-nvml", "gpuhook-prestart", "nvidia-container-cli", "nvidia-ctk"} {
		lines += listCommand(t, h, program)
	}
	return lines
}

func listCommand(t *testing.T, h *simtest.Host, name string) string {
	t.Helper()
	command := strings.Fields(name)
	text := help(h, command...)
	lines := name + ":"
	for _, match := range flagInHelp.FindAllStringSubmatch(text, -1) {
		for _, flag := range match[1:] {
			if flag == "" || match[2] == "--help" {
				continue
			}
			// "2" is a number, a size and a text, but not a truth value.
			forms := []string{flag + "=2", flag + "=2h", flag}
			i := slices.IndexFunc(forms, func(form string) bool { return help(h, append(command, form)...) == text })
			if i < 0 {
				t.Fatalf("%s accepts none of %q", name, forms)
			}
			lines += " " + forms[i]
		}
	}
	lines += "\n"
	if match := subcommandsInHelp.FindStringSubmatch(text); match != nil {
		for line := range strings.Lines(match[1]) {
			lines += listCommand(t, h, name+" "+strings.Fields(line)[0])
		}
	}
	return lines
}
