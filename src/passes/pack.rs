//! Storing weights as the code that reads them wants them: in its layout, and no wider than the
//! file has them.

use std::collections::HashMap;
use std::sync::Arc;

use super::weights::{Weights, untransposed};
use crate::base::error::Result;
use crate::base::fingerprint::Fingerprint;
use crate::ir::{Format, Node, Operand, Packed, Program, ValueId};
use crate::lower::Packing;
use crate::ops::{Gather, Weight};

/// An input of a node that is to be replaced.
struct Reader {
    node: usize,
    input: usize,
    format: Option<Format>,
}

/// Every reader is taken off the originals before any is packed. Each original is then freed as
/// soon as it has been packed, or is packed in place.
pub(super) fn run(program: &mut Program) -> Result<()> {
    let mut jobs = Vec::new();
    for (packing, readers) in choose(program) {
        let label = program.nodes[readers[0].node].label.clone();
        let redirect = |Reader { node, input, format }| {
            let original = &program.values[program.nodes[node].inputs[input]];
            let ty = original.known.as_ref().expect("a weight has a fixed type").ty.clone();
            let id = program.add_value(ty.dtype(), None);
            program.nodes[node].inputs[input] = id;
            (id, ty, format)
        };
        jobs.push((packing, label, Vec::from_iter(readers.into_iter().map(redirect))));
    }
    program.prune();

    for (packing, label, values) in jobs {
        let memory = packing.apply().map_err(|error| error.within(&label))?;
        for (id, ty, format) in values {
            let packed = Some(Arc::new(Packed { memory: memory.clone(), format }));
            program.values[id].known = Some(Operand { packed, ..Operand::unknown(ty) });
        }
    }
    Ok(())
}

/// The packed forms that the program needs, each with its readers.
fn choose(program: &Program) -> Vec<(Packing, Vec<Reader>)> {
    let (producers, decides_shapes) = (program.producers(), program.read_by_host());
    // Seeing through operators is a kind of constant folding.
    let producers = if program.options.rewrites() >= 2 { &producers[..] } else { &[] };
    let weights = Weights::new(program, producers);
    // The host computes shapes, and cannot read what is packed for a device.
    let weight = |id: ValueId| weights.find(id).filter(|_| !decides_shapes[id]);

    let mut jobs = Vec::<(Packing, Vec<Reader>)>::new();
    let (mut by_fingerprint, mut by_elements) = (HashMap::new(), HashMap::new());
    // Gathers come last, since one can read the table of a matmul that it is tied to.
    let nodes = || program.nodes.iter().enumerate();
    let is_gather = |(_, node): &(usize, &Node)| node.operator.is::<Gather>();
    for (index, node) in nodes().filter(|it| !is_gather(it)).chain(nodes().filter(is_gather)) {
        let (operator, executes) = (&*node.operator, program.sites[node.site].executes());
        let Some(input) = Packing::input_of(operator) else { continue };
        let Some(mut weight) = weight(node.inputs[input]) else { continue };
        let source =
            |weight: &Weight| Fingerprint::of(&(weight.elements.memory().fingerprint(), node.site));
        let reader = |format| Reader { node: index, input, format };

        if operator.is::<Gather>() {
            let Some(in_order) = untransposed(weight) else { continue };
            weight = in_order;
            if let Some((tied, readers)) =
                by_elements.get(&source(&weight)).map(|&it: &usize| &mut jobs[it])
                && let Some(format) = tied.format_for_gather(&weight)
            {
                readers.push(reader(Some(format)));
                continue;
            }
        }
        let (source, value) = (source(&weight), &program.values[node.inputs[input]]);
        let Some(packing) = Packing::new(operator, executes, weight, value) else { continue };
        let format = packing.format();
        let job = *by_fingerprint.entry(packing.fingerprint()).or_insert_with(|| {
            jobs.push((packing, Vec::new()));
            jobs.len() - 1
        });
        by_elements.insert(source, job);
        jobs[job].1.push(reader(format));
    }
    jobs
}
