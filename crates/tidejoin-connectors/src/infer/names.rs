//! The names of the columns of text files. Two spellings that differ only in letter case are one column, unless a
//! header or an object has both.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tidejoin_formats::Layout;
use tidejoin_formats::text::{MOST_COLUMNS, json};
use tidejoin_operators::{Error, Result};

use crate::open::open_blocks;

pub(super) fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

/// The folded names that several of these share.
pub(super) fn repeated(names: &[String]) -> HashSet<String> {
    let mut seen = HashSet::new();
    names.iter().filter_map(|name| seen.replace(folded(name))).collect()
}

/// The spellings of one key.
#[derive(Default)]
struct Spellings {
    /// The line and the index of the one that was last seen.
    last: Option<(u64, usize)>,
    first: usize,
    have_met: bool,
}

/// The keys of the objects in a JSON file. With `keeps_spellings`, each spelling is a key.
pub(super) fn json_keys(
    path: &Path,
    layout: &Layout,
    keeps_spellings: bool,
) -> Result<Vec<String>> {
    let mut blocks = open_blocks(path, layout)?;
    // Each key with the index of its spellings.
    let (mut keys, mut all) = (Vec::<(String, usize)>::new(), Vec::<Spellings>::new());
    let (mut exact, mut loose) = (HashMap::new(), HashMap::new());
    while let Some(block) = blocks.next_block()? {
        for (line, _, object) in json::lines(&block) {
            // A line that is not an object is reported by the pass after this one.
            let _ = json::members(object, |_, key, _| {
                let index = match exact.get(key) {
                    Some(index) => *index,
                    None if keys.len() > MOST_COLUMNS => return,
                    None => {
                        let first = keys.len();
                        let own = loose.entry(folded(key)).or_insert_with(|| {
                            all.push(Spellings { first, ..Spellings::default() });
                            all.len() - 1
                        });
                        keys.push((key.to_owned(), *own));
                        exact.insert(key.to_owned(), first);
                        first
                    }
                };
                let own = &mut all[keys[index].1];
                let last = own.last.replace((line, index));
                own.have_met |= last.is_some_and(|last| last.0 == line && last.1 != index);
            });
        }
        if keys.len() > MOST_COLUMNS {
            return Err(Error::failed(format!(
                "there are more than {MOST_COLUMNS} different keys, the limit on columns"
            )));
        }
    }
    let kept = keys.into_iter().enumerate().filter(|(index, (_, own))| {
        keeps_spellings || all[*own].have_met || all[*own].first == *index
    });
    Ok(kept.map(|(_, (key, _))| key).collect())
}

/// The columns that have their number in their name, because an earlier one is called the same.
#[derive(Default)]
pub(super) struct Twins(HashMap<String, Option<Vec<String>>>);

impl Twins {
    /// Takes in a header, and warns if its twins are not where those of an earlier one were.
    pub fn see(&mut self, names: &[String], path: &Path) {
        let (mut plain, mut own) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (name, number) in names.iter().zip(1..) {
            let base = name.strip_suffix(&format!("_{number}")).map(folded);
            match base.and_then(|base| plain.get(&base).map(|first: &&String| (base, *first))) {
                Some((base, first)) => {
                    own.entry(base).or_insert(vec![first.clone()]).push(name.clone())
                }
                None => drop(plain.insert(folded(name), name)),
            }
        }
        for (base, twins) in own {
            let earlier = self.0.entry(base).or_insert(Some(twins.clone()));
            let has_moved = |earlier: &mut Vec<String>| {
                let is_swapped = earlier[0] != twins[0] && earlier[1].starts_with(&twins[0]);
                is_swapped || folded(&earlier.concat()) != folded(&twins.concat())
            };
            if let Some(earlier) = earlier.take_if(has_moved) {
                tracing::warn!(
                    "{}: columns with one name are told apart by their places, so it has {} where an earlier file has {}. \
                     Their values may end up in the wrong columns. Give each a name of its own",
                    path.display(),
                    twins.join(" and "),
                    earlier.join(" and ")
                );
            }
        }
    }
}
