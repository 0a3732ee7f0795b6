//! No job writes over its input, reads its own output, or writes to one path twice.

use std::path::{Path, PathBuf};

use tidejoin_connectors::{
    Destination, Endpoints, Kafka, TableOptions, identity, is_directory, is_endless, is_on_s3,
    list_files, would_read,
};
use tidejoin_formats::Format;
use tidejoin_operators::{Error, Result};
use tidejoin_runtime::Options;

fn refused(problem: std::fmt::Arguments<'_>) -> Result<()> {
    Err(Error::invalid(format!("{problem}. Write somewhere else")))
}

/// Whether an input has a file now whose [`identity`] passes a test.
fn has_file(input: &Path, test: impl Fn(PathBuf) -> bool) -> bool {
    list_files(input).is_ok_and(|files| files.iter().any(|file| test(identity(file))))
}

/// A path like those of the files that a sink adds to a directory.
fn some_part(directory: &Path, sink: &TableOptions, printed: Format) -> PathBuf {
    let mut part = directory.to_owned();
    part.extend(sink.partitioned_by.iter().map(|key| format!("{key}=0")));
    part.join(format!("part-0.{}", sink.format.unwrap_or(printed).extension()))
}

/// Refuses a directory sink whose files an input would take: now, or once it looks for new ones.
fn check_directory(
    directory: &Path,
    part: &Path,
    inputs: &[PathBuf],
    tables: &[TableOptions],
) -> Result<()> {
    let target = identity(directory);
    let is_monitored = |input: &PathBuf| {
        tables.iter().any(|own| own.path.as_ref() == Some(input) && own.search_interval.is_some())
    };
    let has_part = |input: &PathBuf| has_file(input, |own| own.starts_with(&target));
    let takes_parts = |input: &&PathBuf| {
        (target.starts_with(identity(input)) && is_directory(input))
            || (would_read(input, part) && (is_monitored(input) || has_part(input)))
    };
    inputs.iter().find(takes_parts).map_or(Ok(()), |input| {
        refused(format_args!(
            "{} is inside the input {}, so the job would read its own output",
            directory.display(),
            input.display()
        ))
    })
}

fn warn_of_topic_patterns(Endpoints { tables, sinks }: &Endpoints) {
    let servers = |kafka: &Kafka| kafka.properties.0.get("bootstrap.servers").cloned();
    for sink in sinks.iter().filter_map(|sink| sink.kafka.as_ref()) {
        let sources = tables.iter().filter_map(|table| table.kafka.as_ref());
        let mut patterns = sources
            .filter(|own| servers(own) == servers(sink))
            .filter_map(|own| own.pattern.as_ref());
        if let Some(topic) = sink.topics.first()
            && patterns.any(|pattern| pattern.is_match(topic))
        {
            tracing::warn!(
                "a 'topic-pattern' matches the sink's topic {topic}, so the job may read its own output without end. Narrow the pattern"
            );
        }
    }
}

/// `inputs` are the paths of the tables that the job reads. A sink with no format has the `printed` one.
pub(super) fn check(
    endpoints: &Endpoints,
    printed: Format,
    options: &Options,
    inputs: &[PathBuf],
) -> Result<()> {
    let is_read = |file: &Path| {
        let target = identity(file);
        // A link can lead anywhere, but on S3 the names decide, which saves a listing.
        let mut likely = inputs.iter().filter(|input| match is_on_s3(input) {
            true => would_read(input, file),
            false => target.exists(),
        });
        likely.any(|input| has_file(input, |own| own == target))
    };
    let prints = |sink: &TableOptions| {
        matches!(sink.destination, Destination::Stdout) && sink.receiver.is_none()
    };
    if let Ok(redirected) = Path::new("/dev/stdout").canonicalize()
        && endpoints.sinks.iter().any(prints)
        && redirected.is_file()
        && is_read(&redirected)
    {
        return refused(format_args!(
            "standard output goes to {}, which is also an input of this job",
            redirected.display()
        ));
    }
    if options.stats.as_deref().is_some_and(is_on_s3) {
        return Err(Error::invalid("--stats takes a local file"));
    }
    if let Some(state) = options.state.as_deref().map(Path::new)
        && let Some(input) =
            inputs.iter().find(|input| would_read(input, &state.join("manifests/0")))
    {
        tracing::warn!(
            "--state is inside the input {}, so the next run will take the checkpoints for rows. Keep them somewhere else",
            input.display()
        );
    }
    warn_of_topic_patterns(endpoints);
    let stats = options.stats.clone().filter(|path| path != Path::new("-"));
    let stats = stats.map(|path| TableOptions::written(Destination::File(path), None));
    let of_files =
        endpoints.sinks.iter().filter(|sink| sink.kafka.is_none() && sink.postgres.is_none());
    let mut written = Vec::new();
    for sink in of_files.chain(&stats) {
        let (Destination::File(path) | Destination::Directory(path)) = &sink.destination else {
            continue;
        };
        let (target, is_file) = (identity(path), matches!(sink.destination, Destination::File(_)));
        if is_endless(path) && target.starts_with("/dev") {
            continue;
        } else if written.contains(&target) {
            return refused(format_args!("{} is also another output of this job", path.display()));
        } else if inputs.iter().any(|input| identity(input) == target) || (is_file && is_read(path))
        {
            return refused(format_args!("{} is also an input of this job", path.display()));
        } else if !is_file {
            check_directory(path, &some_part(path, sink, printed), inputs, &endpoints.tables)?;
        }
        written.push(target);
    }
    Ok(())
}
