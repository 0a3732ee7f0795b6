"""Benchmarks of tidejoin beside DuckDB. Run them with scripts/bench."""
