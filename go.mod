module github.com/gpuhook/gpuhook

go 1.26.0
