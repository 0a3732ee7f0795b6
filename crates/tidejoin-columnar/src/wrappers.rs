//! The wrappers that spill a keyed operator, or partition its rows. They are generic, and are compiled here
//! so that they are optimised.

use tidejoin_graph::{Graph, Input, Stream};
use tidejoin_operators::partitioned::{Deciding, Partitioned};
use tidejoin_operators::{Operator, Range, Result, Share};

use crate::Columns;
use crate::packed::Packed;

type Build = Box<dyn Fn(Share) -> Result<Box<dyn Operator>> + Send + Sync>;

/// Adds an operator whose inputs are keyed and packed.
#[inline(never)]
pub fn add_packed(graph: &mut Graph, name: String, inputs: Vec<Input>, build: Build) -> Stream {
    graph.keyed_operator::<Packed>(name, inputs, build)
}

/// Adds an operator whose inputs are keyed, but not packed.
#[inline(never)]
pub fn add_columns(graph: &mut Graph, name: String, inputs: Vec<Input>, build: Build) -> Stream {
    graph.keyed_operator::<Columns>(name, inputs, build)
}

/// See [`Partitioned`].
#[inline(never)]
pub fn partitioned(
    build: Box<dyn Fn() -> Result<Box<dyn Operator>>>,
    range: Range,
    deciding: Deciding,
) -> Result<Box<dyn Operator>> {
    Ok(Box::new(Partitioned::<Packed, _>::new(build, range, deciding)?))
}
