//! The plans that the instances of a sequence have in common.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::base::error::Result;
use crate::ir::{InputKey, Program};
use crate::plan::{Capacity, InPlace, Plan, Sizes};

/// What a plan was made for.
#[derive(PartialEq)]
struct Purpose {
    /// Those of the program's sites, which change with a recovery.
    domains: Vec<u64>,
    key: InputKey,
    has_room: bool,
    in_place: Vec<InPlace>,
}

/// Each lasts as long as one of the instances uses it.
#[derive(Clone, Default)]
pub(super) struct SharedPlans(Arc<Mutex<Vec<Entry>>>);

type Entry = (Purpose, Weak<Plan>);

impl SharedPlans {
    /// A plan for these sizes, with room for the symbols that `have_varied`, if that is given.
    ///
    /// No lock is held while planning, so a new shape never holds up another instance.
    pub fn plan(
        &self,
        program: &Program,
        key: &InputKey,
        sizes: &Arc<Sizes>,
        have_varied: Option<&[bool]>,
        in_place: &[InPlace],
    ) -> Result<Arc<Plan>> {
        let domains = program.sites.iter().map(|site| site.node.properties().domain).collect();
        let sought = Purpose {
            domains,
            key: key.clone(),
            has_room: have_varied.is_some(),
            in_place: in_place.into(),
        };
        let find = |(other, plan): &Entry| (*other == sought).then(|| plan.upgrade())?;
        let known = self.0.lock().iter().find_map(find);
        if let Some(plan) = known.filter(|plan| plan.is_current(&program.sites)) {
            return Ok(plan);
        }
        let capacity =
            have_varied.map_or_else(|| Capacity::exact(sizes), |it| Capacity::roomy(sizes, it));
        let plan = Arc::new(Plan::new(program, sizes, &capacity, in_place)?);
        let mut plans = self.0.lock();
        plans.retain(|(other, plan)| plan.strong_count() > 0 && *other != sought);
        plans.push((sought, Arc::downgrade(&plan)));
        Ok(plan)
    }
}
