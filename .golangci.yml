version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    # The directions of the imports under hook/. docs/architecture.md draws them.
    depguard:
      rules:
        model:
          files: ["**/hook/internal/model/*.go", "!$test"]
          deny:
            - pkg: github.com/gpuhook/gpuhook/hook
              desc: model is data, and every other package imports it
        plan:
          files: ["**/hook/internal/plan/**", "!$test"]
          # A list of what is allowed, since any number of packages could reach a file for it.
          list-mode: strict
          allow:
            - bytes$
            - cmp$
            - debug/elf$
            - errors$
            - fmt$
            - io$
            - io/fs$
            - maps$
            - path$
            - regexp$
            - slices$
            - strconv$
            - strings$
            - github.com/docker/go-units$
            - github.com/moby/sys/user$
            - github.com/opencontainers/runtime-spec/specs-go$
            - github.com/gpuhook/gpuhook/hook/internal/devrules$
            - github.com/gpuhook/gpuhook/hook/internal/elffile$
            - github.com/gpuhook/gpuhook/hook/internal/ldcache$
            - github.com/gpuhook/gpuhook/hook/internal/model$
            - github.com/gpuhook/gpuhook/hook/internal/plan/
            - github.com/gpuhook/gpuhook/internal/symlink$
            - github.com/gpuhook/gpuhook/nvml$
            - github.com/gpuhook/gpuhook/spec$
        host:
          files: ["**/hook/internal/host/**", "!$test"]
          deny:
            - pkg: github.com/gpuhook/gpuhook/hook/internal/plan
              desc: facts are gathered before there is a plan
            - pkg: github.com/gpuhook/gpuhook/hook/internal/apply
              desc: host never touches a container
        apply:
          files: ["**/hook/internal/apply/**", "!$test"]
          deny:
            - pkg: github.com/gpuhook/gpuhook/hook/internal/plan
              desc: apply decides nothing; put the decision in an operation
        diagnose:
          files: ["**/hook/internal/diagnose/**", "!$test"]
          deny:
            - pkg: github.com/gpuhook/gpuhook/hook/internal/apply
              desc: a diagnosis changes nothing
    forbidigo:
      analyze-types: true
      forbid:
        # Every function of these packages, less those that the exclusions below allow.
        - pattern: ^(os|unix|syscall|filepath|ioutil|exec|securejoin|pathrs|renameio)\.[A-Z][a-z]\w*$|^elf\.Open$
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
      # The rule covers the packages that hold a container's root, new files included.
      - linters: [forbidigo]
        path-except: ^hook/(internal/(rootfs|apply|diagnose)/)?[^/]+\.go$
      - linters: [forbidigo]
        path: _test\.go$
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
        source: 'unix\.(Mount\((tmpfsSource|""|from\.path\(\)), |Unmount\(|Statx\(fd, "",)([\w.]+\.path\(\)| unix\.AT_EMPTY_PATH)'

formatters:
  enable:
    - gofumpt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
