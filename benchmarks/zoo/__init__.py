"""Students that were really trained on marked replies, for `benchmarks.power`."""
