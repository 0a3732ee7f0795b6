//! Opens a file as text, or reads the footer of one in Parquet.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use tidejoin_formats::parquet_schema::parquet_metadata;
use tidejoin_formats::text::blocks::Blocks;
use tidejoin_formats::text::document;
use tidejoin_formats::{Format, Layout};
use tidejoin_operators::{Error, Result};

use crate::handle::Handle;

/// A text file's contents as UTF-8. A byte order mark overrules `encoding`.
pub(crate) fn open_text(
    path: &Path,
    encoding: Option<&'static Encoding>,
) -> io::Result<Box<dyn Read + Send>> {
    let file = Handle::open(path)?;
    let bytes: Box<dyn Read + Send> =
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "gz" => Box::new(flate2::read::MultiGzDecoder::new(file)),
            "zst" => Box::new(zstd::Decoder::new(file)?),
            _ => Box::new(file),
        };
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
    Ok(Box::new(decoder.build(bytes)))
}

/// The unit of the offsets in a file, for messages.
pub(crate) fn unit_of(format: Format, path: &Path) -> &'static str {
    let is_document = || open_text(path, None).and_then(document::as_lines).is_ok_and(|(_, is)| is);
    match format {
        _ if format.is_typed() => "row",
        Format::Json if is_document() => "object",
        _ => "line",
    }
}

/// A file's text, with a JSON document turned into lines.
pub(crate) fn open_blocks(path: &Path, layout: &Layout) -> Result<Blocks> {
    let mut reader = open_text(path, layout.encoding).map_err(Error::failed)?;
    if layout.format == Format::Json {
        (reader, _) = document::as_lines(reader).map_err(Error::failed)?;
    }
    Ok(Blocks::new(reader, layout))
}

/// A file's raw bytes, neither decompressed nor transcoded.
pub(crate) fn raw_blocks(path: &Path, layout: &Layout) -> Result<Blocks> {
    Ok(Blocks::new(Box::new(File::open(path).map_err(Error::failed)?), layout))
}

/// The bytes of a file from an offset on.
pub(crate) fn bytes_from(path: &Path, offset: u64) -> io::Result<Box<dyn Read + Send>> {
    Ok(Box::new(Handle::open(path)?.at(offset)))
}

pub(crate) fn open_parquet(path: &Path) -> Result<ArrowReaderMetadata> {
    parquet_metadata(&Handle::open(path).map_err(Error::failed)?.for_footer())
}
