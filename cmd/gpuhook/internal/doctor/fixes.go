package doctor

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// splitAdvice parts an error that ends in `; run "COMMAND"`. Any other gets the fix given.
func splitAdvice(err error, otherwise string) (message, fix string) {
	message, command, found := strings.Cut(err.Error(), `; run "`)
	if command, closed := strings.CutSuffix(command, `"`); found && closed {
		return message, command
	}
	return err.Error(), otherwise
}

// quote makes a path one word for a shell.
func quote(word string) string {
	if strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-:=@+") == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func edit(file string) string {
	if os.Geteuid() != 0 && unix.Access(file, unix.W_OK) == nil {
		return "${EDITOR:-vi} " + quote(file)
	}
	return "sudoedit " + quote(file)
}

type packager struct{ program, install, reinstall, driver string }

func findPackager() packager {
	all := []packager{
		{"apt-get", "apt-get install", "apt-get install --reinstall", "nvidia-driver"},
		{"dnf", "dnf install", "dnf reinstall", "nvidia-driver-cuda"},
		{"zypper", "zypper install", "zypper install --force", "nvidia-compute-utils-G06"},
		{"pacman", "pacman -S", "pacman -S", "nvidia-utils"},
	}
	return all[max(0, slices.IndexFunc(all, func(p packager) bool { return findProgram(p.program) != "" }))]
}

func install(name string) string   { return "sudo " + findPackager().install + " " + name }
func reinstall(name string) string { return "sudo " + findPackager().reinstall + " " + name }

// installDriver is for a host that lacks the driver, or a part of it.
func installDriver() string {
	if findProgram("ubuntu-drivers") != "" {
		return "sudo ubuntu-drivers install"
	}
	return install(findPackager().driver)
}
