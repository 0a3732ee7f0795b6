//! Runs the interval operator with its `IntervalLogic` instances in the child process. Calls to
//! them are batched.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;
use tidejoin_columnar::Columns;
use tidejoin_operators::interval::{Call, Interval, Relay, Remote};
use tidejoin_operators::{Error, Operator, Output, Picks, Range, Result, Rows, Share};

use crate::Python;
use crate::child::Child;

pub(crate) fn machine(
    python: &Arc<Python>,
    range: Range,
    share: Share,
) -> Result<impl Operator + use<>> {
    Ok(Interval::new(range, 1, Relay::new(Child::start(python, share)?.0)))
}

impl Remote<Columns> for Child {
    fn visit(
        &mut self,
        calls: &[(u64, Call)],
        rows: &[Picks<'_, Columns>],
        out: &mut Output,
    ) -> Result<()> {
        let (mut body, mut ends) = (Vec::new(), [0; 2]);
        for (port, picks) in rows.iter().enumerate() {
            if !picks.rows.is_empty() {
                self.encode(port, &Columns::gather(&picks.parts, &picks.rows)?.0, &mut body)?;
            }
            ends[port] = body.len();
        }
        let steps: Vec<_> = calls.iter().flat_map(|(id, call)| [*id, *call as u64]).collect();
        self.call(&json!({"type": "visit", "steps": steps, "left_bytes": ends[0]}), &body, out)
            .map(drop)
    }

    fn save(&mut self) -> Result<HashMap<u64, Vec<u8>>> {
        let done = self.call(&json!({"type": "save"}), &[], &mut Output::default())?;
        let mut rest = &done.body[..];
        let states = done
            .ids
            .into_iter()
            .zip(done.lengths)
            .map(|(id, length)| Some((id, rest.split_off(..length)?.to_vec())));
        states
            .collect::<Option<_>>()
            .ok_or_else(|| Error::failed("internal error: the snapshots are cut short"))
    }

    fn revive(&mut self, states: Vec<(u64, Vec<u8>)>) -> Result<()> {
        let (ids, states): (Vec<_>, Vec<_>) = states.into_iter().unzip();
        let header = json!({"type": "revive", "ids": ids, "lengths": Vec::from_iter(states.iter().map(Vec::len))});
        self.call(&header, &states.concat(), &mut Output::default()).map(drop)
    }
}
