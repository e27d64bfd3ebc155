package doctor

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhook/gpuhook/internal/advice"
)

// splitAdvice separates an error from the command that cures it. An error that
// carries no command gets the one in otherwise.
func splitAdvice(err error, otherwise string) (message, fix string) {
	if cure, ok := errors.AsType[*advice.Error](err); ok {
		return strings.Replace(err.Error(), cure.Error(), cure.Err.Error(), 1), cure.Command
	}
	return err.Error(), otherwise
}

// plainUser reports whether doctor lacks root's access to files and devices.
func plainUser() bool { return os.Geteuid() != 0 }

// quote makes a path one word for a shell.
func quote(word string) string {
	if strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-:=@+") == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func edit(file string) string {
	if plainUser() && unix.Access(file, unix.W_OK) == nil {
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
