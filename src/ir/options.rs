//! How a graph is compiled and run.

use std::fmt::Display;
use std::mem::replace;
use std::ops::RangeInclusive;

use super::SublinearMemConfig;
use crate::base::error::{Error, Result, ensure, invalid, unsupported};

/// The settings of a [`Graph`](crate::Graph). A sequence keeps those that it was compiled with.
///
/// The names are MegEngine's. By name, a field of a group is `group.field`, and a flag is 0 or 1.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, Graph, Options};
///
/// let graph = Graph::new(&CompNode::load_blocking("cpu0")?);
/// let mut options = Options::default();
/// options.graph_opt.jit = 1;
/// graph.set_options(options)?;
/// assert_eq!(graph.set_option("graph_opt.jit", 0)?, 1);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// How memory and transfers are planned.
    pub seq_opt: SeqOpt,
    /// Which operators are fused.
    pub graph_opt: GraphOpt,
    /// 0: no rewrites. 1: local arithmetic ones, and common subexpressions. 2, the default: also
    /// those of the whole graph. 3: also fusion, whatever [`GraphOpt::jit`] says. A negative
    /// level is the same, but the first run of each shape is checked against the graph as built.
    pub graph_opt_level: i16,
    /// 0: each run issues its commands anew. 1, the default: it replays a recording where it can.
    /// 2: compiling fails unless the sequence could be frozen.
    pub comp_node_seq_record_level: u8,
    /// Whether each value is allocated when it is computed and freed after its last use, in place
    /// of a fixed layout. Such a sequence cannot be recorded. Off by default.
    pub force_dynamic_alloc: bool,
    /// Whether a [gradient](crate::Graph::gradients) has its value's
    /// [static shape](crate::Var::static_shape), even if it is computed from sizes that vary. Off by default.
    pub enable_grad_var_static_reshape: bool,
    /// Whether values that are allocated so are moved together, and the allocation is tried again,
    /// when the free memory is in too many pieces. On by default.
    pub enable_var_mem_defragment: bool,
    /// Whether values are computed a second time in place of being kept, where that lowers the peak
    /// of memory. Kernels and operators with effects never are. Off by default.
    pub enable_sublinear_memory_opt: bool,
    /// How those values are chosen.
    pub sublinear_mem_config: SublinearMemConfig,
    /// Whether a device's values wait in host memory between uses that are far apart, where that
    /// lowers its peak. Off by default.
    pub enable_memory_swap: bool,
    /// Which threads hand a run's work to its nodes. 0: the caller's. Otherwise there is a list for
    /// each accelerator and one for the other nodes, and if that makes several, each has a thread.
    /// With 2 added, every node has a list; with 4, even a single list has a thread. 1 by default.
    pub async_exec_level: u16,
    /// Whether the first run checks that each value is read as it was written. Off by default.
    pub var_sanity_check_first_run: bool,
    /// Whether the variants that autotuning chose for one size are kept for all, in place of timing
    /// them again whenever the work doubles or halves. Off by default.
    pub no_profiling_on_shape_change: bool,
    /// Whether compiling also plans and allocates, which needs fixed input shapes. Off by default.
    pub allocate_static_mem_after_graph_compile: bool,
    /// Whether the first run only prepares its memory, and computes nothing. Off by default.
    pub fake_next_exec: bool,
    /// Whether operators run as they are added. Such a graph cannot be compiled. Off by default.
    pub eager_evaluation: bool,
    /// The MiB up to which all-reduces are sent together. 0, the default, sends each by itself.
    #[cfg(all(feature = "dist", not(target_family = "wasm")))]
    pub allreduce_pack_max_size: u16,
    /// How many all-reduces, from the first, are sent by themselves all the same. 2 by default.
    #[cfg(all(feature = "dist", not(target_family = "wasm")))]
    pub allreduce_pack_ignore_first: u16,
    /// What goes to the log, at its `Info` level. 0: nothing. 1, the default: summaries of the
    /// rewrites and of the memory. 2: also each rewrite.
    pub log_level: u16,
}

/// The group `seq_opt` of the [`Options`]. All are on by default.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SeqOpt {
    /// Whether an output may be a view of an input, or overwrite it.
    pub enable_mem_plan_opt: bool,
    /// Whether values whose lifetimes are disjoint share memory.
    pub enable_mem_reuse_alloc: bool,
    /// Whether transfers between nodes go to the copy streams of devices that have them.
    pub enable_seq_comp_node_opt: bool,
}

/// The group `graph_opt` of the [`Options`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphOpt {
    /// 0: no fusion. 1: a chain of elementwise operators becomes one kernel. 2, the default: with
    /// a closing reduction too. There is none while [`Options::graph_opt_level`] is 0.
    pub jit: u8,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            seq_opt: SeqOpt {
                enable_mem_plan_opt: true,
                enable_mem_reuse_alloc: true,
                enable_seq_comp_node_opt: true,
            },
            graph_opt: GraphOpt { jit: 2 },
            graph_opt_level: 2,
            comp_node_seq_record_level: 1,
            force_dynamic_alloc: false,
            enable_grad_var_static_reshape: false,
            enable_var_mem_defragment: true,
            enable_sublinear_memory_opt: false,
            sublinear_mem_config: SublinearMemConfig::default(),
            enable_memory_swap: false,
            async_exec_level: 1,
            var_sanity_check_first_run: false,
            no_profiling_on_shape_change: false,
            allocate_static_mem_after_graph_compile: false,
            fake_next_exec: false,
            eager_evaluation: false,
            #[cfg(all(feature = "dist", not(target_family = "wasm")))]
            allreduce_pack_max_size: 0,
            #[cfg(all(feature = "dist", not(target_family = "wasm")))]
            allreduce_pack_ignore_first: 2,
            log_level: 1,
        }
    }
}

/// An option as it is reached by name.
struct Entry {
    name: &'static str,
    range: RangeInclusive<i64>,
    get: fn(&Options) -> i64,
    /// Takes a value within the range.
    set: fn(&mut Options, i64),
}

trait Narrow {
    fn narrow(value: i64) -> Self;
}

macro_rules! narrow {
    ($($type:ty: $convert:expr,)*) => {$(
        impl Narrow for $type {
            fn narrow(value: i64) -> Self {
                $convert(value)
            }
        }
    )*};
}

narrow! {
    bool: |value| value != 0,
    u8: |value| value as u8,
    u16: |value| value as u16,
    i16: |value| value as i16,
    u32: |value| value as u32,
}

macro_rules! entries {
    ($($(#[$condition:meta])? $first:ident $(.$second:ident)?: $range:expr,)*) => {
        [$($(#[$condition])? Entry {
            name: concat!(stringify!($first) $(, ".", stringify!($second))?),
            range: $range,
            get: |options| options.$first$(.$second)?.into(),
            set: |options, value| {
                options.$first$(.$second)? = Narrow::narrow(value);
            },
        }),*]
    };
}

const ENTRIES: &[Entry] = &entries! {
    seq_opt.enable_mem_plan_opt: 0..=1,
    seq_opt.enable_mem_reuse_alloc: 0..=1,
    seq_opt.enable_seq_comp_node_opt: 0..=1,
    graph_opt.jit: 0..=2,
    graph_opt_level: -3..=3,
    comp_node_seq_record_level: 0..=2,
    force_dynamic_alloc: 0..=1,
    enable_grad_var_static_reshape: 0..=1,
    enable_var_mem_defragment: 0..=1,
    enable_sublinear_memory_opt: 0..=1,
    sublinear_mem_config.lb_memory: 0..=i32::MAX as i64,
    sublinear_mem_config.genetic_nr_iter: 0..=u16::MAX as i64,
    sublinear_mem_config.genetic_pool_size: 1..=1024,
    sublinear_mem_config.thresh_nr_try: 1..=1024,
    sublinear_mem_config.num_worker: 1..=1024,
    enable_memory_swap: 0..=1,
    async_exec_level: 0..=7,
    var_sanity_check_first_run: 0..=1,
    no_profiling_on_shape_change: 0..=1,
    allocate_static_mem_after_graph_compile: 0..=1,
    fake_next_exec: 0..=1,
    eager_evaluation: 0..=1,
    #[cfg(all(feature = "dist", not(target_family = "wasm")))]
    allreduce_pack_max_size: 0..=32767,
    #[cfg(all(feature = "dist", not(target_family = "wasm")))]
    allreduce_pack_ignore_first: 0..=32767,
    log_level: 0..=2,
};

/// MegEngine's options that are always off, and what they would need.
const ALWAYS_OFF: [(&str, &str); 1] = [("graph_opt.tensorrt", "TensorRT")];

impl Options {
    /// The name of every option.
    pub fn names() -> impl Iterator<Item = &'static str> {
        ENTRIES.iter().map(|entry| entry.name).chain(ALWAYS_OFF.map(|(name, _)| name))
    }

    /// The value of the option called `name`.
    pub fn get(&self, name: &str) -> Result<i64> {
        match entry(name) {
            Some(entry) => Ok((entry.get)(self)),
            None => always_off(name).map(|_| 0),
        }
    }

    /// Sets the option called `name`, and returns its former value.
    pub fn set(&mut self, name: &str, value: i64) -> Result<i64> {
        let Some(entry) = entry(name) else {
            let needed = always_off(name)?;
            check_range(name, &(0..=1), value)?;
            return match value {
                0 => Ok(0),
                _ => Err(unsupported!("{name} cannot be turned on: compnode has no {needed}")),
            };
        };
        check_range(name, &entry.range, value)?;
        let former = (entry.get)(self);
        (entry.set)(self, value);
        Ok(former)
    }

    /// Replaces these with `options` if all are within their ranges, and returns the former ones.
    pub fn replace(&mut self, options: Self) -> Result<Self> {
        ENTRIES.iter().try_for_each(|it| check_range(it.name, &it.range, (it.get)(&options)))?;
        Ok(replace(self, options))
    }

    /// The level of rewriting, whether or not it is checked.
    pub(crate) fn rewrites(&self) -> u16 {
        self.graph_opt_level.unsigned_abs()
    }

    /// The level of fusion that is in effect.
    pub(crate) fn fusion(&self) -> u8 {
        match self.rewrites() {
            0 => 0,
            1 | 2 => self.graph_opt.jit,
            _ => self.graph_opt.jit.max(1),
        }
    }

    /// Logs `message` if [`log_level`](Self::log_level) is at least `level`.
    pub(crate) fn log(&self, level: u16, message: impl Display) {
        if self.log_level >= level {
            log::info!("{message}");
        }
    }
}

fn entry(name: &str) -> Option<&'static Entry> {
    // MegEngine's own spelling of one group.
    let field = name.strip_prefix("sublinear_mem_cofig.");
    let is_misspelt =
        |known: &str| field.is_some() && known.strip_prefix("sublinear_mem_config.") == field;
    ENTRIES.iter().find(|entry| entry.name == name || is_misspelt(entry.name))
}

fn check_range(name: &str, range: &RangeInclusive<i64>, value: i64) -> Result<()> {
    let (least, most) = (range.start(), range.end());
    ensure!(range.contains(&value), "the option {name} is from {least} to {most}, not {value}");
    Ok(())
}

fn always_off(name: &str) -> Result<&'static str> {
    let found = ALWAYS_OFF.iter().find(|(known, _)| *known == name);
    found.map(|&(_, needed)| needed).ok_or_else(|| unknown(name))
}

fn unknown(name: &str) -> Error {
    // People leave out the group.
    let distance = |known: &&str| {
        let field = known.rsplit('.').next().unwrap_or(known);
        let given: String = name.to_ascii_lowercase().chars().take(100).collect();
        strsim::levenshtein(&given, known).min(strsim::levenshtein(&given, field))
    };
    let nearest = Options::names().min_by_key(distance).unwrap_or_default();
    invalid!("there is no option {name:?}; the nearest is {nearest:?}")
}
