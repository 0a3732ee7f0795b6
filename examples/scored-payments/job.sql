-- Each payment scored against its order by a Python class (CREATE OPERATOR; needs pyarrow)
--
-- The data is synthetic. The class is in score.py.

CREATE TABLE orders (
  order_id BIGINT,
  amount DECIMAL(10, 2),
  country STRING,
  ordered_at TIMESTAMP(0),
  WATERMARK FOR ordered_at AS ordered_at - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv');

CREATE TABLE payments (
  order_id BIGINT,
  card_country STRING,
  paid_at TIMESTAMP(0),
  WATERMARK FOR paid_at AS paid_at - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'payments.csv', 'format' = 'csv');

CREATE VIEW paid AS
SELECT o.*, p.card_country, p.paid_at
FROM orders o JOIN payments p
  ON p.order_id = o.order_id
  AND p.paid_at BETWEEN o.ordered_at AND o.ordered_at + INTERVAL '15' MINUTE;

CREATE OPERATOR scorer PYTHON 'score.py:Scorer'
  INPUT (paid)
  OUTPUT (scores (order_id BIGINT, score INT, reasons STRING))
  WITH ('large' = '200');

SELECT * FROM scores;
