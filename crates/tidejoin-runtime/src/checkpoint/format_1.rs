//! Turns a manifest of format 1 into one of format 2. The data files are the same in both.

use serde_json::{Value, json};

fn entries<'a>(parent: &'a mut Value, name: &str) -> impl Iterator<Item = &'a mut Value> {
    parent.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten()
}

fn insert(parent: &mut Value, name: &str, value: Value) {
    if let Some(members) = parent.as_object_mut() {
        members.entry(name).or_insert(value);
    }
}

/// Leaves the operators' names empty. `match_state` then matches the operators by order.
pub(super) fn migrate(mut manifest: Value) -> Value {
    insert(&mut manifest, "meaning", json!([]));
    insert(&mut manifest, "nonce", json!(0));
    let Some(snapshot) = manifest.get_mut("snapshot") else {
        return manifest;
    };
    insert(snapshot, "has_backlog", json!(false));
    for operator in entries(snapshot, "operators") {
        insert(operator, "name", json!(""));
        insert(operator, "signature", json!([]));
        for piece in entries(operator, "pieces") {
            insert(piece, "redistribution", piece["heir"].clone());
        }
    }
    entries(snapshot, "sources").for_each(|source| insert(source, "next_rank", json!(0)));
    // In format 1 every cursor was an offset and three more numbers. Connectors read them as a
    // list.
    for partition in entries(snapshot, "sources").flat_map(|source| entries(source, "partitions")) {
        if let Some(cursor) = partition.get_mut("cursor").filter(|cursor| cursor.is_object()) {
            let more = &cursor["more"];
            *cursor = json!([cursor["offset"], more[0], more[1], more[2]]);
        }
    }
    manifest
}
