//! The settings of recomputation.

use std::env;
use std::sync::LazyLock;

use super::Program;
use crate::base::error::{Result, invalid};
use crate::platform::logical_processors;

/// The group `sublinear_mem_config` of the [`Options`](crate::Options): how the values to recompute
/// are chosen. By name, it is also `sublinear_mem_cofig`.
///
/// When a graph is compiled, an environment variable overrides each: `MGB_SUBLINEAR_MEMORY_`, then
/// `LOWER_BOUND_MB`, `GENETIC_NR_ITER`, `GENETIC_POOL_SIZE`, `THRESH_NR_TRY` or `WORKERS`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SublinearMemConfig {
    /// A peak that is affordable, in MiB. As far as that allows, the costliest values are kept in
    /// place of being recomputed. 0 by default.
    pub lb_memory: u32,
    /// The generations of a genetic search for better ends of blocks. 0 by default.
    pub genetic_nr_iter: u16,
    /// The population of that search. 20 by default.
    pub genetic_pool_size: u16,
    /// How many sizes of block each of the two sweeps tries. 10 by default.
    pub thresh_nr_try: u16,
    /// The threads that search, which do not change the result. Half the processors by default.
    pub num_worker: u16,
}

impl Default for SublinearMemConfig {
    fn default() -> Self {
        // Counting them reads files, and every graph has options.
        static PROCESSORS: LazyLock<usize> = LazyLock::new(logical_processors);
        Self {
            lb_memory: 0,
            genetic_nr_iter: 0,
            genetic_pool_size: 20,
            thresh_nr_try: 10,
            num_worker: (*PROCESSORS / 2).clamp(1, 1024) as u16,
        }
    }
}

const OVERRIDES: [(&str, &str); 5] = [
    ("MGB_SUBLINEAR_MEMORY_LOWER_BOUND_MB", "sublinear_mem_config.lb_memory"),
    ("MGB_SUBLINEAR_MEMORY_GENETIC_NR_ITER", "sublinear_mem_config.genetic_nr_iter"),
    ("MGB_SUBLINEAR_MEMORY_GENETIC_POOL_SIZE", "sublinear_mem_config.genetic_pool_size"),
    ("MGB_SUBLINEAR_MEMORY_THRESH_NR_TRY", "sublinear_mem_config.thresh_nr_try"),
    ("MGB_SUBLINEAR_MEMORY_WORKERS", "sublinear_mem_config.num_worker"),
];

impl Program {
    /// Applies the environment's settings, and keeps the passes from fusing the endpoints away.
    pub fn prepare_for_recomputation(&mut self) -> Result<()> {
        if !self.options.enable_sublinear_memory_opt {
            return Ok(());
        }
        for (variable, name) in OVERRIDES.iter().filter(|_| cfg!(not(target_family = "wasm"))) {
            let Some(text) = env::var_os(variable).filter(|it| !it.is_empty()) else { continue };
            let value = text.to_str().and_then(|it| it.trim().parse().ok());
            let value = value.ok_or_else(|| invalid!("{variable} is {text:?}, not an integer"))?;
            self.options.set(name, value).map_err(|error| error.within(variable))?;
        }
        let producers = self.producers();
        for &id in self.endpoints.iter().filter(|&&id| producers[id].is_some()) {
            self.kept.push(id);
        }
        Ok(())
    }
}
