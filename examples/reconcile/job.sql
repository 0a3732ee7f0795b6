-- Bank lines against a ledger, with each row used once (ONE TO ONE JOIN)
--
-- The data is synthetic. Account GB-001 has three equal lines and only two entries. Line 5 spells
-- its account differently, entry 105 has two digits swapped, and line 7 was booked after a weekend.

CREATE TABLE bank (
  line BIGINT,
  account STRING,
  amount DECIMAL(10, 2),
  booked_at TIMESTAMP(0),
  WATERMARK FOR booked_at AS booked_at - INTERVAL '1' HOUR
) WITH ('connector' = 'filesystem', 'path' = 'bank.csv');

CREATE TABLE ledger (
  entry BIGINT,
  account STRING,
  amount DECIMAL(10, 2),
  entered_at TIMESTAMP(0),
  WATERMARK FOR entered_at AS entered_at - INTERVAL '1' HOUR
) WITH ('connector' = 'filesystem', 'path' = 'ledger.csv');

SELECT b.line, l.entry, coalesce(b.amount, l.amount) AS amount
FROM bank b ONE TO ONE FULL JOIN ledger l
  ON l.account = b.account
  AND l.entered_at BETWEEN b.booked_at - INTERVAL '2' DAY AND b.booked_at
  AND abs(l.amount - b.amount) <= 0.01;
