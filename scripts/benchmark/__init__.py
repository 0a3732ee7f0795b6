"""Benchmarks of tidejoin beside other engines. Run them with scripts/bench."""
