//! Setting options. Their effects are tested with the features that they belong to.

use crate::harness::*;

tests!(
    options_are_set_by_name_and_give_their_former_values,
    wrong_options_are_refused_and_change_nothing,
    a_check_of_the_rewrites_needs_the_inputs_as_built_and_gives_its_memory_back,
    timed_variants_give_the_same_bits,
    variants_are_timed_for_each_doubling_unless_told_otherwise,
);

async fn graph() -> Result<Graph> {
    Ok(Graph::new(&CompNode::load("cpu0").await?))
}

async fn options_are_set_by_name_and_give_their_former_values() -> Result<()> {
    let graph = graph().await?;
    assert_eq!(graph.set_option("graph_opt_level", -3)?, 2);
    assert_eq!(graph.set_option("graph_opt_level", 1)?, -3);
    assert_eq!(graph.set_option("seq_opt.enable_mem_reuse_alloc", 0)?, 1);
    assert_eq!(graph.set_option("graph_opt.tensorrt", 0)?, 0);

    let changed = graph.set_options(Options::default())?;
    let differs = |name: &&str| changed.get(name).unwrap() != graph.options().get(name).unwrap();
    let names: Vec<_> = Options::names().filter(differs).collect();
    assert_eq!(names, ["seq_opt.enable_mem_reuse_alloc", "graph_opt_level"]);
    assert_eq!((changed.seq_opt.enable_mem_reuse_alloc, changed.graph_opt_level), (false, 1));
    Ok(())
}

async fn wrong_options_are_refused_and_change_nothing() -> Result<()> {
    let graph = graph().await?;
    for (given, nearest) in [("graph_opt_levle", "graph_opt_level"), ("JIT", "graph_opt.jit")] {
        assert_fails!(graph.set_option(given, 1), Invalid, &format!("nearest is {nearest:?}"));
    }
    for name in Options::names() {
        let too_large = match name {
            "sublinear_mem_config.lb_memory" => [1 << 31, i64::MAX],
            _ if name.starts_with("sublinear") => [1 << 16, 1 << 31],
            _ if name.starts_with("allreduce") => [1 << 15, 1 << 16],
            _ => [8, 256],
        };
        for value in [-4, 1 << 32, i64::MIN].into_iter().chain(too_large) {
            assert_fails!(graph.set_option(name, value), Invalid, name, &value.to_string());
        }
    }
    assert_fails!(graph.set_option("graph_opt.tensorrt", 1), Unsupported, "tensorrt");
    let mut options = Options::default();
    (options.log_level, options.comp_node_seq_record_level) = (0, 3);
    assert_fails!(graph.set_options(options), Invalid, "from 0 to 2, not 3");
    assert_eq!(graph.options(), Options::default());
    Ok(())
}

async fn a_check_of_the_rewrites_needs_the_inputs_as_built_and_gives_its_memory_back() -> Result<()>
{
    let graph = graph().await?;
    graph.set_option("graph_opt_level", -2)?;
    let (x, a) = (graph.input("x", DType::I32, ["n"])?, graph.input("a", DType::I32, [1, 2])?);
    let mut sequence = graph.compile([("y", x.relu()?.reshape_to(&a.div(&a)?.shape()?)?)])?;
    let (x, a) = (("x", vector(&[3, 4])), ("a", tensor(&[1, 2], &[1, 2])));
    assert_fails!(sequence.run([x.clone()]).await, Invalid, "missing input: a");
    assert_eq!(sequence.run([x, a]).await?["y"], tensor(&[1, 2], &[3, 4]));
    sequence.clear_memory()?;
    assert_eq!(graph.node().memory_status().used, 0);
    Ok(())
}

fn deep_product(graph: &Graph) -> Result<Sequence> {
    let x = graph.input("x", DType::F32, dims!["rows", 1100])?;
    graph.compile([("y", x.matmul(&graph.constant(random(&[1100, 70], 1))?)?)])
}

async fn variants_are_timed_for_each_doubling_unless_told_otherwise() -> Result<()> {
    for (no_profiling, expected) in [(0, [1, 1, 0]), (1, [1, 0, 0])] {
        let (graph, log) = (graph().await?, Log::start());
        graph.set_option("no_profiling_on_shape_change", no_profiling)?;
        graph.set_option("log_level", 2)?;
        let mut sequence = deep_product(&graph)?;
        for (rows, choices) in [20, 40, 21].into_iter().zip(expected) {
            for _ in 0..9 {
                sequence.run([("x", random(&[rows, 1100], 2))]).await?;
            }
            assert_eq!(log.take().matches("timed its variants").count(), choices);
        }
    }
    Ok(())
}

async fn timed_variants_give_the_same_bits() -> Result<()> {
    let (mut sequence, x) = (deep_product(&graph().await?)?, random(&[20, 1100], 2));
    let first = sequence.run([("x", &x)]).await?;
    for _ in 0..8 {
        assert_eq!(sequence.run([("x", &x)]).await?["y"], first["y"]);
    }
    Ok(())
}
