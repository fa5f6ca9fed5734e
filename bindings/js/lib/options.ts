import * as check from "./check.js";

/** How the values to recompute are chosen, under both spellings. `lb_memory` is in MiB. */
type Sublinear = Record<`sublinear_mem_${"config" | "cofig"}.${SublinearSetting}`, number>;
type SublinearSetting =
  "lb_memory" | "genetic_nr_iter" | "genetic_pool_size" | "thresh_nr_try" | "num_worker";

/**
 * The settings of a graph, under MegEngine's names. A sequence keeps those that it was compiled
 * with. The manual's page on options has their full meaning.
 */
export interface Options extends Sublinear {
  /** Whether an output may be a view of an input, or overwrite it. On by default. */
  "seq_opt.enable_mem_plan_opt": boolean;
  /** Whether values whose lifetimes are disjoint share memory. On by default. */
  "seq_opt.enable_mem_reuse_alloc": boolean;
  /** Whether transfers use a device's copy stream. WebGPU has none. On by default. */
  "seq_opt.enable_seq_comp_node_opt": boolean;
  /** 0: no fusion. 1: of elementwise operators. 2, the default: with a closing reduction too. */
  "graph_opt.jit": 0 | 1 | 2;
  /** How much is rewritten; 2 by default. A negative level checks the rewrites in the first run. */
  graph_opt_level: -3 | -2 | -1 | 0 | 1 | 2 | 3;
  /** 0: no recording. 1, the default: runs are replayed. 2: the sequence must be fit to freeze. */
  comp_node_seq_record_level: 0 | 1 | 2;
  /** Whether each value is allocated when it is computed, in place of a fixed layout. */
  force_dynamic_alloc: boolean;
  /** Whether a gradient has its value's static shape, even if it is computed from sizes that vary. */
  enable_grad_var_static_reshape: boolean;
  /** Whether such values are moved together when the free memory is in pieces. On by default. */
  enable_var_mem_defragment: boolean;
  /** Whether values are computed a second time in place of being kept, to lower the peak. */
  enable_sublinear_memory_opt: boolean;
  /** Whether a GPU's values wait in host memory between uses that are far apart. */
  enable_memory_swap: boolean;
  /** Which threads hand work to the nodes. JavaScript has one, so it is always the caller's. */
  async_exec_level: 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7;
  /** Whether the first run checks that each value is read as it was written. */
  var_sanity_check_first_run: boolean;
  /** Whether the kernel variants that were timed for one shape are kept for new shapes. */
  no_profiling_on_shape_change: boolean;
  /** Whether compiling also plans and allocates, which needs fixed input shapes. */
  allocate_static_mem_after_graph_compile: boolean;
  /** Whether the first run only prepares its memory. */
  fake_next_exec: boolean;
  /** Whether operators run as they are added; see `Var.value`. */
  eager_evaluation: boolean;
  /** What `config.setLogging` shows. 0: nothing. 1, the default: summaries. 2: each rewrite. */
  log_level: 0 | 1 | 2;
}

/**
 * An option as the WebAssembly module takes it.
 * @internal
 */
export function optionValue(name: string, value: unknown): number {
  return typeof value === "boolean" ? Number(value) : check.integer(`the option ${name}`, value);
}
