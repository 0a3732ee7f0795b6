-- The table that files are read as. Its rows are the first inputs of the fuzzer.
CREATE TABLE t (
  id BIGINT, small TINYINT, name STRING, price DECIMAL(12, 2), ratio DOUBLE, paid BOOLEAN, raw BYTES,
  `day` DATE, clock TIME, ts TIMESTAMP(3), instant TIMESTAMP_LTZ(6), tags ARRAY<STRING>,
  counts MAP<STRING, INT>, shop ROW<id INT, opened DATE>
) WITH ('path' = '${FILE}');

INSERT INTO t
SELECT n, n, 'a, "é"' || n, n * 1.25, n / 3e0, n > 1, CAST('xy' AS BYTES), DATE '2026-03-04', TIME '09:30:00',
  TIMESTAMP '2026-03-04 09:30:00.25', TO_TIMESTAMP_LTZ(n, 0), ARRAY['x', 'y'], MAP['k', n],
  ROW(n, DATE '2020-01-02')
FROM (VALUES (1), (2), (NULL)) AS numbers (n);
