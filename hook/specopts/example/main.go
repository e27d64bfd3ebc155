// Command example runs a container with GPUs through containerd's client.
//
//	example [-namespace NAME] [-gpus 0,1] IMAGE COMMAND...
//
// The image must be in containerd already. Without -gpus, the image's
// NVIDIA_VISIBLE_DEVICES decides.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/gpuhook/gpuhook/hook/specopts"
)

func main() {
	namespace := flag.String("namespace", namespaces.Default, "containerd's namespace")
	gpus := specopts.WithRequestedGPUs()
	flag.Func("gpus", "the GPUs to give: indexes, UUIDs or all", func(list string) error {
		gpus = specopts.WithGPUs(strings.FieldsFunc(list, func(r rune) bool { return r == ',' })...)
		return nil
	})
	flag.Parse()
	if flag.NArg() < 2 {
		fmt.Fprintln(os.Stderr, "Usage: example [-namespace NAME] [-gpus 0,1] IMAGE COMMAND...")
		os.Exit(2)
	}
	code, err := run(namespaces.WithNamespace(context.Background(), *namespace), gpus, flag.Arg(0), flag.Args()[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(int(code))
}

func run(ctx context.Context, gpus oci.SpecOpts, imageName string, command []string) (code uint32, err error) {
	client, err := containerd.New(defaults.DefaultAddress)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	image, err := client.GetImage(ctx, imageName)
	if err != nil {
		return 0, err
	}

	id := fmt.Sprint("gpuhook-example-", os.Getpid())
	container, err := client.NewContainer(ctx, id,
		containerd.WithNewSnapshot(id, image),
		containerd.WithNewSpec(oci.WithImageConfigArgs(image, command), gpus))
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, container.Delete(ctx, containerd.WithSnapshotCleanup)) }()

	task, err := container.NewTask(ctx, cio.NewCreator(cio.WithStreams(nil, os.Stdout, os.Stderr)))
	if err != nil {
		return 0, err
	}
	defer func() {
		_, deleteErr := task.Delete(ctx, containerd.WithProcessKill)
		err = errors.Join(err, deleteErr)
	}()
	exited, err := task.Wait(ctx)
	if err != nil {
		return 0, err
	}
	if err := task.Start(ctx); err != nil {
		return 0, err
	}
	code, _, err = (<-exited).Result()
	return code, err
}
