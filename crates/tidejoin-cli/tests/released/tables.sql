-- The tables of the jobs in jobs.toml. Each has about a row a second.

-- At the stop, these have given more than two pages of rows.
CREATE TABLE long_a (
  id BIGINT, k BIGINT, visit INT, tag STRING, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../inputs/long_a', 'format' = 'csv');

CREATE TABLE long_b (
  id BIGINT, k BIGINT, tag STRING, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../inputs/long_b', 'format' = 'csv');

CREATE TABLE long_changes (
  id BIGINT, k BIGINT, tag STRING, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' HOUR
) WITH ('connector' = 'filesystem', 'path' = '../inputs/long_changes', 'format' = 'debezium-json');

-- These have a few hundred rows, some of them late.
CREATE TABLE a (
  id BIGINT, k BIGINT, tag STRING, n INT, price DOUBLE, amount DECIMAL(10, 2), flag BOOLEAN,
  due DATE, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../inputs/a', 'format' = 'csv');

CREATE TABLE b (
  id BIGINT, k BIGINT, tag STRING, n INT, price DOUBLE, amount DECIMAL(10, 2), flag BOOLEAN,
  due DATE, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../inputs/b', 'format' = 'json');

CREATE TABLE changes (
  id BIGINT, k BIGINT, tag STRING, n INT, price DOUBLE, amount DECIMAL(10, 2), flag BOOLEAN,
  due DATE, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '2' MINUTE
) WITH ('connector' = 'filesystem', 'path' = '../inputs/changes', 'format' = 'debezium-json');

CREATE TABLE names (k BIGINT, name STRING)
WITH ('connector' = 'filesystem', 'path' = '../inputs/names.csv');
