//! Skips the files whose `name=value` folders show that no query wants any of their rows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field};
use tidejoin_columnar::unnamed;
use tidejoin_formats::{Format, Layout, SourceColumn, find_name};
use tidejoin_operators::Result;

use super::columns::{column_names, folder_value, sample_members};

/// A condition that a query puts on a table's rows.
pub struct FolderTest {
    /// The columns that it depends on.
    pub columns: Vec<SourceColumn>,
    /// Tests rows of those columns.
    #[expect(clippy::type_complexity)]
    pub test: Box<dyn Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync>,
}

/// For each use of a table, the conditions that its rows must all meet.
#[derive(Default)]
pub struct FolderFilter(pub Vec<Vec<FolderTest>>);

impl FolderTest {
    /// Whether the folders of a file pass, if they alone decide it.
    fn passes(&self, file: &Path) -> Option<bool> {
        let columns = self.columns.iter().map(|column| {
            let text: ArrayRef =
                Arc::new(StringArray::from(vec![folder_value(file, column.field.name())?]));
            let (value, misfits) = column
                .spelling
                .convert(&Field::new("", DataType::Utf8, true), &text, &column.field)
                .ok()?;
            misfits.is_empty().then_some(value)
        });
        let outcome = (self.test)(&unnamed(columns.collect::<Option<_>>()?, 1).ok()?).ok()?;
        Some(outcome.is_valid(0) && outcome.value(0))
    }
}

impl FolderFilter {
    pub(super) fn apply(&self, files: &mut Vec<PathBuf>, layout: &Layout) -> Result<()> {
        let mut wanted = self.select(files, &[]);
        // A file's own column overrules a folder, and need not agree with it.
        let (Some(sample), true) = (wanted.first().or(files.first()), wanted.len() < files.len())
        else {
            return Ok(());
        };
        let own = match layout.format {
            Format::Json => sample_members(layout, std::slice::from_ref(sample)),
            _ => column_names(sample, layout).map_err(|error| error.at(sample.display()))?,
        };
        wanted = self.select(files, &own);
        tracing::debug!(
            "the folders of {} of {} files pass the filters",
            wanted.len(),
            files.len()
        );
        *files = wanted;
        Ok(())
    }

    /// The files that some use wants, by the tests that depend on none of the files' `own` columns.
    fn select(&self, files: &[PathBuf], own: &[String]) -> Vec<PathBuf> {
        let may_pass = |test: &FolderTest, file| {
            test.columns.iter().any(|column| find_name(own, column.field.name()).is_some())
                || test.passes(file) != Some(false)
        };
        let mut folders = HashMap::new();
        let wanted = files.iter().filter(|file| {
            let is_wanted = || {
                self.0.is_empty()
                    || self.0.iter().any(|tests| tests.iter().all(|test| may_pass(test, file)))
            };
            *folders.entry(file.parent()).or_insert_with(is_wanted)
        });
        wanted.cloned().collect()
    }
}
