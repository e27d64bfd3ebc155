package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/gpuhook/gpuhook/tests/simhost"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

func TestEveryCheckFailsWithoutAndPassesWith(t *testing.T) {
	simtest.New(t, simhost.Options{}) // skips before any download if there can be no host
	var out strings.Builder
	if err := demo(&out); err != nil {
		t.Error(err)
	}
	for _, c := range checks {
		if !regexp.MustCompile(regexp.QuoteMeta(c.name) + ` +NO: .* yes: `).MatchString(out.String()) {
			t.Errorf("%q does not go from NO to yes", c.name)
		}
	}
	if t.Failed() {
		t.Log(out.String())
	}
}
