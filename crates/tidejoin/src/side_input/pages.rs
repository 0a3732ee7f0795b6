//! Saves lists of items that only grow, one list for each window, so that a checkpoint stores only
//! the items that are new. Each full page is stored once, and the rest of each list every time.

use std::collections::BTreeMap;
use std::ops::Range;

use tidejoin_operators::{Batch, Contents, Redistribution, Saved};

use crate::{Data, Window};

const PAGE_ITEMS: usize = if cfg!(test) { 4 } else { 4_096 };

pub(super) struct Pages {
    slot: usize,
    redistribution: Redistribution,
    page_items: usize,
    /// The numbers of each window's pages in the last snapshot.
    known: BTreeMap<Window, Vec<u64>>,
    next: u64,
}

impl Pages {
    pub fn new(slot: usize, redistribution: Redistribution) -> Self {
        Self { slot, redistribution, page_items: PAGE_ITEMS, known: BTreeMap::new(), next: 0 }
    }

    /// For lists of one large item each.
    pub fn of_single_items(slot: usize, redistribution: Redistribution) -> Self {
        Self { page_items: 1, ..Self::new(slot, redistribution) }
    }

    /// `lists` has each window with the length of its list, and `copy` gives a part of a list.
    pub fn save<T: Data>(
        &mut self,
        lists: impl Iterator<Item = (Window, usize)>,
        copy: impl Fn(Window, Range<usize>) -> Vec<T>,
    ) -> Vec<Saved> {
        let (mut before, size) = (std::mem::take(&mut self.known), self.page_items);
        let (mut contents, mut rest) = (Vec::new(), Vec::new());
        for (window, length) in lists {
            let mut pages = before.remove(&window).unwrap_or_default();
            contents.extend(pages.iter().copied().map(Contents::Known));
            for page in pages.len()..length / size {
                let items = copy(window, page * size..(page + 1) * size);
                contents.push(Contents::Page(self.next, Batch::new(items)));
                pages.push(self.next);
                self.next += 1;
            }
            rest.extend(copy(window, pages.len() * size..length));
            self.known.insert(window, pages);
        }
        contents.push(Contents::Once(Batch::new(rest)));
        let (slot, redistribution) = (self.slot, self.redistribution);
        let piece = |contents| Saved { slot, redistribution, contents, marks: Vec::new() };
        contents.into_iter().map(piece).collect()
    }
}
