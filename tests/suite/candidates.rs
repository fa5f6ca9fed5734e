//! A GPU's rival kernels for one operator.

use std::collections::BTreeSet;

use crate::harness::*;

tests!(every_candidate_on_wgpu_agrees_with_the_cpu, attention_plans_in_linear_memory);

/// The candidates that the node's self-test has tried, all of which must have passed.
async fn checked(node: &CompNode) -> Result<BTreeSet<&'static str>> {
    let report = node.check().await?;
    assert!(report.has_passed(), "{report}");
    assert!(report.speeds.iter().all(|it| it.value > 0.0 && it.value.is_finite()), "{report}");
    Ok(report.cases.iter().map(|it| it.candidate).collect())
}

async fn every_candidate_on_wgpu_agrees_with_the_cpu() -> Result<()> {
    let Some(node) = gpu().await else { return Ok(()) };
    let tried = checked(&node).await?;
    assert!(tried.is_superset(&["flash", "matvec", "tiles", "workgroups"].into()), "{tried:?}");
    Ok(())
}

async fn attention_plans_in_linear_memory() -> Result<()> {
    const SHAPE: [usize; 4] = [1, 4, 16_384, 64];
    let Some(node) = gpu().await else { return Ok(()) };
    let graph = Graph::new(&node);
    let dims = || compnode::dims![1, 4, "length", 64];
    let [q, k, v] = ["q", "k", "v"].map(|name| graph.input(name, DType::F32, dims()).unwrap());
    let y = q.matmul(&k.transpose([0, 1, 3, 2])?)?.mul(0.125)?.softmax(-1)?.matmul(&v)?;
    let operand = Tensor::zeros(DType::F32, SHAPE)?;
    let plan = graph.compile([("y", y)])?.plan(["q", "k", "v"].map(|name| (name, &operand)))?;
    // WebGPU's default limit on a binding. Each head's scores would take 1 GiB.
    assert!(plan.memory[0].arena_bytes <= 128 << 20, "{:?}", plan.memory);
    Ok(())
}

#[cfg(not(target_family = "wasm"))]
mod native {
    use std::env;

    use super::*;

    tests!(
        every_candidate_on_cuda_agrees_with_the_cpu,
        subgroups_and_matrices_agree_on_mesa,
        a_fused_sum_is_tuned,
        vulkans_pipeline_cache_is_kept_and_may_be_damaged
    );

    async fn every_candidate_on_cuda_agrees_with_the_cpu() -> Result<()> {
        let Some(node) = cuda().await else { return Ok(()) };
        let tried = checked(&node).await?;
        assert!(
            tried.is_superset(
                &["blas", "blas-lt", "dot-products", "subgroups", "tensor-cores"].into()
            ),
            "{tried:?}"
        );
        Ok(())
    }

    /// The system's own driver may be too old to have cooperative matrices.
    async fn subgroups_and_matrices_agree_on_mesa() -> Result<()> {
        if is_child() {
            let tried = checked(&CompNode::load("wgpu0").await?).await?;
            assert!(
                tried.is_superset(&["dot-products", "subgroups", "tensor-cores"].into()),
                "{tried:?}"
            );
        } else if let Some(driver) = env::var_os("COMPNODE_TEST_MESA") {
            run_in_child(&[("VK_ICD_FILENAMES", &driver), ("VK_DRIVER_FILES", &driver)]);
        } else {
            leave_out("COMPNODE_TEST_MESA names no driver");
        }
        Ok(())
    }

    /// A reduction that elementwise operators are fused into has rivals of its own.
    async fn a_fused_sum_is_tuned() -> Result<()> {
        if is_child() {
            config::set_autotuning(config::Autotuning::Always);
            let graph = Graph::new(&CompNode::load("wgpu0").await?);
            let x = graph.input("x", DType::F32, [8, 512])?;
            let mut sequence = graph.compile([("y", x.abs()?.sum([1], false)?)])?;
            for _ in 0..4 {
                let y = sequence.run([("x", tensor(&[8, 512], &[-1f32; 4096]))]).await?;
                assert_eq!(y["y"], vector(&[512f32; 8]));
                sequence.node().sync().await?;
            }
        } else if let Some(driver) = env::var_os("COMPNODE_TEST_MESA") {
            let folder = tempfile::tempdir()?;
            let cache = ("COMPNODE_CACHE", folder.path().as_os_str());
            run_in_child(&[("VK_ICD_FILENAMES", &*driver), ("VK_DRIVER_FILES", &*driver), cache]);
            let name = concat!("tuning-", env!("CARGO_PKG_VERSION"), ".txt");
            let decided = std::fs::read_to_string(folder.path().join(name))?;
            assert!(decided.contains(" by subgroups/workgroups"), "{decided}");
        } else {
            leave_out("COMPNODE_TEST_MESA names no driver");
        }
        Ok(())
    }

    async fn vulkans_pipeline_cache_is_kept_and_may_be_damaged() -> Result<()> {
        if is_child() {
            let (node, x) = (CompNode::load("wgpu0").await?, vector(&[1f32, 2.0]));
            assert_eq!(compute(&node, &[&x], |v| v[0].add(&v[0])).await?, vector(&[2f32, 4.0]));
            return Ok(());
        }
        let Some(driver) = env::var_os("COMPNODE_TEST_MESA") else {
            leave_out("COMPNODE_TEST_MESA names no driver");
            return Ok(());
        };
        let folder = tempfile::tempdir().unwrap();
        let cache = ("COMPNODE_CACHE", folder.path().as_os_str());
        let run = || {
            run_in_child(&[("VK_ICD_FILENAMES", &*driver), ("VK_DRIVER_FILES", &*driver), cache])
        };
        run();
        let file =
            folder.path().read_dir().unwrap().next().expect("there is a file").unwrap().path();
        let mut damaged = std::fs::read(&file).unwrap();
        damaged[8..].reverse();
        std::fs::write(&file, &damaged).unwrap();
        run();
        assert!(std::fs::read(&file).unwrap() != damaged);
        run();
        Ok(())
    }
}
