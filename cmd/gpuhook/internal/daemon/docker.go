package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
)

// maxAnswer bounds what is read from a daemon.
const maxAnswer = 16 << 20

var errNotFound = errors.New("not found")

// Docker is a dockerd.
type Docker struct{ Socket }

// FindDocker honours DOCKER_HOST. A plain user's own daemon comes before the system's.
func FindDocker() Docker {
	path, own := "/var/run/docker.sock", RuntimeDir()+"/docker.sock"
	if _, err := os.Stat(own); err == nil && os.Geteuid() != 0 {
		path = own
	}
	return Docker{findSocket("DOCKER_HOST", path)}
}

// Info asks for the daemon's configuration.
func (d Docker) Info(ctx context.Context) (Info, error) {
	var answer struct {
		ServerVersion, CgroupDriver, DefaultRuntime string
		Runtimes                                    map[string]struct{ Path string }
	}
	if err := d.get(ctx, "/info", &answer); err != nil {
		return Info{}, err
	}
	info := Info{Version: answer.ServerVersion, Default: answer.DefaultRuntime, Runtimes: map[string]Runtime{}}
	for name, runtime := range answer.Runtimes {
		info.Runtimes[name] = Runtime{runtime.Path, answer.CgroupDriver}
	}
	return info, nil
}

// Container looks a container up by name or id. Its pid is 0 unless it runs.
func (d Docker) Container(ctx context.Context, name string) (pid int, found bool, err error) {
	var answer struct{ State struct{ Pid int } }
	err = d.get(ctx, "/containers/"+url.PathEscape(name)+"/json", &answer)
	if errors.Is(err, errNotFound) {
		return 0, false, nil
	}
	return answer.State.Pid, err == nil, err
}

// Names returns the names of the running containers, by ID.
func (d Docker) Names(ctx context.Context) (map[string]string, error) {
	var answer []struct {
		ID    string
		Names []string
	}
	if err := d.get(ctx, "/containers/json", &answer); err != nil {
		return nil, err
	}
	names := map[string]string{}
	for _, c := range answer {
		for _, name := range c.Names {
			// A further slash marks an alias from another container's --link.
			if name = strings.TrimPrefix(name, "/"); !strings.Contains(name, "/") {
				names[c.ID] = name
			}
		}
	}
	return names, nil
}

func (d Docker) get(ctx context.Context, path string, answer any) error {
	// Whatever the URL or a redirect says, this transport reaches only the socket.
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return d.dial(ctx) },
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://docker"+path, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return d.dialError(errors.Unwrap(err))
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(answer)
	case http.StatusNotFound:
		err = errNotFound
	default:
		err = errors.New(response.Status)
	}
	if err != nil {
		return fmt.Errorf("ask %s for %s: %w", d.Path, path, err)
	}
	return nil
}
