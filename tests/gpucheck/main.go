// Command gpu-check tries gpuhook on a host with a real GPU. It is the entry to
// the kit that build.sh assembles, and finds the rest beside itself.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpuhook/gpuhook/nvml"
)

// kit is the kit's folder, and the tally of a run.
type kit struct {
	dir            string
	checks, failed int
}

func main() {
	if len(os.Args) > 1 {
		fmt.Fprintln(os.Stderr, "Usage: gpu-check\n\nAs root, runs a CUDA kernel on each GPU: on the host, then through gpuhook's hook and shim.")
		os.Exit(2)
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "gpu-check:", err)
		os.Exit(1)
	}
}

func run() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	k := kit{dir: filepath.Dir(self)}
	out, err := k.output(nil, k.program("gpuhook"), "list", "--json")
	if err != nil {
		return fmt.Errorf("no GPU to check: %w", err)
	}
	var inventory nvml.Inventory
	if err := json.Unmarshal([]byte(out), &inventory); err != nil {
		return fmt.Errorf("read gpuhook list: %w", err)
	}
	if len(inventory.GPUs) == 0 {
		return errors.New("no GPU to check: the driver finds none")
	}
	if os.Geteuid() != 0 {
		return errors.New("the check starts containers: run it as root")
	}

	fmt.Printf("Driver %s, CUDA %s\n", inventory.DriverVersion, inventory.CUDAVersion)
	k.report("inventory", "agrees with nvidia-smi", k.compare(inventory))
	for _, gpu := range inventory.GPUs {
		k.checkGPU(gpu)
	}
	if k.failed > 0 {
		return fmt.Errorf("%d of %d checks failed", k.failed, k.checks)
	}
	fmt.Printf("All %d checks passed.\n", k.checks)
	return nil
}

func (k *kit) checkGPU(gpu nvml.GPU) {
	name := fmt.Sprint("GPU ", gpu.Index)
	switch {
	case gpu.Error != "":
		k.report(name, "", errors.New(gpu.Error))
	case !gpu.MIGEnabled:
		k.checkDevice(name, gpu.UUID, gpu.UUID)
	case len(gpu.MIG) == 0:
		k.report(name, "", errors.New("MIG is on and there is no instance to run on: create one (nvidia-smi mig -cgi PROFILE -C)"))
	}
	for _, mig := range gpu.MIG {
		k.checkDevice(fmt.Sprint(name, ":", mig.Index), mig.UUID, gpu.UUID)
	}
}

// checkDevice first runs without gpuhook, which tells the driver's faults from ours.
func (k *kit) checkDevice(name, uuid, parent string) {
	out, err := k.output([]string{"CUDA_VISIBLE_DEVICES=" + uuid, "CUDA_CACHE_DISABLE=1"}, filepath.Join(k.dir, "image/check"))
	k.report(name+" host", out, err)
	for _, door := range []string{"hook", "shim"} {
		out, err := k.container(door, uuid, parent)
		k.report(name+" "+door, out, err)
	}
}

func (k *kit) report(name, result string, err error) {
	k.checks++
	verdict := "PASS"
	if err != nil {
		k.failed++
		verdict, result = "FAIL", err.Error()
	}
	fmt.Printf("%s  %s: %s\n", verdict, name, strings.ReplaceAll(result, "\n", "\n      "))
}

func (k *kit) program(name string) string { return filepath.Join(k.dir, "bin", name) }

// output runs a command, with the kit's runc first on its PATH. An error holds all that it printed.
func (k *kit) output(env []string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(append(os.Environ(), env...), "PATH="+k.program("")+":"+os.Getenv("PATH"))
	cmd.WaitDelay = time.Second
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", errors.New(strings.TrimSpace(fmt.Sprintf("%s [%v]", strings.TrimSpace(string(out)+stderr.String()), err)))
	}
	return strings.TrimSpace(string(out)), nil
}
