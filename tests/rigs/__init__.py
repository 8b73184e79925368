"""Real servers for the tests and the benchmarks, each on loopback."""
