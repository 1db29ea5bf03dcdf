"""Real servers and real services, for the tests and the benchmarks."""
