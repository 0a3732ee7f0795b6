//! The views of a job. A query is planned with an empty stand-in for each, since DataFusion copies
//! all of a view at each use, and they are written out afterwards.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion_common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion_common::{DFSchema, plan_err};
use datafusion_expr::{EmptyRelation, Limit, LogicalPlan};
use tidejoin_plan::Checked;

/// The limit on the size of a plan, in which a view counts each time that it is used.
const MAX_NODES: usize = 2_000;

struct View {
    name: String,
    plan: LogicalPlan,
    steps: usize,
    /// Whether it has a join, a window or a grouping of its own, or in a view that it reads.
    has_state: bool,
    /// How many queries and views read it, not counting views that nothing reads.
    readers: usize,
}

pub(super) struct Views {
    /// By the address of the schema of each one's stand-in.
    all: HashMap<usize, View>,
    /// The names of those that their readers' filters must stay out of, so that they can run once.
    shared: BTreeSet<String>,
}

/// What a plan has in common with its clones.
fn address_of(plan: &LogicalPlan) -> usize {
    Arc::as_ptr(plan.schema()).addr()
}

impl Views {
    pub fn new(shared: BTreeSet<String>) -> Self {
        Self { all: HashMap::new(), shared }
    }

    fn get(&self, node: &LogicalPlan) -> Option<&View> {
        self.all.get(&address_of(node)).filter(|_| matches!(node, LogicalPlan::EmptyRelation(_)))
    }

    /// Adds a view, and returns its stand-in.
    pub fn add(&mut self, name: &str, mut plan: LogicalPlan) -> Checked<LogicalPlan> {
        let schema = Arc::new(DFSchema::clone(plan.schema()));
        let stand_in = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema });
        let (steps, mut has_state) = (self.count_steps(&plan)?, false);
        plan.apply_with_subqueries(|node| {
            use LogicalPlan::{Aggregate, Extension, Join, Subquery, Window};
            has_state |=
                matches!(node, Aggregate(_) | Extension(_) | Join(_) | Subquery(_) | Window(_))
                    || self.get(node).is_some_and(|view| view.has_state);
            Ok(TreeNodeRecursion::Continue)
        })?;
        if self.shared.contains(name) {
            // No rule moves a filter past a limit, even one that limits nothing.
            plan = LogicalPlan::Limit(Limit { skip: None, fetch: None, input: Arc::new(plan) });
        }
        let view = View { name: name.into(), plan, steps, has_state, readers: 0 };
        self.all.insert(address_of(&stand_in), view);
        Ok(stand_in)
    }

    pub fn count_steps(&self, plan: &LogicalPlan) -> Checked<usize> {
        let mut steps = 0;
        plan.apply_with_subqueries(|node| {
            steps += self.get(node).map_or(1, |view| view.steps);
            if steps > MAX_NODES {
                return plan_err!("with its views written out, this query is past the limit of {MAX_NODES} steps. Split it");
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(steps)
    }

    fn count_readers(
        &mut self,
        plan: &LogicalPlan,
    ) -> datafusion_common::Result<TreeNodeRecursion> {
        plan.apply_with_subqueries(|node| {
            let is_view = self.get(node).is_some();
            if let Some(view) = self.all.get_mut(&address_of(node)).filter(|_| is_view) {
                view.readers += 1;
                if let Some(plan) = (view.readers == 1).then(|| view.plan.clone()) {
                    self.count_readers(&plan)?;
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })
    }

    /// Puts each view in place of its stand-in.
    pub fn write_out(&mut self, query: LogicalPlan) -> Checked<LogicalPlan> {
        self.count_readers(&query)?;
        let write_out = |node: LogicalPlan| match self.get(&node) {
            Some(view) => Ok(Transformed::yes(view.plan.clone())),
            None => Ok(Transformed::no(node)),
        };
        Ok(query.transform_down_with_subqueries(write_out)?.data)
    }

    /// The names of those that keep state and have several readers.
    pub fn worth_sharing(&self) -> BTreeSet<String> {
        let costly = self.all.values().filter(|view| view.has_state && view.readers > 1);
        costly.map(|view| view.name.clone()).collect()
    }
}
