//! File formats and compression, as a file's name tells them.

use std::path::Path;

use encoding_rs::Encoding;
use tidejoin_operators::{Error, Result};

/// A way to write rows as bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Separated values under a header. A reader finds the separator; a writer uses this one.
    Csv(u8),
    /// One JSON object a line.
    Json,
    /// Apache Parquet.
    Parquet,
    /// An Avro container file.
    Avro,
    /// Arrow IPC, as a file or a stream.
    Arrow,
    /// A table for people to read. It cannot be read back.
    Table,
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Format {
    /// Comma-separated values.
    pub const CSV: Self = Self::Csv(b',');

    /// The extensions that name a format, for messages.
    pub const EXTENSIONS: &str =
        ".csv, .tsv, .json, .jsonl, .ndjson, .parquet, .avro, .arrow or .feather";

    /// The format that the extension names, ignoring a compression suffix such as `.gz`.
    pub fn of(path: &Path) -> Option<Self> {
        match extension(path).as_str() {
            "csv" => Some(Self::CSV),
            "tsv" => Some(Self::Csv(b'\t')),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" => Some(Self::Parquet),
            "avro" => Some(Self::Avro),
            "arrow" | "arrows" | "feather" | "ipc" => Some(Self::Arrow),
            "gz" | "zst" => Self::of(&path.with_extension("")),
            _ => None,
        }
    }

    /// Whether the extension names a compression.
    pub fn is_compressed(path: &Path) -> bool {
        matches!(extension(path).as_str(), "gz" | "zst")
    }

    /// The usual extension.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv(_) => "csv",
            Self::Json => "json",
            Self::Parquet => "parquet",
            Self::Avro => "avro",
            Self::Arrow => "arrow",
            Self::Table => "txt",
        }
    }

    /// What messages call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Csv(_) => "CSV",
            Self::Json => "JSON",
            Self::Parquet => "Parquet",
            Self::Avro => "Avro",
            Self::Arrow => "Arrow IPC",
            Self::Table => "text",
        }
    }

    /// Whether it is binary, and says what type each column has.
    pub fn is_typed(self) -> bool {
        matches!(self, Self::Parquet | Self::Avro | Self::Arrow)
    }
}

/// Finds an encoding by a name such as `windows-1252` or `latin1`. Returns `None` for UTF-8.
pub fn find_encoding(name: &str) -> Result<Option<&'static Encoding>> {
    // These are Python's names, which the web's standard lacks.
    let name = match &*name.to_lowercase().replace('_', "-") {
        "utf-8-sig" => "utf-8",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        _ => name,
    };
    let spellings = [name.to_owned(), name.replace('_', "-"), name.replace(['-', '_'], "")];
    let mut known =
        spellings.iter().filter_map(|name| Encoding::for_label_no_replacement(name.as_bytes()));
    let unknown = || {
        let examples = "windows-1252, iso-8859-15, shift_jis, gbk or utf-16le";
        Error::invalid(format!("'{name}' is not an encoding, such as {examples}"))
    };
    Ok(Some(known.next().ok_or_else(unknown)?).filter(|encoding| *encoding != encoding_rs::UTF_8))
}
