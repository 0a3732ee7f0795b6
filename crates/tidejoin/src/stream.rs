//! Typed streams, and the steps that take them an item at a time.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use tidejoin_operators::{Batch, Output};

use crate::flow::{Builder, Lazy};
use crate::item::{Element, elements, emit};
use crate::{Data, Error, Result};

/// Items of type `T`, each with an event time, spread over the workers of a [`Flow`](crate::Flow).
///
/// A stream of pairs `(key, value)` is *keyed*, and can be joined and folded. Two keys are equal if
/// they serialise alike. Any number of steps can read one stream.
///
/// ```
/// use tidejoin::{Clock, Flow, Options};
///
/// let flow = Flow::new();
/// let lines = flow.iter("lines", ["high tide".to_owned()], Clock::system());
/// let more = flow.iter("more", ["ebb".to_owned()], Clock::system());
/// let words = lines.flat_map(|line| line.split(' ').map(String::from).collect::<Vec<_>>()).merge(&more);
/// let (sender, receiver) = std::sync::mpsc::channel();
/// words.inspect(|word| println!("{word}")).map(|word| word.len()).filter(|n| *n > 3).send_to("long", sender);
/// flow.run(&Options::default())?;
/// assert_eq!(Vec::from_iter(receiver), [4, 4]);
/// # Ok::<(), tidejoin::Error>(())
/// ```
pub struct Stream<T> {
    pub(crate) builder: Rc<Builder>,
    pub(crate) rows: Lazy,
    /// The items that would be on it if they had not been late.
    late: Vec<Lazy>,
    /// How far its times can trail its frontier. With `None` it has no watermark.
    pub(crate) lag: Option<i64>,
    item: PhantomData<fn() -> T>,
}

impl<T> Clone for Stream<T> {
    fn clone(&self) -> Self {
        Stream::new(&self.builder, Rc::clone(&self.rows), self.lag).with_late(self.late.clone())
    }
}

impl<T> Stream<T> {
    pub(crate) fn new(builder: &Rc<Builder>, rows: Lazy, lag: Option<i64>) -> Self {
        Self { builder: Rc::clone(builder), rows, late: Vec::new(), lag, item: PhantomData }
    }

    pub(crate) fn with_late(self, late: Vec<Lazy>) -> Self {
        Self { late, ..self }
    }

    /// Adds it to the graph, whether or not anything reads it.
    pub(crate) fn computed(self) -> Self {
        let _ = **self.rows;
        self
    }

    pub(crate) fn check_flow(&self, builder: &Rc<Builder>) {
        if !Rc::ptr_eq(&self.builder, builder) {
            builder.check(Err(Error::invalid("streams of two different flows cannot be combined")));
        }
    }

    /// Its lag, for a `step` of `builder`'s flow that needs a watermark.
    pub(crate) fn required_lag(&self, builder: &Rc<Builder>, step: &str) -> i64 {
        self.check_flow(builder);
        let problem = "needs a watermark, and late items and what a forward ASOF join without a tolerance gives have none";
        builder
            .check(self.lag.map(drop).ok_or_else(|| Error::invalid(format!("{step} {problem}"))));
        self.lag.unwrap_or_default()
    }

    pub(crate) fn stateless(
        &self,
        rows: &Lazy,
        apply: impl Fn(Batch, &mut Output) -> Result<()> + Send + Sync + 'static,
    ) -> Lazy {
        self.builder
            .lazy(vec![Rc::clone(rows)], |graph, inputs| graph.stateless("items", &inputs, apply))
    }

    /// The items that were late at their source, after the same `map`, `filter`, `flat_map`,
    /// `key_by` and `merge` steps as this stream's. They have no watermark.
    pub fn late(&self) -> Stream<T> {
        Stream::new(
            &self.builder,
            self.builder.lazy(self.late.clone(), |graph, inputs| graph.union(&inputs)),
            None,
        )
    }

    /// The items of both streams. The watermark is the lesser of theirs.
    pub fn merge(&self, other: &Stream<T>) -> Stream<T> {
        other.check_flow(&self.builder);
        let rows = self
            .builder
            .lazy(vec![Rc::clone(&self.rows), Rc::clone(&other.rows)], |graph, inputs| {
                graph.union(&inputs)
            });
        let lag = self.lag.zip(other.lag).map(|(a, b)| a.max(b));
        Stream::new(&self.builder, rows, lag).with_late([&self.late[..], &other.late].concat())
    }
}

impl<T: Data> Stream<T> {
    /// Replaces each batch, of the late items too.
    fn transform<U: Data>(
        &self,
        apply: impl Fn(Vec<Element<T>>) -> Vec<Element<U>> + Send + Sync + 'static,
    ) -> Stream<U> {
        let apply = Arc::new(apply);
        let step = |rows: &Lazy| {
            let apply = Arc::clone(&apply);
            self.stateless(rows, move |batch, out| {
                elements(batch).map(|elements| emit(out, 0, apply(elements)))
            })
        };
        Stream::new(&self.builder, step(&self.rows), self.lag)
            .with_late(self.late.iter().map(step).collect())
    }

    /// Each item changed by `change`.
    pub fn map<U: Data>(&self, change: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        let change = move |element| match element {
            Element::Item(stamp, value) => Element::Item(stamp, change(value)),
            Element::Window => Element::Window,
        };
        self.transform(move |elements| elements.into_iter().map(&change).collect())
    }

    /// The items for which `keep` is true.
    pub fn filter(&self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Stream<T> {
        self.transform(move |mut elements| {
            elements.retain(|element| !matches!(element, Element::Item(_, value) if !keep(value)));
            elements
        })
    }

    /// Each item replaced by any number of others, which have its time.
    pub fn flat_map<I: IntoIterator<Item: Data>>(
        &self,
        expand: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.transform(move |elements| {
            let mut expanded = Vec::with_capacity(elements.len());
            for element in elements {
                match element {
                    Element::Item(stamp, value) => {
                        expanded.extend(
                            (0..)
                                .zip(expand(value))
                                .map(|(index, part)| Element::Item(stamp.child(index), part)),
                        );
                    }
                    Element::Window => expanded.push(Element::Window),
                }
            }
            expanded
        })
    }

    /// Each item with its key.
    pub fn key_by<K: Data>(
        &self,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Stream<(K, T)> {
        self.map(move |value| (key_of(&value), value))
    }

    /// The same items, each shown to `look` on the worker that has it.
    pub fn inspect(&self, look: impl Fn(&T) + Send + Sync + 'static) -> Stream<T> {
        let shown = self.filter(move |value| {
            look(value);
            true
        });
        shown.with_late(self.late.clone()).computed()
    }
}
