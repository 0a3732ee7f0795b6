//! Runs a join or a grouping once, however many steps read it.
//!
//! Each reader wants its own columns, and a node is built when the first one asks. So a plan with
//! shared nodes is built twice, the first time only to learn what all the readers want.

use std::collections::{HashMap, HashSet};

use tidejoin_operators::{Error, Result};
use tidejoin_plan::{Digest, Node, Plan};

use super::{Builder, Pipe, Tail, Wanted};

#[derive(Default)]
pub(super) struct Sharing {
    /// What is wanted of each node that occurs more than once.
    wanted: HashMap<Digest, Wanted>,
    /// Those that have been built. It is `None` while only the wishes are collected.
    built: Option<HashMap<Digest, Pipe>>,
}

impl Sharing {
    /// Finds the nodes that occur more than once. The first release ran each on its own.
    pub fn new(plan: &Plan) -> Self {
        let (mut seen, mut sharing) = (HashSet::new(), Self::default());
        for query in plan.queries().filter(|_| !plan.settings.is_as_first_released) {
            query.node.walk(&mut |node| {
                if node.keeps_state()
                    && (!node.timing.is_static || node.timing.is_upserted)
                    && !seen.insert(node.identity.execution)
                {
                    sharing.wanted.insert(node.identity.execution, Wanted::default());
                }
            });
        }
        sharing
    }

    pub fn is_needed(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Ends the collecting of wishes.
    pub fn settled(self) -> Self {
        Self { built: Some(HashMap::new()), ..self }
    }
}

impl Builder<'_> {
    /// The rows of a node, from the operator that is there already if it is shared.
    pub(super) fn shared_node(&mut self, node: &Node, wanted: &Wanted) -> Result<Pipe> {
        let key = node.identity.execution;
        let (Some(all), built) = (self.sharing.wanted.get_mut(&key), &self.sharing.built) else {
            return self.node(node, wanted);
        };
        all.indices.extend(&wanted.indices);
        all.positions |= wanted.positions;
        let (all, known) = (all.clone(), built.as_ref().and_then(|built| built.get(&key)).cloned());
        let pipe = known.map_or_else(|| self.node(node, &all), Ok)?;
        self.sharing.built.iter_mut().for_each(|built| drop(built.insert(key, pipe.clone())));
        Ok(pipe.narrowed(wanted))
    }
}

impl Pipe {
    /// Drops the columns that only other readers want.
    fn narrowed(self, wanted: &Wanted) -> Self {
        let tail = if wanted.positions || self.tail == Tail::Sign {
            self.tail
        } else {
            Tail::Positions(0)
        };
        let own =
            self.indices.iter().enumerate().filter(|(_, index)| wanted.indices.contains(index));
        let (mut picked, indices): (Vec<_>, Vec<usize>) = own.unzip();
        picked.extend(self.indices.len()..self.indices.len() + tail.width());
        Self {
            indices,
            tail,
            ..self.then(move |rows| rows.project(&picked).map_err(Error::failed))
        }
    }
}
