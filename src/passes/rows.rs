//! Computing only the rows that a Slice keeps, such as the logits of a prompt's last token.

use crate::base::error::Result;
use crate::ir::{Node, Program, ValueId};
use crate::ops::{MatMul, Slice};

/// Moves each Slice of the second last axis ahead of the operators that work row by row.
pub(super) fn run(program: &mut Program) -> Result<()> {
    if !program.nodes.iter().any(|it| slices_rows(program, it)) {
        return Ok(());
    }
    let (producers, uses) = (program.producers(), program.use_counts());
    for index in (0..program.nodes.len()).rev() {
        let slice = &program.nodes[index];
        if slices_rows(program, slice)
            && let whole = slice.inputs[0]
            && uses[whole] == 1
            && let Some(earlier) = producers[whole]
            && let source = &program.nodes[earlier]
            && source.runs_with(slice)
            && let Some(input) = input_with_rows(program, source)
        {
            program.options.log(2, format_args!("{} moves ahead of {}", slice.label, source.label));
            let (mut slice, mut source) = (slice.clone(), source.clone());
            let rows = program.add_value(program.values[source.inputs[input]].dtype, None);
            slice.inputs[0] = std::mem::replace(&mut source.inputs[input], rows);
            source.outputs = std::mem::replace(&mut slice.outputs, vec![rows]);
            (program.nodes[earlier], program.nodes[index]) = (slice, source);
        }
    }
    Ok(())
}

fn slices_rows(program: &Program, node: &Node) -> bool {
    node.operator.downcast() == Some(&Slice { has_axes: true })
        && node.inputs[1..].iter().all(|&id| program.constant(id).is_some())
        && program.constant(node.inputs[3]).is_some_and(|it| matches!(it.as_slice(), Ok([-2i64])))
}

/// The one input from which an operator's result has its rows. An operator on integers could fail in
/// a row that is left out, so only those on floats count.
fn input_with_rows(program: &Program, node: &Node) -> Option<usize> {
    let rank = |id: ValueId| program.values[id].known.as_ref().map(|it| it.ty.rank());
    if let Some(MatMul::Stacked | MatMul::Coarse) = node.operator.downcast() {
        return (rank(node.inputs[1]) == Some(2)).then_some(0);
    }
    let is_float = node.inputs.iter().all(|&id| program.values[id].dtype.is_float());
    let mut others =
        (0..node.inputs.len()).filter(|&it| rank(node.inputs[it]).is_none_or(|rank| rank > 1));
    others.next().filter(|_| is_float && node.operator.is_elementwise() && others.next().is_none())
}
