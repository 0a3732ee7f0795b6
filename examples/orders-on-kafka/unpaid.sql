-- Orders that were not paid within 15 minutes, from Kafka to Kafka, exactly once.

CREATE TABLE orders (
  order_id BIGINT,
  amount DECIMAL(10, 2),
  ordered_at TIMESTAMP(3),
  WATERMARK FOR ordered_at AS ordered_at - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka',
  'topic' = 'orders',
  'properties.bootstrap.servers' = '${BROKERS}',
  'properties.group.id' = 'unpaid-orders',
  'format' = 'json'
);

CREATE TABLE payments (
  order_id BIGINT,
  paid_at TIMESTAMP(3),
  WATERMARK FOR paid_at AS paid_at - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka',
  'topic' = 'payments',
  'properties.bootstrap.servers' = '${BROKERS}',
  'properties.group.id' = 'unpaid-orders',
  'format' = 'json',
  -- Unpaid orders still come out at night, when nobody pays.
  'scan.watermark.idle-timeout' = '5 min'
);

CREATE TABLE unpaid (order_id BIGINT, amount DECIMAL(10, 2)) WITH (
  'connector' = 'kafka',
  'topic' = 'unpaid',
  'properties.bootstrap.servers' = '${BROKERS}',
  'format' = 'json',
  'key.fields' = 'order_id',
  'sink.delivery-guarantee' = 'exactly-once'
);

INSERT INTO unpaid
SELECT o.order_id, o.amount FROM orders o
WHERE NOT EXISTS (
  SELECT 1 FROM payments p
  WHERE p.order_id = o.order_id AND p.paid_at BETWEEN o.ordered_at AND o.ordered_at + INTERVAL '15' MINUTE
);
