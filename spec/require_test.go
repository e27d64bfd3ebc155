package spec

import (
	"strings"
	"testing"
)

var tesla = Facts{CUDA: "12.2", Driver: "535.104.05", Arch: "8.0", Brand: "tesla"}

func TestRequirements(t *testing.T) {
	for expression, want := range map[string]string{
		"":                           "",
		" , ":                        "",
		"cuda>=12":                   "",
		"CUDA=12.2.0,arch>7.5,":      "",
		"cuda<12.10,cuda<=12.2":      "",
		"driver!=535,brand!=geforce": "",
		"brand=TESLA":                "",
		"cuda>=12.4 brand=tesla,driver>=535,driver<536": "",
		"cuda>=12 nonsense":                             "",
		"cuda>=13,nonsense":                             "unsatisfied condition: cuda>=13:",
		"cuda>=12.4 brand=tesla,driver>=470,driver<471": "unsatisfied condition: cuda>=12.4:",
		"driver=535":                                    "unsatisfied condition: driver=535:",
		"arch>8":                                        "a GPU of brand tesla, arch 8.0",
		"cuda>=12.8":                                    "only the minor version differs",
		"cuda>=13.0":                                    "across a major version",
		"gpu>=1":                                        "the valid ones are cuda, driver, arch and brand",
		"cuda >= 12":                                    "with no spaces",
		"cuda=>12":                                      "takes one of",
		"cuda>=12.x":                                    `"12.x" is not a version`,
		"brand>a":                                       "takes = or !=",
	} {
		err := Requirement{"NVIDIA_REQUIRE_CUDA", expression}.Check(tesla)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v; want %q", expression, err, want)
		}
	}
}

func TestCardTermsHoldWithoutAGPU(t *testing.T) {
	if err := (Requirement{"R", "brand=titan,arch>=99"}).Check(Facts{CUDA: "12.2", Driver: "535"}); err != nil {
		t.Error(err)
	}
}

func FuzzRequirement(f *testing.F) {
	f.Add("cuda>=12.4 brand=tesla,driver>=470,driver<471")
	f.Add("arch<=>1..2,=")
	f.Fuzz(func(t *testing.T, expression string) {
		// An alternative that holds makes the whole hold, whatever follows it.
		if err := (Requirement{"R", "cuda>=1 " + expression}).Check(tesla); err != nil {
			t.Error(err)
		}
		err := Requirement{"R", expression}.Check(tesla)
		if err != nil && !strings.Contains(err.Error(), "NVIDIA_DISABLE_REQUIRE") {
			t.Errorf("no way out in %q", err)
		}
	})
}
