//! Functions that people bring from other engines, for which the nearest name would be bad advice.

/// What to write in place of a function.
pub(super) fn advice(name: &str) -> Option<&'static str> {
    Some(match name {
        "date_diff" | "datediff" => {
            "Write TIMESTAMPDIFF(DAY, from, to), which counts whole units. To count the midnights \
             between them, give it FLOOR(from TO DAY) and FLOOR(to TO DAY)"
        }
        "date" => "Write CAST(ts AS DATE)",
        "date_add" | "dateadd" => "Write TIMESTAMPADD(DAY, n, ts)",
        "date_sub" => "Write TIMESTAMPADD(DAY, -n, ts)",
        "add_months" => "Write TIMESTAMPADD(MONTH, n, ts)",
        "last_day" => "Write CAST(FLOOR(ts TO MONTH) + INTERVAL 1 MONTH AS DATE) - 1",
        "weekofyear" => "Write WEEK(ts)",
        "from_utc_timestamp" => "Write CONVERT_TZ(ts, 'UTC', 'Europe/Paris')",
        "to_utc_timestamp" => "Write CONVERT_TZ(ts, 'Europe/Paris', 'UTC')",
        "unix_millis" => "Write CAST(round(epoch(ts) * 1000) AS BIGINT)",
        "epoch_ms" => {
            "For a time, write TO_TIMESTAMP_LTZ(n, 3). For a number, write CAST(round(epoch(ts) * 1000) AS BIGINT)"
        }
        "ceiling" => "Write CEIL(n)",
        "sha2" => "Write SHA256(s)",
        "size" => "Write CARDINALITY(list)",
        "array" => "Write ARRAY[n, n + 1]",
        "collect_list" => "Write ARRAY_AGG(n)",
        "collect_set" => "Write ARRAY_AGG(DISTINCT n)",
        "count_if" => "Write count(*) FILTER (WHERE n > 0)",
        "approx_count_distinct" => "Write count(DISTINCT n)",
        "percentile" | "percentile_approx" | "approx_percentile" => {
            "Write percentile_cont(0.9) WITHIN GROUP (ORDER BY n)"
        }
        "get_json_object" => "Write JSON_VALUE(s, '$.name')",
        "to_json" => "Write JSON_OBJECT('name' VALUE s)",
        "from_json" => "Declare the column as a ROW, and it is read from JSON. Or use JSON_VALUE",
        "json_query" => {
            "Declare the column as a ROW or an ARRAY, and it is read from JSON. Or use JSON_VALUE"
        }
        "explode" => "Write CROSS JOIN UNNEST(list) AS t (item)",
        "window" => "Write TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' MINUTE)), or HOP",
        "current_watermark" => "The rows behind the watermark are in late(t)",
        _ => return None,
    })
}
