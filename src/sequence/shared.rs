//! What the instances of a sequence have in common. Each thing lasts as long as one of them uses it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::base::error::Result;
use crate::ir::{Program, ValueId};
use crate::node::Buffer;
use crate::plan::{Plan, PlanKey};

/// The program's constants, in each memory domain that cannot read them where they are.
pub(super) type Weights = Mutex<HashMap<(ValueId, u64), Buffer>>;

/// A plan, after the memory domains of its sites and its inputs. The former change with a recovery.
type Entry = ((Vec<u64>, PlanKey), Weak<Plan>);

#[derive(Clone, Default)]
pub(super) struct Shared {
    weights: Arc<Mutex<Weak<Weights>>>,
    plans: Arc<Mutex<Vec<Entry>>>,
}

impl Shared {
    /// The same weights, for a program that must make plans of its own.
    pub fn without_plans(&self) -> Self {
        Self { weights: self.weights.clone(), plans: Arc::default() }
    }

    pub fn weights(&self) -> Arc<Weights> {
        let mut known = self.weights.lock();
        let weights = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&weights);
        weights
    }

    /// No lock is held while planning, so a new shape never holds up another instance.
    pub fn plan(&self, program: &Program, key: &PlanKey) -> Result<Arc<Plan>> {
        let domains = program.sites.iter().map(|site| site.node.properties().domain);
        let sought = (domains.collect(), key.clone());
        let find = |(other, plan): &Entry| (*other == sought).then(|| plan.upgrade())?;
        let known = self.plans.lock().iter().find_map(find);
        if let Some(plan) = known.filter(|plan| plan.is_current(&program.sites)) {
            return Ok(plan);
        }
        let plan = Arc::new(Plan::new(program, key)?);
        let mut plans = self.plans.lock();
        plans.retain(|(other, plan)| plan.strong_count() > 0 && *other != sought);
        plans.push((sought, Arc::downgrade(&plan)));
        Ok(plan)
    }
}
