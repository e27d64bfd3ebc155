package model

import (
	"cmp"
	"slices"
)

// Summary is what some operations give a container, in the terms of its user.
type Summary struct {
	Files  []File
	Links  []Link
	Caches []Cache
	// Rewritten has the paths of the loader's files that are written.
	Rewritten []string
}

// File is a host file or directory that is bound into the container. On a writable
// root the headers are copied instead, and have no Source if they are the image's.
type File struct {
	// Kind is library, program, data, socket, folder or headers.
	Kind   string
	Path   string
	Source string
	// Content, if not nil, is written in place of binding Source.
	Content  []byte
	Writable bool
	Reason   string
}

// Link is a symbolic link.
type Link struct {
	Path, Target, Reason string
}

// Cache is a directory that the container's process must be able to write.
type Cache struct {
	Path string
	// Action is what makes it usable: exists, create, chown, tmpfs or shared.
	Action string
	// Source is the host's directory, if it is shared.
	Source string
	Reason string
}

var cacheActions = map[Action]string{Mkdir: "create", Chown: "chown", BindOurs: "tmpfs", BindShared: "shared"}

// Summarize lists the operations that have a role, and the caches that need none.
func Summarize(operations []*Operation, ready []Cache) Summary {
	s := Summary{Caches: slices.Clone(ready)}
	for _, op := range operations {
		source := op.Source
		if op.Action == BindOurs || op.Action == CopyFromImage {
			source = "" // It is not the host's.
		}
		switch op.Role {
		case "":
		case RoleLink:
			s.Links = append(s.Links, Link{op.Path, op.Target, op.Reason})
		case RoleLoader:
			s.Rewritten = append(s.Rewritten, op.Path)
		case RoleCache:
			s.Caches = append(s.Caches, Cache{op.Path, cacheActions[op.Action], source, op.Reason})
		default:
			s.Files = append(s.Files, File{string(op.Role), op.Path, source, op.Content, op.Access == ReadWrite, op.Reason})
		}
	}
	slices.SortStableFunc(s.Caches, func(a, b Cache) int { return cmp.Compare(a.Path, b.Path) })
	return s
}
