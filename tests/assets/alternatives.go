package assets

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var slaveLine = regexp.MustCompile(`(?m)^\s*\$\((add_slave|add_multiarch_slave) (.*)\)$`)

// linkAlternatives makes the links that installing Debian's driver makes, such as
// libcuda.so.1 -> /etc/alternatives/nvidia--libcuda.so.1-TRIPLET -> nvidia/current/libcuda.so.1.
// It takes them from the packages' own scripts, which cannot run outside dpkg.
func linkAlternatives(root string) error {
	for _, group := range []struct{ pkg, prefix string }{
		{"nvidia-alternative", "nvidia--"},
		{"glx-alternative-nvidia", "glx--"},
	} {
		script, err := os.ReadFile(filepath.Join(root, controlDir, group.pkg, "postinst"))
		if err != nil {
			return err
		}
		for _, m := range slaveLine.FindAllStringSubmatch(string(script), -1) {
			arg := append(strings.Fields(m[2]), "")
			for i := range arg {
				arg[i] = strings.Trim(arg[i], `"`)
			}
			if m[1] == "add_slave" { // link, name, file
				err = errors.Join(err, linkAlternative(root, arg[0], group.prefix+arg[1], arg[2]))
				continue
			}
			// link's folder, its subfolder, name, file's folder, its subfolder
			for _, triplet := range []string{"x86_64-linux-gnu", "i386-linux-gnu"} {
				err = errors.Join(err, linkAlternative(root, filepath.Join(arg[0], triplet, arg[1], arg[2]),
					group.prefix+arg[2]+"-"+triplet, filepath.Join(arg[3], triplet, arg[4], arg[2])))
			}
		}
		if err != nil {
			return err
		}
	}
	if !exists(filepath.Join(root, "usr/lib/x86_64-linux-gnu/libcuda.so.1")) {
		return errors.New("nvidia-alternative's postinst no longer lists libcuda.so.1 in the expected form")
	}
	return nil
}

func linkAlternative(root, link, name, file string) error {
	link = filepath.Join(root, link)
	if !exists(filepath.Join(root, file)) || !exists(filepath.Dir(link)) || exists(link) {
		return nil
	}
	via := "/etc/alternatives/" + name
	return errors.Join(
		os.MkdirAll(filepath.Join(root, "etc/alternatives"), 0o755),
		os.Symlink(file, filepath.Join(root, via)),
		os.Symlink(via, link),
	)
}
