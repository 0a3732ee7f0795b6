-- Orders from a database's change stream, joined to their payments (debezium-json, with _diff)
--
-- The data is synthetic. Order 2 is paid, amended and then cancelled, so its rows sum to nothing.
-- Order 3 is never paid. It comes out once no payment can match it any more.

CREATE TABLE orders (
  order_id BIGINT,
  amount DECIMAL(10, 2),
  ordered_at TIMESTAMP(0),
  -- A change has the time of its order, so this is also how long an order can be changed.
  WATERMARK FOR ordered_at AS ordered_at - INTERVAL '1' HOUR
) WITH ('connector' = 'filesystem', 'path' = 'orders.json', 'format' = 'debezium-json',
        -- Slowly, so that each change is seen. At full speed they would cancel before the join.
        'scan.rows-per-second' = '10');

CREATE TABLE payments (
  order_id BIGINT,
  paid_at TIMESTAMP(0),
  WATERMARK FOR paid_at AS paid_at - INTERVAL '2' HOUR
) WITH ('connector' = 'filesystem', 'path' = 'payments.csv', 'format' = 'csv');

SELECT o.order_id, o.amount, p.paid_at
FROM orders o LEFT JOIN payments p
  ON p.order_id = o.order_id
  AND p.paid_at BETWEEN o.ordered_at AND o.ordered_at + INTERVAL '15' MINUTE;
