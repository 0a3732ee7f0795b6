//! The `name=value` folders that the rows of a partitioned directory go to, escaped as Hive does.

use std::collections::BTreeMap;

use arrow::array::{Array, RecordBatch};
use percent_encoding::percent_encode_byte;
use tidejoin_columnar::Columns;
use tidejoin_formats::write::cells::as_text;
use tidejoin_operators::{Error, Result, Rows};

use crate::paths::NULL_FOLDER;

fn push_escaped(text: &str, folder: &mut String) {
    for c in text.chars() {
        match c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) {
            true => folder.push_str(percent_encode_byte(c as u8)),
            false => folder.push(c),
        }
    }
}

/// The rows of each folder, without the columns at `keys`. A folder's path ends in a slash.
pub(super) fn by_folder(rows: &RecordBatch, keys: &[usize]) -> Result<Vec<(String, RecordBatch)>> {
    let columns = keys.iter().map(|key| {
        let (field, mut name) = (rows.schema_ref().field(*key), String::new());
        push_escaped(field.name(), &mut name);
        // Readers pass over a folder that starts with one of these.
        if let Some(first @ (b'.' | b'_')) = name.bytes().next() {
            name.replace_range(..1, percent_encode_byte(first));
        }
        Ok((name + "=", as_text(field, rows.column(*key))?))
    });
    let (columns, mut folders, mut folder) =
        (columns.collect::<Result<Vec<_>>>()?, BTreeMap::<_, Vec<_>>::new(), String::new());
    for row in 0..rows.num_rows() {
        folder.clear();
        for (name, values) in &columns {
            folder.push_str(name);
            let is_blank = values.is_null(row) || values.value(row).is_empty();
            push_escaped(if is_blank { NULL_FOLDER } else { values.value(row) }, &mut folder);
            folder.push('/');
        }
        match folders.get_mut(&folder) {
            Some(own) => own.push(row as u32),
            None => drop(folders.insert(folder.clone(), vec![row as u32])),
        }
    }
    let others = Vec::from_iter((0..rows.num_columns()).filter(|index| !keys.contains(index)));
    let others = Columns(rows.project(&others).map_err(Error::failed)?);
    folders.into_iter().map(|(folder, own)| Ok((folder, others.take(&own)?.0))).collect()
}
