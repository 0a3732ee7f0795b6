//! The examples give their expected rows, and the transcripts in the manual are true.

use std::path::Path;

use crate::{Folder, ROOT, sorted};

#[test]
fn each_example_gives_its_expected_rows() {
    let folder = Folder::with(&[]);
    let listing = folder.output("tidejoin example");
    let examples = Path::new(ROOT).join("examples").read_dir().unwrap();
    assert_eq!(
        listing.lines().count(),
        examples.filter(|entry| entry.as_ref().unwrap().path().join("job.sql").exists()).count()
    );
    for name in listing.lines().filter_map(|line| line.split(' ').next()) {
        let expected =
            std::fs::read_to_string(format!("{ROOT}/examples/{name}/expected.csv")).unwrap();
        let outcome = folder.shell(&format!("tidejoin example {name}"));
        assert_eq!(sorted(&outcome.stdout), sorted(&expected), "{name}");
        let clustered = folder.output(&format!("tidejoin example {name} --processes 2"));
        assert_eq!(sorted(&clustered), sorted(&expected), "{name}");
        assert!(
            outcome.stderr.contains("read, 0 late") && outcome.stderr.contains("matched"),
            "{}",
            outcome.stderr
        );
    }
    folder.assert_fails("tidejoin example flihgts", 2, &["flights"]);
}

/// A `console` block has commands after `$`, each followed by what it prints, in any order. An `sql`
/// block that starts with a comment naming a file is saved as that file, and so is a block that is
/// marked `csv NAME` or `python NAME`.
#[test]
fn the_transcripts_in_the_manual_are_true() {
    let listing = Folder::with(&[]).output(&format!("find '{ROOT}/docs' -name '*.md'"));
    let pages = listing.lines().map(std::path::PathBuf::from);
    let mut commands = 0;
    for page in pages.chain([Path::new(ROOT).join("README.md")]) {
        let folder = Folder::with(&[]);
        folder.output(&format!("cp -r '{ROOT}/examples' ."));
        for block in std::fs::read_to_string(&page).unwrap().split("```").skip(1).step_by(2) {
            if let Some((name, _)) =
                block.strip_prefix("sql\n-- ").and_then(|rest| rest.split_once('\n'))
            {
                folder.write(name, &block[4..]);
            }
            if let Some((name, text)) = block
                .strip_prefix("csv ")
                .or(block.strip_prefix("python "))
                .and_then(|rest| rest.split_once('\n'))
            {
                folder.write(name, text);
            }
            for entry in block
                .strip_prefix("console")
                .unwrap_or_default()
                .replace("\\\n", "")
                .split("\n$ ")
                .skip(1)
            {
                let (command, expected) = entry.split_once('\n').unwrap_or((entry, ""));
                let outcome = folder.shell(command);
                let [found, expected] = [outcome.stdout + &outcome.stderr, expected.into()]
                    .map(|text| format!("\n{text}"));
                assert_eq!(sorted(&found), sorted(&expected), "{}: {command}", page.display());
                commands += 1;
            }
        }
    }
    assert!(commands >= 5, "only {commands} commands were found");
}
