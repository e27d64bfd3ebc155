version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    forbidigo:
      analyze-types: true
      forbid:
        # Every function of these packages, less those that the exclusions below allow.
        - pattern: ^(os|unix|syscall|filepath|ioutil|exec|securejoin|pathrs|renameio|hostfile)\.[A-Z][a-z]\w*$|^elf\.Open$
          msg: a path in a container is the image's to redirect, at any moment; go through rootfs.Root, or mark a host path with nolint and a reason
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disable-stuttering-check]
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-naming
  exclusions:
    presets:
      # Unchecked errors of Close, Flush, os.Remove and printing.
      - std-error-handling
    rules:
      # The rule covers rootfs and package hook, new files included.
      - linters: [forbidigo]
        path-except: ^hook/(internal/rootfs/)?[^/]+\.go$
      # These deal with the host's files alone.
      - linters: [forbidigo]
        path: (^hook/(caches|cdi|edits|headers|host|ids|inspect_process|survey)|_test)\.go$
      # Calls on a descriptor or on a name in one, and names that reach no file.
      - linters: [forbidigo]
        text: use of `unix\.(Openat2?|Faccessat2|Mkdirat|Mknodat|Symlinkat|Readlinkat|Renameat|Unlinkat|Fchownat|Fstat|Fstatfs|Fsetxattr|Flock|Close|SetNonblock|MountAttr)`
      - linters: [forbidigo]
        text: use of `unix\.(Cap\w+|Set(groups|fs\w+|ns)|Unshare|Umask|Nanosleep|Mkdev|Major|Minor|PathMax|OpenHow|Timespec|Errno|\w+_t)`
      - linters: [forbidigo]
        text: use of `(os\.(File|FileMode|NewFile|Err\w+|Geteuid|Expand)|filepath\.(Base|Clean|Dir|IsAbs|Join))`
      # A field of one of their structs.
      - linters: [forbidigo]
        text: use of `\w+`
      # With no name, it acts on the descriptor.
      - linters: [forbidigo]
        source: 'unix\.MountSetattr\([\w.]+, "", unix\.AT_EMPTY_PATH,'
      # mount(2) takes only paths, so it is given a descriptor's link in /proc.
      - linters: [forbidigo]
        source: 'unix\.(Mount\((Source|""|from\.path\(\)), |Unmount\(|Statx\(fd, "",)([\w.]+\.path\(\)| unix\.AT_EMPTY_PATH)'

formatters:
  enable:
    - gofumpt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
