//! Cuts a container file into runs of blocks, which any thread can decompress and decode.
//!
//! The reader of `arrow_avro` does all that on one thread, and takes a file that ends within a block
//! to be whole.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::read_header_info;
use tidejoin_operators::Result;

use super::{DatumReader, WriterSchema};
use crate::{Deferred, Format, unless_damaged};

/// A run ends once it has this many rows, or this many bytes.
const RUN: (usize, usize) = (8_192, 1 << 20);
/// The most that a block may have, before and after it is decompressed.
const MOST_BLOCK_BYTES: u64 = 1 << 30;

pub struct Container {
    file: BufReader<Box<dyn Read + Send>>,
    codec: Option<CompressionCodec>,
    sync_marker: [u8; 16],
    reader: Arc<DatumReader>,
    /// Those of all the fields.
    pub names: Vec<String>,
}

fn read_length(file: &mut impl Read) -> io::Result<u64> {
    let (mut zigzag, mut byte) = (0, [0]);
    for shift in (0..35).step_by(7) {
        file.read_exact(&mut byte)?;
        zigzag |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 && zigzag % 2 == 0 && zigzag / 2 <= MOST_BLOCK_BYTES {
            return Ok(zigzag / 2);
        }
    }
    Err(io::Error::other("a block claims a size that is negative, or over 1 GiB"))
}

fn decompress(codec: Option<CompressionCodec>, block: Vec<u8>) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> = match codec {
        None => return Ok(block),
        Some(CompressionCodec::Deflate) => {
            Box::new(flate2::bufread::DeflateDecoder::new(&block[..]))
        }
        Some(CompressionCodec::ZStandard) => Box::new(zstd::Decoder::with_buffer(&block[..])?),
        Some(_) => {
            let (compressed, checksum) =
                block.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
            let (bytes, mut own) =
                (snap::raw::Decoder::new().decompress_vec(compressed)?, flate2::Crc::new());
            own.update(&bytes);
            return Some(bytes)
                .filter(|_| own.sum() == u32::from_be_bytes(*checksum))
                .ok_or_else(|| io::Error::other("a block has the wrong checksum"));
        }
    };
    let mut bytes = Vec::with_capacity(2 * block.len());
    reader.take(MOST_BLOCK_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Container {
    /// Reads the header, to go on with all the fields, or with those that have one of the `wanted` names.
    pub fn open(file: Box<dyn Read + Send>, wanted: Option<&[String]>) -> Result<Self> {
        let mut file = BufReader::with_capacity(64 << 10, file);
        let header = unless_damaged(Format::Avro, || read_header_info(&mut file))?;
        let codec = unless_damaged(Format::Avro, || header.compression())?;
        if matches!(codec, Some(CompressionCodec::Bzip2 | CompressionCodec::Xz)) {
            return Err(tidejoin_operators::Error::invalid(
                "Avro's codecs bzip2 and xz are not supported. Write it with deflate, snappy or zstandard",
            ));
        }
        let writer = WriterSchema::parse(
            &unless_damaged(Format::Avro, || header.writer_schema())?.json_string,
            [],
        )?;
        let reader = DatumReader::new(&writer, wanted.filter(|_| !writer.is_bare))?.into();
        Ok(Self { file, codec, sync_marker: header.sync(), reader, names: writer.names })
    }

    /// That of the decoded rows.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.reader.schema)
    }

    fn read_blocks(&mut self) -> io::Result<Vec<(Vec<u8>, usize)>> {
        let (mut blocks, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < RUN.0 && bytes < RUN.1 && !self.file.fill_buf()?.is_empty() {
            let (count, length) =
                (read_length(&mut self.file)? as usize, read_length(&mut self.file)? as usize);
            let (mut block, mut marker) = (vec![0; length], [0; 16]);
            self.file.read_exact(&mut block)?;
            self.file.read_exact(&mut marker)?;
            if marker != self.sync_marker {
                return Err(io::Error::other("a block does not end in the file's marker"));
            }
            (rows, bytes) = (rows + count, bytes + length);
            blocks.push((block, count));
        }
        Ok(blocks)
    }

    /// How many rows the next run has, and what decodes it.
    pub fn next_run(&mut self) -> Result<Option<(usize, Deferred)>> {
        let blocks = unless_damaged(Format::Avro, || {
            self.read_blocks().map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => "it ends within a block".into(),
                _ => error.to_string(),
            })
        })?;
        let (rows, is_over) = (blocks.iter().map(|(_, count)| count).sum(), blocks.is_empty());
        let (codec, reader) = (self.codec, Arc::clone(&self.reader));
        let decode = move || {
            let blocks =
                blocks.into_iter().map(|(block, count)| Ok((decompress(codec, block)?, count)));
            let blocks =
                blocks.collect::<io::Result<Vec<_>>>().map_err(|error| error.to_string())?;
            reader.read(blocks.iter().map(|(bytes, count)| (&bytes[..], *count)))
        };
        Ok((!is_over)
            .then(|| (rows, Box::new(|| unless_damaged(Format::Avro, decode)) as Deferred)))
    }
}
