package settings

import (
	"fmt"
	"slices"

	"github.com/gpuhook/gpuhook/spec"
)

// AllowsSharedCache reports whether [cache] allow-shared permits a name.
func (s *Settings) AllowsSharedCache(name string) bool {
	names, _ := s.Cache.AllowShared.([]any)
	return s.Cache.AllowShared == true || slices.Contains(names, any(name))
}

func validAllowShared(value any) error {
	switch value := value.(type) {
	case nil, bool:
		return nil
	case []any:
		for _, item := range value {
			if name, _ := item.(string); !spec.ValidCacheName(name) {
				return fmt.Errorf("%#v is not a name of 1 to 63 letters, digits, '-' or '_' in quotes; to allow every name, write true in place of the list", item)
			}
		}
		return nil
	}
	return fmt.Errorf(`%#v is neither true nor false, without quotes, nor a list such as ["a", "b"]`, value)
}
