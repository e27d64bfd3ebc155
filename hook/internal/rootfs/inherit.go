package rootfs

// MkdirAs creates what is missing of a folder with the rights of one user and
// group, and no capability. It is only for a container whose process could
// become that user.
func (r *Root) MkdirAs(unsafePath string, uid, gid uint32) error {
	return r.asUser(func() error {
		if err := (&Credentials{UID: uid, GID: gid}).assume(); err != nil {
			return err
		}
		dir, err := r.mkdirAll(unsafePath, func(p Place) bool { return p != Kernel && p != Reserved }, nil, 0o755)
		if err == nil {
			dir.Close()
		}
		return err
	})
}
