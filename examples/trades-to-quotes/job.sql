-- Each trade beside the quote that stood when it was made (ASOF JOIN)
--
-- The data is synthetic, with made-up symbols, and slightly out of order. Trade 2 comes before the
-- first quote for its symbol, so this inner join leaves it out; ASOF LEFT JOIN would keep it.

CREATE TABLE trades (
  trade_id BIGINT,
  symbol STRING,
  price DECIMAL(10, 2),
  shares INT,
  traded_at TIMESTAMP(3),
  WATERMARK FOR traded_at AS traded_at - INTERVAL '1' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'trades.csv', 'format' = 'csv');

CREATE TABLE quotes (
  symbol STRING,
  bid DECIMAL(10, 2),
  ask DECIMAL(10, 2),
  quoted_at TIMESTAMP(3),
  WATERMARK FOR quoted_at AS quoted_at - INTERVAL '1' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'quotes.csv', 'format' = 'csv');

-- There is no tolerance: a symbol's latest quote stands, however old, until the next replaces it.
SELECT t.trade_id, t.symbol, t.traded_at, t.price, q.bid, q.ask, q.quoted_at
FROM trades t
ASOF JOIN quotes q
  ON q.symbol = t.symbol
  AND t.traded_at >= q.quoted_at;
