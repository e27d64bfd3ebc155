package caches

import (
	"strings"
	"testing"
)

const passwd = "junk\n+::::::\nroot:x:0:0::/root:/bin/sh\n#old:x:7:7::/old:\nother:x:70:7::/other:\napp:x:7:7::/home/app:/bin/sh\r\napp2:x:7:7::/second:\n"

func TestTheFirstRealEntryOfAUserCounts(t *testing.T) {
	for _, want := range []account{{0, true, "root", "/root"}, {7, true, "app", "/home/app"}, {uid: 8}} {
		if got := lookupAccount([]byte(passwd), want.uid); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestRootNeedsNoHome(t *testing.T) {
	if got, want := lookupAccount([]byte("root:x:0:0:::/bin/sh\n"), 0), (account{known: true, name: "root"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// Whatever an image's file holds, an account is made of its text, and is no comment.
func FuzzPasswd(f *testing.F) {
	f.Add(passwd, uint32(7))
	f.Add("a:x:70:7::/a:\nb:x:7\n", uint32(7))
	f.Fuzz(func(t *testing.T, passwd string, uid uint32) {
		a := lookupAccount([]byte(passwd), uid)
		if !strings.Contains(passwd, a.name) || !strings.Contains(passwd, a.home) || strings.HasPrefix(a.name, "#") || !a.known && a.name+a.home != "" {
			t.Errorf("got %+v", a)
		}
	})
}
