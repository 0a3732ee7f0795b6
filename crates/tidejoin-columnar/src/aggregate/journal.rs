//! Which groups a checkpoint must copy, and which page holds each of the others.
//!
//! A checkpoint stores the groups that changed since the last one as new pages, and refers to the
//! older pages again, with a flag on each row that has been superseded. The job does not wait for the
//! copying: at a snapshot the changed groups only become *pending*, and a pending group is copied
//! either by the thread that stores the checkpoint or just before it next changes.

use std::collections::BTreeMap;

use tidejoin_operators::{Flags, Result, encode};

use super::groups::GroupId;

/// The most groups in a page.
pub(super) const PAGE_GROUPS: usize = 8_192;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    /// No group has this id.
    Unused,
    /// It changed in an even or in an odd epoch, and has not been copied since.
    Changed(bool),
    /// It is as this row of this page has it.
    Copied { page: u32, row: u16 },
}

struct Page {
    groups: Vec<u32>,
    superseded: Flags,
    live: usize,
}

#[derive(Default)]
pub(super) struct Journal {
    statuses: Vec<Status>,
    is_odd_epoch: bool,
    /// The groups that have changed in this epoch. Some may have been removed since.
    changed: Vec<u32>,
    /// Lists that have every pending group, and perhaps others.
    pending: Vec<Vec<u32>>,
    pages: BTreeMap<u32, Page>,
    next_page: u32,
}

impl Journal {
    /// Whether the last snapshot still needs a copy of the group.
    fn is_pending(&self, id: GroupId) -> bool {
        match self.statuses[id] {
            Status::Unused => false,
            Status::Changed(is_odd) => is_odd != self.is_odd_epoch,
            Status::Copied { page, .. } => !self.pages.contains_key(&page),
        }
    }

    /// Makes room for the groups with ids below `groups`.
    pub fn grow(&mut self, groups: usize) {
        self.statuses.resize(groups, Status::Unused);
    }

    /// Makes a page of the pending ones among at most [`PAGE_GROUPS`] ids, if there are any. Returns
    /// its number and its groups, which the caller must copy now.
    pub fn page_of(&mut self, ids: &[GroupId]) -> Option<(u64, Vec<GroupId>)> {
        let mut groups = Vec::from_iter(ids.iter().copied().filter(|id| self.is_pending(*id)));
        groups.sort_unstable();
        groups.dedup();
        groups.first()?;
        let page = self.next_page;
        self.next_page = page.wrapping_add(1);
        (0..).zip(&groups).for_each(|(row, id)| self.statuses[*id] = Status::Copied { page, row });
        let ids = groups.iter().map(|id| *id as u32).collect();
        self.pages
            .insert(page, Page { groups: ids, superseded: Flags::default(), live: groups.len() });
        Some((page.into(), groups))
    }

    /// Whether any group may be pending.
    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Takes a page's worth of pending groups off the lists, for [`Journal::page_of`].
    pub fn take_pending(&mut self) -> Vec<GroupId> {
        let mut ids = Vec::new();
        while ids.len() < PAGE_GROUPS
            && let Some(list) = self.pending.last_mut()
        {
            match list.pop() {
                Some(id) => ids.extend(Some(id as GroupId).filter(|id| self.is_pending(*id))),
                None => drop(self.pending.pop()),
            }
        }
        ids
    }

    fn supersede(&mut self, id: GroupId, next: Status) {
        if let Status::Copied { page, row } = std::mem::replace(&mut self.statuses[id], next)
            && let Some(page) = self.pages.get_mut(&page)
        {
            page.superseded.set(row.into());
            page.live -= 1;
        }
    }

    /// Notes that groups are about to change. None may be pending.
    pub fn change(&mut self, ids: &[GroupId]) {
        let changed = Status::Changed(self.is_odd_epoch);
        for &id in ids {
            if self.statuses[id] != changed {
                self.supersede(id, changed);
                self.changed.push(id as u32);
            }
        }
    }

    /// Notes that groups are about to be removed. None may be pending.
    pub fn remove(&mut self, ids: &[GroupId]) {
        ids.iter().for_each(|id| self.supersede(*id, Status::Unused));
    }

    /// Ends the epoch. Returns the pages that stay, each with its encoded flags. The groups of a
    /// page that is under half full become pending, so that pages stay few and mostly live.
    pub fn snapshot(&mut self) -> Result<Vec<(u64, Vec<u8>)>> {
        self.is_odd_epoch = !self.is_odd_epoch;
        let sparse = self.pages.extract_if(.., |_, page| page.live < PAGE_GROUPS / 2);
        self.pending.extend(sparse.filter(|(_, page)| page.live > 0).map(|(_, page)| page.groups));
        self.pending.push(std::mem::take(&mut self.changed));
        let pages = self.pages.iter().map(|(number, page)| {
            let mut marks = Vec::new();
            if page.live < page.groups.len() {
                encode(&page.superseded, &mut marks)?;
            }
            Ok(((*number).into(), marks))
        });
        pages.collect()
    }
}
