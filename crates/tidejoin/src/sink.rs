//! Where the items of a typed stream leave the flow.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use parking_lot::Mutex;
use tidejoin_graph::{Sink, SinkWriter};
use tidejoin_operators::Batch;

use crate::item::{Element, items};
use crate::{Data, Error, ErrorKind, Result, Stream};

type Take<T> = dyn FnMut(T) -> Result<()> + Send;

/// A closure that the workers call in turn.
struct Closure<T>(Mutex<Box<Take<T>>>);

impl<T: Data> Sink for Closure<T> {
    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Caller(self)))
    }
}

struct Caller<T>(Arc<Closure<T>>);

impl<T: Data> SinkWriter for Caller<T> {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let mut take = self.0.0.lock();
        items(batch)?.try_for_each(|(_, value)| take(value))
    }
}

impl<T: Data> Stream<T> {
    fn sink(&self, name: &str, take: Box<Take<T>>) {
        self.builder.claim_name("sink", name);
        // Window markers would be counted as written.
        let rows = **self.stateless(&self.rows, |batch, out| {
            let mut elements: Vec<Element<T>> = batch.into_rows()?;
            elements.retain(|element| matches!(element, Element::Item(..)));
            out.emit(0, Batch::new(elements));
            Ok(())
        });
        self.builder.graph.borrow_mut().sink(name, &[rows], Arc::new(Closure(Mutex::new(take))));
    }

    /// Gives each item to `take`, which one worker calls at a time. While it waits, so do the sources.
    pub fn for_each(&self, name: &str, mut take: impl FnMut(T) + Send + 'static) {
        self.sink(
            name,
            Box::new(move |value| {
                take(value);
                Ok(())
            }),
        );
    }

    /// Sends each item down a channel. If its receiver is dropped, the run ends with
    /// [`ErrorKind::Closed`].
    pub fn send_to(&self, name: &str, sender: Sender<T>) {
        let closed = Error::new(ErrorKind::Closed, format!("the receiver of {name} was dropped"));
        self.sink(name, Box::new(move |value| sender.send(value).map_err(|_| closed.clone())));
    }
}
