// Package probe tests how GPUs are listed: gpuhook-nvml, its memo and "gpuhook list".
package probe
