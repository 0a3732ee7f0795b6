-- The share of each minute's impressions that were clicked within 30 seconds (a window after a join)
--
-- The data is synthetic. An impression counts in the minute in which it was shown, even if its click
-- falls in the next, and once however often it is clicked.

CREATE TABLE impressions (
  impression_id BIGINT,
  campaign STRING,
  shown_at TIMESTAMP(0),
  WATERMARK FOR shown_at AS shown_at - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'impressions.csv', 'format' = 'csv');

CREATE TABLE clicks (
  impression_id BIGINT,
  clicked_at TIMESTAMP(0),
  WATERMARK FOR clicked_at AS clicked_at - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'clicks.csv', 'format' = 'csv');

CREATE VIEW outcomes AS
SELECT i.impression_id, i.campaign, i.shown_at, c.clicked_at
FROM impressions i LEFT JOIN clicks c
  ON c.impression_id = i.impression_id
  AND c.clicked_at BETWEEN i.shown_at AND i.shown_at + INTERVAL '30' SECOND;

SELECT window_start AS minute, campaign, shown, clicked, round(CAST(clicked AS DOUBLE) / shown, 2) AS rate
FROM (
  SELECT
    window_start,
    campaign,
    count(DISTINCT impression_id) AS shown,
    count(DISTINCT impression_id) FILTER (WHERE clicked_at IS NOT NULL) AS clicked
  FROM TABLE(TUMBLE(TABLE outcomes, DESCRIPTOR(shown_at), INTERVAL '1' MINUTE))
  GROUP BY window_start, window_end, campaign
);
