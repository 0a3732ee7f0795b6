//! Finds the wanted columns in a block of CSV or JSON.

use super::blocks::Block;
use super::csv::Dialect;
use super::split::{Raw, Split};
use super::{Span, csv, debezium, json};
use crate::Layout;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The file's column with this index.
    Own(usize),
    /// Every row of the file has this value.
    Constant(Option<String>),
}

/// How to find the wanted columns in a block of text.
pub enum Splitter {
    Csv {
        dialect: Dialect,
        width: usize,
        origins: Vec<Origin>,
    },
    /// `folders` holds default JSON values from the file's path, each with its index in `names`.
    Json {
        names: Vec<String>,
        layout: Box<Layout>,
        folders: Vec<(usize, String)>,
    },
}

impl Splitter {
    pub fn split(&self, block: Block) -> Split {
        match self {
            Self::Csv { dialect, width, origins } => {
                let mut cells = csv::split(block, *dialect, *width, &own_columns(origins));
                for (at, origin) in origins.iter().enumerate() {
                    if let Origin::Constant(value) = origin {
                        let append =
                            |value: &String| Span::append(&mut cells.text, value.as_bytes());
                        let cell = value.as_ref().map_or(Span::NULL, append);
                        cells.columns.insert(at, vec![cell; cells.records.len()]);
                    }
                }
                Split::of(cells, false)
            }
            Self::Json { names, layout, folders } => {
                let mut split = match layout.changelog {
                    None => Split::of(json::split(block, names), true),
                    Some(changelog) => debezium::split(block, names, layout, changelog),
                };
                for (at, value) in folders {
                    let value = Span::append(&mut split.text, value.as_bytes());
                    if let Raw::Text { cells, .. } = &mut split.columns[*at] {
                        cells
                            .iter_mut()
                            .filter(|cell| **cell == Span::NULL)
                            .for_each(|cell| *cell = value);
                    }
                }
                split
            }
        }
    }
}

pub fn own_columns(origins: &[Origin]) -> Vec<usize> {
    let index = |origin: &Origin| if let Origin::Own(index) = origin { Some(*index) } else { None };
    origins.iter().filter_map(index).collect()
}
