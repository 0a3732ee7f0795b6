//! Collects a side input's items on every worker, and publishes each window when it is final.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tidejoin_operators::{Batch, Operator, Output, Part, Progress, Redistribution, Saved, Share};
use tidejoin_runtime::SharedWindows;

use super::MakeView;
use super::pages::Pages;
use crate::item::{Item, items};
use crate::{Data, EventTime, Result, Window, Windows};

/// The slots of a snapshot. Format 1 has the open windows and the views together, in slot 0.
const OPEN_ITEMS: usize = 1;
const VIEWS: usize = 2;

pub(super) struct Publisher<T, V: 'static> {
    windows: Windows,
    view: MakeView<T, V>,
    shared: Rc<RefCell<SharedWindows<V>>>,
    open: BTreeMap<Window, Vec<Item<T>>>,
    watermark: EventTime,
    open_pages: Pages,
    view_pages: Pages,
}

impl<T, V> Publisher<T, V> {
    pub fn new(
        windows: Windows,
        view: MakeView<T, V>,
        shared: Rc<RefCell<SharedWindows<V>>>,
    ) -> Self {
        Self {
            windows,
            view,
            shared,
            open: BTreeMap::new(),
            watermark: EventTime::START,
            open_pages: Pages::new(OPEN_ITEMS, Redistribution::Broadcast),
            view_pages: Pages::of_single_items(VIEWS, Redistribution::Broadcast),
        }
    }
}

impl<T: Data, V: Data> Operator for Publisher<T, V> {
    fn push(&mut self, _port: usize, batch: Batch, _out: &mut Output) -> Result<()> {
        for item in items::<T>(batch)? {
            self.windows
                .containing(item.0.0)
                .for_each(|window| self.open.entry(window).or_default().push(item.clone()));
        }
        Ok(())
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermark = watermarks[0];
    }

    fn work(&mut self, _out: &mut Output) -> Result<Progress> {
        let mut views = Vec::new();
        while let Some(first) =
            self.open.first_entry().filter(|first| self.watermark.is_past(first.key().last()))
        {
            let (window, mut items) = first.remove_entry();
            items.sort_by_key(|(stamp, _)| *stamp);
            let view = (self.view)(items.into_iter().map(|(_, value)| value).collect());
            views.push((
                window,
                view.map_err(|error| error.at(format_args!("the side input's {window:?}")))?,
            ));
        }
        self.shared.borrow_mut().publish(views);
        Ok(Progress::Idle)
    }

    /// Every worker has the same state.
    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let lists = self.open.iter().map(|(window, items)| (*window, items.len()));
        let mut saved = self.open_pages.save(lists, |window, part| {
            self.open[&window][part].iter().map(|item| (window, item.clone())).collect()
        });
        let views = BTreeMap::from_iter(self.shared.borrow_mut().live());
        saved.extend(
            self.view_pages.save(views.keys().map(|window| (*window, 1)), |window, part| {
                part.map(|_| (window, V::clone(&views[&window]))).collect()
            }),
        );
        Ok(saved)
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, _share: Share) -> Result<()> {
        self.advance(watermarks);
        let mut views: Vec<(Window, V)> = Vec::new();
        for Part { slot, rows, .. } in parts {
            match slot {
                OPEN_ITEMS => {
                    for (window, item) in rows.into_rows::<Vec<(Window, Item<T>)>>()? {
                        self.open.entry(window).or_default().push(item);
                    }
                }
                VIEWS => views.extend(rows.into_rows::<Vec<(Window, V)>>()?),
                _ => {
                    for (open, published) in rows.into_rows::<Vec<(Vec<_>, Vec<_>)>>()? {
                        self.open.extend::<Vec<(Window, _)>>(open);
                        views.extend::<Vec<(Window, V)>>(published);
                    }
                }
            }
        }
        self.shared.borrow_mut().publish(views);
        Ok(())
    }
}
