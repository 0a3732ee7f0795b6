"""tidejoin beside DuckDB, Polars, Flink and Spark.

The children run in their engines' own environments. They, and what they import, cannot use DuckDB.
"""
