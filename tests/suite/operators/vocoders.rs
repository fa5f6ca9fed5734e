//! Long 1-D convolutions with transposed ones between them, as speech models have.

use crate::harness::*;

tests!(threads_and_layouts_change_nothing);

/// Transposed convolutions whose results go on with the channels last, and some whose results do not.
fn network(x: &Var) -> Result<Vec<Var>> {
    let filters = |shape: [usize; 3]| x.graph().constant(random(&shape, shape[0] as u64));
    let dilated = Window::new().with_dilations([3]).with_padding(Padding::Explicit(vec![700, 5]));
    let upward = Window::new().with_strides([4]).with_padding(Padding::Explicit(vec![2, 2]));
    let stem = x.conv(&filters([20, 3, 3])?, None, &dilated, 1)?.relu()?;
    let bias = x.graph().constant(random(&[17], 1))?;
    let raised = stem.conv_transpose(&filters([20, 17, 8])?, Some(&bias), &upward, 1, [0])?;
    let block = raised.conv(&filters([18, 17, 5])?, None, &dilated, 1)?;
    let last = block.conv_transpose(&filters([18, 2, 8])?, None, &upward, 1, [1])?;
    let other = raised.conv(&filters([16, 17, 1])?, None, &Window::new(), 1)?;
    Ok(vec![last, other.conv_transpose(&filters([16, 3, 5])?, None, &upward, 2, [0])?])
}

async fn threads_and_layouts_change_nothing() -> Result<()> {
    let x = random(&[2, 3, 61], 1);
    let run = async |locator, level| {
        let graph = Graph::new(&CompNode::load(locator).await?);
        graph.set_option("graph_opt_level", level)?;
        let results = network(&graph.input("x", DType::F32, dims!["n", 3, "length"])?)?;
        graph.compile(["last", "grouped"].into_iter().zip(results))?.run([("x", &x)]).await
    };
    let (expected, actual) = (run("cpu0", 0).await?, run("multithread2", 2).await?);
    for (name, expected) in expected.iter() {
        assert_close(&actual[name], &floats(expected), 1e-5, name);
    }
    Ok(())
}
