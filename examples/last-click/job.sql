-- Each purchase credited to the buyer's last click of the 30 minutes before (ASOF LEFT JOIN)
--
-- The data is synthetic, and slightly out of order. Three purchases get no campaign: the buyer of
-- 503 never clicked, that of 506 clicked too long before, and that of 508 only afterwards.

CREATE TABLE purchases (
  purchase_id BIGINT,
  user_id BIGINT,
  amount DECIMAL(10, 2),
  bought_at TIMESTAMP(0),
  WATERMARK FOR bought_at AS bought_at - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'purchases.csv', 'format' = 'csv');

CREATE TABLE clicks (
  user_id BIGINT,
  campaign STRING,
  clicked_at TIMESTAMP(0),
  WATERMARK FOR clicked_at AS clicked_at - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'clicks.csv', 'format' = 'csv');

-- The first bound picks the latest click at or before the purchase. The second is the tolerance,
-- which also lets the join forget a click after 30 minutes.
SELECT p.purchase_id, p.user_id, p.amount, p.bought_at, c.campaign, c.clicked_at
FROM purchases p
ASOF LEFT JOIN clicks c
  ON c.user_id = p.user_id
  AND p.bought_at >= c.clicked_at
  AND c.clicked_at >= p.bought_at - INTERVAL '30' MINUTE;
