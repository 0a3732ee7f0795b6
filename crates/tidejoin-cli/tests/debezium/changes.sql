-- Before the connector starts.

CREATE TABLE accounts (
    id bigint PRIMARY KEY,
    owner text NOT NULL,
    balance numeric(12,2),
    ratio numeric,
    opened date,
    seen timestamp(6),
    seen_ms timestamp(3),
    paid timestamptz,
    wakes time,
    active boolean,
    tags text[],
    notes text
);

CREATE TABLE documents (id bigint PRIMARY KEY, title text, body text);
ALTER TABLE documents ALTER COLUMN body SET STORAGE EXTERNAL;

INSERT INTO accounts VALUES
    (1, 'Ada', 1234.56, 0.125, '2021-03-04', '2024-05-06 07:08:09.123456',
        '2024-05-06 07:08:09.123', '2024-05-06 07:08:09.123456+02', '06:30:00', true,
        '{gold,early}', 'first account'),
    (2, 'Bruno', 0.00, 3, '1970-01-01', '1970-01-01 00:00:00',
        '1970-01-01 00:00:00', '1970-01-01 00:00:00+00', '00:00:00', false, '{}', ''),
    (3, 'Chen', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

-- After the snapshot, each statement in its own transaction.

INSERT INTO accounts VALUES
    (4, 'Dörte', -0.01, -2.5, '1969-07-20', '1969-12-31 23:59:59.999999',
        '1969-12-31 23:59:59.999', '1969-07-20 20:17:40.5+00', '23:59:59.999999', true,
        '{"two words",NULL}', 'says "hello", twice');
INSERT INTO accounts VALUES
    (5, 'Emeka', 9999999999.99, 12345678901234567890.123456789, '2024-02-29',
        '2024-02-29 12:00:00', '2024-02-29 12:00:00.5', '2024-02-29 23:30:00-05',
        '12:00:00.25', false, '{new}', 'to be renumbered');
INSERT INTO accounts (id, owner, balance) VALUES (6, 'Farah', 1.28);

UPDATE accounts SET balance = -1234.56, ratio = -0.000001 WHERE id = 1;
UPDATE accounts
    SET balance = 1.28, ratio = 100, opened = '1901-12-13', seen = '1955-11-05 06:15:00.000001',
        active = true
    WHERE id = 3;
UPDATE accounts SET seen_ms = NULL, wakes = NULL, active = NULL, notes = NULL WHERE id = 1;
UPDATE accounts SET id = 50 WHERE id = 5;
DELETE FROM accounts WHERE id = 2;
DELETE FROM accounts WHERE id = 6;

INSERT INTO documents VALUES (1, 'Draft', repeat('The tide comes in again. ', 100));
UPDATE documents SET title = 'Final' WHERE id = 1;
