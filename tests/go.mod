module github.com/gpuhook/gpuhook/tests

go 1.26.0

replace github.com/gpuhook/gpuhook => ../

require golang.org/x/sys v0.50.0

require github.com/opencontainers/runtime-spec v1.3.0

require github.com/pelletier/go-toml/v2 v2.4.3

require github.com/gpuhook/gpuhook v0.0.0
