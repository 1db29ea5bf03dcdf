"""Benchmarks of the product as shipped. docs/performance.md describes the method."""
