"""Run one with `make bench NAME=…`. docs/benchmarks.md holds the current figures."""
