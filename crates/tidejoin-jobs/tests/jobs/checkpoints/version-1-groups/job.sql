CREATE TABLE a (id INT, k BIGINT, tag STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'a.csv');
CREATE TABLE b (id INT, k BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '6' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'b.json', 'format' = 'debezium-json');

SELECT 'changes' AS kind, a.id, CAST(b.id AS STRING) AS value FROM a FULL JOIN b
ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '20' SECOND
UNION ALL
SELECT 'hop', count(*), concat_ws(' ', sum(id), avg(id), min(tag), count(DISTINCT k), median(id), round(stddev(id), 3))
FROM HOP(TABLE a, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '30' SECOND) GROUP BY window_start, window_end
UNION ALL
SELECT 'session', count(*), tag FROM TABLE(SESSION(TABLE a PARTITION BY tag, DESCRIPTOR(ts), INTERVAL '5' SECOND))
GROUP BY tag, window_start, window_end
UNION ALL
SELECT 'total', max(id), concat_ws(' ', k, sum(id)) FROM b GROUP BY k;
