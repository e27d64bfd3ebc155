package daemon

import (
	"context"
	"strings"
)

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
