//! Holds each main item until its side window is final, and the output frontier with it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tidejoin_operators::{Batch, Operator, Output, Part, Progress, Redistribution, Saved, Share};
use tidejoin_runtime::SharedWindows;

use super::pages::Pages;
use crate::item::{BATCH_ITEMS, Item, batch_of, items};
use crate::{Data, Error, EventTime, Result, Window, WindowMappingFn, Windows};

type Change<T, V, U> = dyn Fn(T, Window, &V) -> U + Send + Sync;

/// What is the same on every worker.
pub(super) struct Plan<T, V, U> {
    pub windows: Windows,
    pub side_windows: Windows,
    pub mapping: Arc<dyn WindowMappingFn>,
    pub lookback: i64,
    /// The lag of the main stream, and so of the output.
    pub lag: i64,
    pub empty: Arc<dyn Fn() -> Result<V> + Send + Sync>,
    pub change: Box<Change<T, V, U>>,
}

impl<T, V, U> Plan<T, V, U> {
    fn side_window(&self, main: Window) -> Result<Window> {
        let side = self.mapping.side_input_window(main);
        let problem = if self.side_windows.containing(side.last()).next() != Some(side) {
            "which is not one of the side input's windows"
        } else if side.end.plus(self.lookback) < main.end {
            "which is further back than its maximum_lookback allows"
        } else {
            return Ok(side);
        };
        Err(Error::failed(format!("a WindowMappingFn took {main:?} to {side:?}, {problem}")))
    }
}

/// Main items, each with its main window, and the least of their times.
type Waiting<T> = (EventTime, std::collections::VecDeque<(Window, Item<T>)>);

/// Input port 0 has the main items. Port 1 has only the side input's watermark.
pub(super) struct Consumer<T, V: 'static, U> {
    plan: Arc<Plan<T, V, U>>,
    shared: Rc<RefCell<SharedWindows<V>>>,
    number: usize,
    /// By side window.
    waiting: BTreeMap<Window, Waiting<T>>,
    watermarks: [EventTime; 2],
    pages: Pages,
}

impl<T, V, U> Consumer<T, V, U> {
    pub fn new(
        plan: Arc<Plan<T, V, U>>,
        shared: Rc<RefCell<SharedWindows<V>>>,
        number: usize,
    ) -> Self {
        Self {
            plan,
            shared,
            number,
            waiting: BTreeMap::new(),
            watermarks: [EventTime::START; 2],
            pages: Pages::new(0, Redistribution::AnyWorker),
        }
    }

    fn wait(&mut self, main: Window, item: Item<T>) -> Result<()> {
        let (earliest, items) = self
            .waiting
            .entry(self.plan.side_window(main)?)
            .or_insert_with(|| (item.0.0, Default::default()));
        *earliest = item.0.0.min(*earliest);
        items.push_back((main, item));
        Ok(())
    }
}

impl<T: Data, V: Data, U: Data> Operator for Consumer<T, V, U> {
    fn push(&mut self, _port: usize, batch: Batch, _out: &mut Output) -> Result<()> {
        for (stamp, value) in items::<T>(batch)? {
            for (index, main) in (0..).zip(self.plan.windows.containing(stamp.0)) {
                self.wait(main, (stamp.child(index), value.clone()))?;
            }
        }
        Ok(())
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermarks = [watermarks[0], watermarks[1]];
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        let ([main, side], mut changed) = (self.watermarks, Vec::new());
        while changed.len() < BATCH_ITEMS
            && let Some(mut first) =
                self.waiting.first_entry().filter(|first| side.is_past(first.key().last()))
        {
            let published = self.shared.borrow_mut().get(*first.key());
            let view = published.map_or_else(|| (self.plan.empty)().map(Rc::new), Ok)?;
            let (_, items) = first.get_mut();
            let now = items.drain(..items.len().min(BATCH_ITEMS));
            changed.extend(
                now.map(|(window, (stamp, value))| {
                    (stamp, (self.plan.change)(value, window, &view))
                }),
            );
            if items.is_empty() {
                first.remove();
            }
        }
        if changed.is_empty() {
            self.shared
                .borrow_mut()
                .release(self.number, main.trailing(self.plan.lookback).min(side));
            return Ok(Progress::Idle);
        }
        out.emit(0, batch_of(changed));
        Ok(Progress::Busy)
    }

    fn hold(&self) -> EventTime {
        let held = self
            .waiting
            .values()
            .map(|(earliest, _)| earliest.plus(self.plan.lag).min(EventTime::END.minus(1)));
        held.fold(EventTime::END, Ord::min)
    }

    /// The waiting items have no key, so any worker can take them over.
    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let lists = self.waiting.iter().map(|(window, (_, items))| (*window, items.len()));
        Ok(self
            .pages
            .save(lists, |window, part| self.waiting[&window].1.range(part).cloned().collect()))
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, _: Share) -> Result<()> {
        self.advance(watermarks);
        for part in parts {
            part.rows
                .into_rows::<Vec<_>>()?
                .into_iter()
                .try_for_each(|(main, item)| self.wait(main, item))?;
        }
        Ok(())
    }
}
