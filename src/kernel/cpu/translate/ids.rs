//! How a dispatch is cut into strips, and so which invocation a lane is.

use naga::proc::any_statement;
use naga::{AddressSpace, Binding, BuiltIn, FunctionArgument, Statement, TypeInner};

use super::builder::Builder;
use crate::base::error::{Result, unsupported};
use crate::kernel::cpu::program::{Input, LANES, Leaf, Op, Program, Value};
use crate::kernel::visit::functions;
use crate::kernel::{Module, subgroups};

pub(super) fn choose_strips(module: &Module, program: &mut Program) {
    let size = module.entry().workgroup_size;
    program.workgroup_size = size;
    program.is_grouped = cooperates(module);
    // A strip that stays within a row of its workgroup has consecutive IDs, and so vector loads.
    let widths = [LANES as u32, 8, 4];
    let is_one_row = size[0] == program.invocations();
    let suits = |&width: &u32| {
        !program.is_grouped || size[0].is_multiple_of(width) || (is_one_row && size[0] > width / 2)
    };
    program.width = widths.into_iter().find(suits).unwrap_or(4);
}

fn cooperates(module: &Module) -> bool {
    let (ir, entry) = (&module.ir, &module.entry().function);
    let is_joint = |statement: &Statement| {
        matches!(statement, Statement::ControlBarrier(_)) || subgroups::is_operation(statement)
    };
    let is_of_subgroups = |binding| {
        use BuiltIn::{NumSubgroups, SubgroupId, SubgroupInvocationId};
        matches!(binding, Some(&Binding::BuiltIn(NumSubgroups | SubgroupId | SubgroupInvocationId)))
    };
    ir.global_variables.iter().any(|(_, it)| it.space == AddressSpace::WorkGroup)
        || functions(ir).any(|function| any_statement(&function.body, &mut |it| is_joint(it)))
        || entry.arguments.iter().flat_map(|it| bindings(ir, it)).any(is_of_subgroups)
}

/// What an entry point's argument stands for, or each of its members.
pub(super) fn bindings<'a>(
    ir: &'a naga::Module,
    argument: &'a FunctionArgument,
) -> Vec<Option<&'a Binding>> {
    match &ir.types[argument.ty].inner {
        TypeInner::Struct { members, .. } => members.iter().map(|it| it.binding.as_ref()).collect(),
        _ => vec![argument.binding.as_ref()],
    }
}

pub(super) fn built_in_value(code: &mut Builder, binding: Option<&Binding>) -> Result<Vec<Value>> {
    let Some(Binding::BuiltIn(built_in)) = binding else {
        return Err(unsupported!("an entry point's arguments must be built-in values"));
    };
    let Program { workgroup_size: size, width, is_grouped, .. } = code.program;
    let origin = [0, 1, 2].map(|axis| code.leaf(Leaf::Origin(axis)));
    let (start, lane) = (code.leaf(Leaf::Start), code.leaf(Leaf::Lane));
    let (group, local, global, index);
    if is_grouped {
        index = code.binary(Op::IAdd, start, lane);
        group = origin;
        local = if size[0] == code.program.invocations() {
            [index, code.word(0), code.word(0)]
        } else {
            let (row, x) = divide_lanes(code, start, size[0]);
            [x, code.with_word(Op::URem, row, size[1]), code.with_word(Op::UDiv, row, size[1])]
        };
        global = [0, 1, 2].map(|axis| code.scale_and_add(group[axis], size[axis], local[axis]));
    } else {
        let first = code.binary(Op::IAdd, origin[0], start);
        global = [code.binary(Op::IAdd, first, lane), origin[1], origin[2]];
        let along_x = divide_lanes(code, first, size[0]);
        let mut split = |op, x| {
            [x, code.with_word(op, origin[1], size[1]), code.with_word(op, origin[2], size[2])]
        };
        (group, local) = (split(Op::UDiv, along_x.0), split(Op::URem, along_x.1));
        let row = code.scale_and_add(local[2], size[1], local[1]);
        index = code.scale_and_add(row, size[0], local[0]);
    }
    Ok(match built_in {
        BuiltIn::LocalInvocationId => local.into(),
        BuiltIn::LocalInvocationIndex => vec![index],
        BuiltIn::GlobalInvocationId => global.into(),
        BuiltIn::WorkGroupId => group.into(),
        BuiltIn::NumWorkGroups => (0..3).map(|it| code.input(Input::GroupCount(it))).collect(),
        BuiltIn::SubgroupSize => vec![code.word(width)],
        BuiltIn::SubgroupInvocationId => vec![lane],
        BuiltIn::SubgroupId => vec![code.with_word(Op::UDiv, start, width)],
        BuiltIn::NumSubgroups => vec![code.word(code.program.invocations().div_ceil(width))],
        _ => return Err(unsupported!("the CPU lacks one of the built-in values")),
    })
}

/// The quotient and remainder of `first + lane`, where `first` is a multiple of the strip's width.
fn divide_lanes(code: &mut Builder, first: Value, divisor: u32) -> (Value, Value) {
    let lane = code.leaf(Leaf::Lane);
    if divisor.is_multiple_of(code.program.width) {
        let remainder = match divisor == code.program.width {
            true => code.word(0),
            false => code.with_word(Op::URem, first, divisor),
        };
        return (code.with_word(Op::UDiv, first, divisor), code.binary(Op::IAdd, remainder, lane));
    }
    let each = code.binary(Op::IAdd, first, lane);
    (code.with_word(Op::UDiv, each, divisor), code.with_word(Op::URem, each, divisor))
}
