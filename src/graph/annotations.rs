//! What can be said of operators beyond their inputs: where and how soon they run, and whose they are.

use std::any::Any;
use std::collections::HashMap;
use std::fmt::{self, Display};
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use super::{Graph, Var};
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::limits::MAX_NESTING;
use crate::base::small_map::SmallMap;
use crate::ir::{Node, Operator, SiteId};
use crate::node::CompNode;
use crate::ops::external::Extern;
use crate::ops::{Cast, Narrow};

/// What applies to the operators that are being added.
#[derive(Default)]
pub(super) struct Scopes {
    site: Stack<SiteId>,
    priority: Stack<i32>,
    /// The user's object, and its text.
    tracker: Stack<(Arc<dyn Any + Send + Sync>, String)>,
    source: Stack<String>,
    /// In place of all that would go into a label.
    label: Stack<Arc<str>>,
    /// How many branches and loops are open.
    pub depth: usize,
    /// By the operator's index.
    trackers: HashMap<usize, Arc<dyn Any + Send + Sync>>,
    /// For an operator that one call added with others: all of those.
    calls: HashMap<usize, Range<usize>>,
}

/// The values of the open scopes of one kind, the innermost last.
type Stack<T> = SmallMap<u64, T>;

fn innermost<T>(stack: &Stack<T>) -> Option<&T> {
    stack.values().next_back()
}

impl Scopes {
    /// Gives the label, the site and the priority of the graph's operator `index`.
    pub fn annotate(
        &mut self,
        index: usize,
        operator: &dyn Operator,
        caller: &Location<'_>,
    ) -> (Arc<str>, SiteId, i32) {
        let label = innermost(&self.label).cloned().unwrap_or_else(|| {
            let kind = operator.name();
            let name = operator
                .downcast()
                .map_or(kind.into(), |it: &Extern| format!("{kind} {:?}", it.dump_name()));
            let mut label = match innermost(&self.source) {
                Some(source) => format!("{name} #{index} at {source}"),
                None => format!("{name} #{index} at {}:{}", caller.file(), caller.line()),
            };
            if let Some((tracker, text)) = innermost(&self.tracker) {
                self.trackers.insert(index, tracker.clone());
                label += &format!(" ({text})");
            }
            label.into()
        });
        (label, *innermost(&self.site).unwrap_or(&0), *innermost(&self.priority).unwrap_or(&0))
    }

    fn call_of(&self, index: usize) -> Range<usize> {
        self.calls.get(&index).cloned().unwrap_or(index..index + 1)
    }
}

/// Where an operator came from, before any rewriting. It prints as what errors call the operator:
/// its kind, the source line or the ONNX node that made it, and its tracker.
#[derive(Clone)]
pub struct Origin {
    label: Arc<str>,
    tracker: Option<Arc<dyn Any + Send + Sync>>,
}

impl Origin {
    /// The object of [`Graph::with_tracker`], if there was one and it is a `T`.
    pub fn tracker<T: Any>(&self) -> Option<&T> {
        self.tracker.as_ref()?.downcast_ref()
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.label.fmt(f)
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Origin({self})")
    }
}

/// A scope belongs to the graph: it covers whatever is added while `build` runs, by any thread.
impl Graph {
    /// Has the operators that `build` adds run on `node`, which may be of any backend. Compiling
    /// inserts the copies and the waits. An inner scope overrides an outer one.
    pub fn with_node<T>(&self, node: &CompNode, build: impl FnOnce() -> Result<T>) -> Result<T> {
        node.check_usable()?;
        let site = self.0.program.lock().site_of(node);
        self.scoped(|scopes| &mut scopes.site, site, None, build)
    }

    /// Gives the operators that `build` adds a priority. Among those that are ready, the lowest
    /// number runs first; the default is 0. These scopes cannot be nested.
    pub fn with_priority<T>(&self, priority: i32, build: impl FnOnce() -> Result<T>) -> Result<T> {
        self.scoped(|scopes| &mut scopes.priority, priority, Some("priority"), build)
    }

    /// Attaches `tracker` to the operators that `build` adds. Their errors show its text, and
    /// [`origin`](Self::origin) gives it back. These scopes cannot be nested.
    pub fn with_tracker<T>(
        &self,
        tracker: impl Display + Any + Send + Sync,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let text = tracker.to_string();
        let tracker: Arc<dyn Any + Send + Sync> = Arc::new(tracker);
        self.scoped(|scopes| &mut scopes.tracker, (tracker, text), Some("tracker"), build)
    }

    /// Has errors give `source` as the place that made the operators that `build` adds, in place
    /// of the caller's line. It is for code that builds graphs for another language or format.
    pub fn with_source<T>(&self, source: &str, build: impl FnOnce() -> Result<T>) -> Result<T> {
        self.scoped(|scopes| &mut scopes.source, source.into(), None, build)
    }

    /// Has errors call the operators that `build` adds `label`.
    #[cfg(feature = "onnx")]
    pub(crate) fn with_label<T>(
        &self,
        label: &str,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _call = self.one_call();
        self.scoped(|scopes| &mut scopes.label, label.into(), None, build)
    }

    /// Has the operators that `build` adds take after the operator `index`: they run on its node, and
    /// have its priority and its tracker.
    pub(crate) fn on_behalf_of<T>(
        &self,
        index: usize,
        label: &str,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let count = || self.0.program.lock().nodes.len();
        let first = count();
        let Node { site, priority, .. } = self.0.program.lock().nodes[index];
        let labelled = || self.scoped(|scopes| &mut scopes.label, label.into(), None, build);
        let placed = || self.scoped(|scopes| &mut scopes.site, site, None, labelled);
        let built = self.scoped(|scopes| &mut scopes.priority, priority, None, placed);
        let (added, trackers) = (first..count(), &mut self.0.scopes.lock().trackers);
        if let Some(tracker) = trackers.get(&index).cloned() {
            trackers.extend(added.map(|it| (it, tracker.clone())));
        }
        built
    }

    /// Has `dependency` computed whenever `dependent` is, in no particular order.
    pub fn add_dependency(&self, dependent: &Var, dependency: &Var) -> Result<()> {
        let is_own = |var: &Var| var.graph.id() == self.id();
        ensure!(is_own(dependent) && is_own(dependency), "a dependency must be within the graph");
        self.0.program.lock().dependencies.push((dependent.id, dependency.id));
        Ok(())
    }

    /// The operator that computes the value with this [`id`](Var::id), if one does.
    pub fn origin(&self, id: usize) -> Option<Origin> {
        let program = self.0.program.lock();
        let (last, scopes) = (program.index_of_producer(id)?, self.0.scopes.lock());
        let is_main = |&index: &usize| {
            let operator = &program.nodes[index].operator;
            !operator.is::<Cast>() && !operator.is::<Narrow>()
        };
        let index = scopes.call_of(last).rfind(is_main).unwrap_or(last);
        let tracker = scopes.trackers.get(&index).cloned();
        Some(Origin { label: program.nodes[index].label.clone(), tracker })
    }

    /// Whether the operator `index` is one of several that [count as one](Self::one_call).
    pub(crate) fn is_part_of_a_call(&self, index: usize) -> bool {
        self.0.scopes.lock().call_of(index).len() > 1
    }

    /// Has the operators that are added while the result lives count as one, since one call of the
    /// user's added them.
    pub(crate) fn one_call(&self) -> impl Drop {
        let first = self.0.program.lock().nodes.len();
        OnDrop(move || {
            let added = first..self.0.program.lock().nodes.len();
            if added.len() > 1 {
                self.0.scopes.lock().calls.extend(added.clone().map(|it| (it, added.clone())));
            }
        })
    }

    /// Has the operators that are added while the result lives be inside a branch or a loop.
    pub(super) fn region(&self) -> Result<impl Drop> {
        let is_eager = self.0.program.lock().options.eager_evaluation;
        ensure!(!is_eager, "an eager graph has no branches or loops; use those of your language");
        let mut scopes = self.0.scopes.lock();
        if scopes.depth == MAX_NESTING {
            return Err(unsupported!("branches and loops nest over {MAX_NESTING} deep"));
        }
        scopes.depth += 1;
        Ok(OnDrop(|| self.0.scopes.lock().depth -= 1))
    }

    /// Runs `build` in a new scope. One that has a name refuses to be nested.
    fn scoped<F, T>(
        &self,
        stack: fn(&mut Scopes) -> &mut Stack<F>,
        value: F,
        exclusive: Option<&str>,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut scopes = self.0.scopes.lock();
        let open = stack(&mut scopes);
        if let Some(name) = exclusive.filter(|_| !open.is_empty()) {
            return Err(invalid!("the graph is already in a {name} scope"));
        }
        // The scopes of two threads can end in either order, so each removes its own.
        let key = open.keys().next_back().map_or(0, |key| key + 1);
        open.insert(key, value);
        drop(scopes);
        let _end = OnDrop(|| {
            let _dropped_unlocked = stack(&mut self.0.scopes.lock()).remove(&key);
        });
        build()
    }
}

/// Calls its function also after a failure or a panic.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Var {
    /// The operator that computes it, unless it is an input, a constant or a state.
    pub fn origin(&self) -> Option<Origin> {
        self.graph.origin(self.id())
    }

    /// Moves the operator that computes this value to `node`, as for part of a loaded model.
    /// Sequences that are already compiled stay as they are.
    pub fn place_on(&self, node: &CompNode) -> Result<()> {
        node.check_usable()?;
        let mut program = self.graph.0.program.lock();
        ensure!(!program.options.eager_evaluation, "an eager operator has already run");
        let index = program.index_of_producer(self.id);
        let index =
            index.ok_or_else(|| invalid!("an input or a constant goes wherever it is used"))?;
        let (site, call) = (program.site_of(node), self.graph.0.scopes.lock().call_of(index));
        program.nodes[call].iter_mut().for_each(|operator| operator.site = site);
        Ok(())
    }
}
