package caches

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/moby/sys/user"

	"github.com/gpuhook/gpuhook/hook/internal/plan/layout"
)

// account is the process's user, as the container numbers and names it.
type account struct {
	uid uint32
	// known is set if the user has a passwd entry, and name is then its name.
	known bool
	name  string
	// home is what the runtime will set HOME to.
	home string
}

// findAccount works out HOME as runc and crun will. Without an image, only the variable counts.
func findAccount(t *layout.Layout) account {
	uid := t.Bundle.Config.Process.User.UID
	if t.Image == nil {
		return account{uid: uid, home: t.Getenv("HOME")}
	}
	passwd, _ := t.Image.ReadFile("/etc/passwd", layout.MaxPasswd) // The runtimes do without it too.
	a := lookupAccount(passwd, uid)
	a.home = t.Absolute(cmp.Or(t.Getenv("HOME"), a.home, "/"))
	return a
}

func lookupAccount(passwd []byte, uid uint32) account {
	// The library takes any line for an entry, and a missing number for 0.
	found, _ := user.ParsePasswdFilter(bytes.NewReader(passwd), func(u user.User) bool {
		return u.Uid == int(uid) && !strings.HasPrefix(u.Name, "#") && (uid != 0 || u.Home != "" || u.Shell != "")
	})
	if len(found) == 0 {
		return account{uid: uid}
	}
	return account{uid: uid, known: true, name: found[0].Name, home: found[0].Home}
}

// userFromEnv returns the user's name as Python's getpass takes it from the environment, or "".
func (p *Planner) userFromEnv() string {
	t := p.tree
	return cmp.Or(t.Getenv("LOGNAME"), t.Getenv("USER"), t.Getenv("LNAME"), t.Getenv("USERNAME"))
}
