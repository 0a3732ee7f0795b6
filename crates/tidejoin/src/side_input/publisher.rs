//! Collects a side input's items on every worker, and publishes each window when it is final.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tidejoin_operators::{Batch, Heir, Operator, Output, Part, Progress, Saved, Share};
use tidejoin_runtime::SharedWindows;

use super::MakeView;
use crate::item::{Item, items};
use crate::{Data, EventTime, Result, Window, Windows};

pub(super) struct Publisher<T, V: 'static> {
    windows: Windows,
    view: MakeView<T, V>,
    shared: Rc<RefCell<SharedWindows<V>>>,
    open: BTreeMap<Window, Vec<Item<T>>>,
    watermark: EventTime,
}

impl<T, V> Publisher<T, V> {
    pub fn new(
        windows: Windows,
        view: MakeView<T, V>,
        shared: Rc<RefCell<SharedWindows<V>>>,
    ) -> Self {
        Self { windows, view, shared, open: BTreeMap::new(), watermark: EventTime::START }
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
        let published = self
            .shared
            .borrow_mut()
            .live()
            .into_iter()
            .map(|(window, view)| (window, V::clone(&view)));
        let state = (Vec::from_iter(self.open.clone()), Vec::from_iter(published));
        Ok(vec![Saved::once(0, Heir::All, Batch::new(vec![state]))])
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, _share: Share) -> Result<()> {
        self.advance(watermarks);
        let states: Vec<(Vec<_>, _)> =
            parts.into_iter().next().map_or(Ok(Vec::new()), |part| part.rows.into_rows())?;
        let mut shared = self.shared.borrow_mut();
        for (open, published) in states {
            self.open.extend(open);
            shared.publish(published);
        }
        Ok(())
    }
}
