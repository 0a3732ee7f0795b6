CREATE TABLE a (id INT, k BIGINT, tag STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'a.csv');
CREATE TABLE b (id INT, k BIGINT, tag STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'b.csv');

SELECT 'full' AS kind, a.id, b.id AS other, b.tag FROM a FULL JOIN b
ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '20' SECOND AND a.id <> b.id
UNION ALL
SELECT 'anti', id, NULL, tag FROM a WHERE k > 0 AND NOT EXISTS (
  SELECT 1 FROM b WHERE b.tag = a.tag AND b.k = a.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '30' SECOND)
UNION ALL
SELECT 'asof', a.id, b.id, a.tag FROM a ASOF LEFT JOIN b ON a.tag = b.tag AND a.ts >= b.ts;
