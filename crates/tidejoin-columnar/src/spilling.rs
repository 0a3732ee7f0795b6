//! Adds the operators that can spill to a graph. The code that spills is generic, and is compiled here
//! so that it is optimised.

use tidejoin_graph::{Graph, Input, Stream};
use tidejoin_operators::{Operator, Result, Share};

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
