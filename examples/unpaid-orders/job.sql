-- Orders that were not paid within 15 minutes (NOT EXISTS)
--
-- The data is synthetic, and slightly out of order. Order 1004 is paid at the last moment and 1007
-- a second too late; 1010 is paid twice, and one payment names an order that does not exist.

CREATE TABLE orders (
  order_id BIGINT,
  customer STRING,
  amount DECIMAL(10, 2),
  ordered_at TIMESTAMP(0),
  WATERMARK FOR ordered_at AS ordered_at - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv');

CREATE TABLE payments (
  order_id BIGINT,
  amount DECIMAL(10, 2),
  paid_at TIMESTAMP(0),
  WATERMARK FOR paid_at AS paid_at - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'payments.csv', 'format' = 'csv');

-- An order comes out once the watermark of payments has passed the end of its 15 minutes.
SELECT o.order_id, o.customer, o.amount, o.ordered_at
FROM orders o
WHERE NOT EXISTS (
  SELECT 1
  FROM payments p
  WHERE p.order_id = o.order_id
    AND p.paid_at BETWEEN o.ordered_at AND o.ordered_at + INTERVAL '15' MINUTE
);
