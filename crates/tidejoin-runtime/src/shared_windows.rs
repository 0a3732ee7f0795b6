//! The final windows of a side input, in one differential arrangement for all its consumers on a
//! worker.
//!
//! A window is inserted at its last instant and retracted just after. Each consumer holds back the
//! arrangement's compaction at the earliest instant that it can still ask for. Once all have moved
//! past a window, its two updates fall at one time, and the next merge drops it.

use std::any::Any;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use differential_dataflow::operators::arrange::{TraceAgent, TraceWriter};
use differential_dataflow::trace::implementations::{ValBuilder, ValSpine};
use differential_dataflow::trace::{
    Builder, Cursor, Description, Navigable, Span, Trace, TraceReader,
};
use tidejoin_operators::EventTime;
use tidejoin_operators::window::Window;
use timely::dataflow::operators::generic::OperatorInfo;
use timely::progress::{Antichain, Stamp};

/// An event time doubled, which leaves room for a retraction between any two event times.
type Tick = i128;
type Spine<V> = ValSpine<Window, View<V>, Tick, isize>;

fn tick(time: EventTime) -> Tick {
    2 * Tick::from(time.0)
}

/// All views compare equal. Each window has only one, so they need no order.
struct View<V>(Rc<V>);

impl<V> Clone for View<V> {
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

impl<V> Ord for View<V> {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl<V> PartialOrd for View<V> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<V> PartialEq for View<V> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<V> Eq for View<V> {}

/// The views of a side input's final windows.
pub struct SharedWindows<V: 'static> {
    writer: TraceWriter<Spine<V>>,
    upper: Tick,
    /// Each consumer's handle, and the earliest last instant that it can still ask for.
    consumers: Vec<(TraceAgent<Spine<V>>, EventTime)>,
}

thread_local! {
    static ON_THIS_WORKER: RefCell<HashMap<usize, Weak<dyn Any>>> = RefCell::default();
}

impl<V: 'static> SharedWindows<V> {
    fn new(consumers: usize) -> Self {
        let info = OperatorInfo::new(0, 0, Rc::new([]));
        let (mut agent, writer) = TraceAgent::new(Spine::new(info.clone(), None, None), info, None);
        agent.set_physical_compaction(Antichain::new().borrow());
        Self { writer, upper: Tick::MIN, consumers: vec![(agent, EventTime::START); consumers] }
    }

    /// This worker's arrangement of the side input numbered `id`, which has one or more
    /// `consumers`.
    pub fn of_this_worker(id: usize, consumers: usize) -> Rc<RefCell<Self>> {
        ON_THIS_WORKER.with_borrow_mut(|all| {
            let known =
                all.get(&id).and_then(Weak::upgrade).and_then(|shared| shared.downcast().ok());
            known.unwrap_or_else(|| {
                let shared = Rc::new(RefCell::new(Self::new(consumers)));
                all.insert(id, Rc::downgrade(&shared) as _);
                shared
            })
        })
    }

    /// Adds the windows that have become final since the last call, in order.
    pub fn publish(&mut self, views: Vec<(Window, V)>) {
        let Some(upper) = views.iter().map(|(window, _)| tick(window.last()) + 2).max() else {
            return;
        };
        let updates = views.into_iter().flat_map(|(window, view)| {
            let (entry, at) = ((window, View(Rc::new(view))), tick(window.last()));
            [(entry.clone(), at, 1), (entry, at + 1, -1)]
        });
        let mut builder = ValBuilder::<Window, View<V>, Tick, isize>::default();
        builder.push(&mut updates.collect());
        let [lower, upper, since] =
            [std::mem::replace(&mut self.upper, upper), upper, Tick::MIN].map(Antichain::from_elem);
        self.writer.insert(
            Span::new(Description::new(lower, upper, since), builder.done().map(Rc::new)),
            Stamp::new(),
        );
    }

    /// Promises that `consumer` will ask for no window whose last instant is before `from`.
    pub fn release(&mut self, consumer: usize, from: EventTime) {
        let (agent, earliest) = &mut self.consumers[consumer];
        *earliest = from.max(*earliest);
        agent.set_logical_compaction(Antichain::from_elem(tick(*earliest)).borrow());
    }

    /// The view of a final window that some consumer still holds, unless it was empty.
    pub fn get(&mut self, window: Window) -> Option<Rc<V>> {
        let batches = self.consumers[0].0.batches_through(Antichain::new().borrow())?;
        batches.iter().find_map(|batch| {
            let mut cursor = batch.cursor();
            cursor.seek_key(batch, &window);
            (cursor.get_key(batch) == Some(&window)).then(|| Rc::clone(&cursor.val(batch).0))
        })
    }

    /// The windows that some consumer can still ask for, in order.
    pub fn live(&mut self) -> Vec<(Window, Rc<V>)> {
        let from = self.consumers.iter().map(|(_, from)| *from).fold(EventTime::END, Ord::min);
        let mut live = Vec::new();
        for batch in
            self.consumers[0].0.batches_through(Antichain::new().borrow()).unwrap_or_default()
        {
            let mut cursor = batch.cursor();
            while let Some(window) = cursor.get_key(&batch) {
                live.extend(
                    (window.last() >= from).then(|| (*window, Rc::clone(&cursor.val(&batch).0))),
                );
                cursor.step_key(&batch);
            }
        }
        live.sort_by_key(|(window, _)| *window);
        live
    }
}
