//! The errors of naga's validator. They name expressions and types by their handles.

use naga::common::wgsl::TryToWgsl;
use naga::valid::{
    Disalignment, EntryPointError, FunctionError, GlobalVariableError, TypeError, TypeFlags,
    ValidationError, VaryingError, WidthError,
};
use naga::{
    AddressSpace, BuiltIn, Expression, Function, Handle, Span, Statement, TypeInner, WithSpan,
};

use super::{Mistake, bodies, innermost_span, root_cause};
use crate::kernel::visit::{find_statement, functions};

pub(super) fn describe(module: &naga::Module, error: &WithSpan<ValidationError>) -> Mistake {
    let (span, error) = (innermost_span(error), error.as_inner());
    let reworded = match function_error(module, error) {
        Some((function, error)) => bodies::describe(module, function, error, span),
        None => at_module_scope(module, error, span),
    };
    reworded.unwrap_or_else(|| (span, root_cause(error)))
}

/// The function that `error` is about, if it is about a function's body or signature.
pub(super) fn function_error<'a>(
    module: &'a naga::Module,
    error: &'a ValidationError,
) -> Option<(&'a Function, &'a FunctionError)> {
    match error {
        ValidationError::Function { handle, source, .. } => {
            Some((&module.functions[*handle], source))
        }
        ValidationError::EntryPoint { name, source: EntryPointError::Function(source), .. } => {
            Some((entry_function(module, name)?, source))
        }
        _ => None,
    }
}

fn entry_function<'a>(module: &'a naga::Module, name: &str) -> Option<&'a Function> {
    module.entry_points.iter().find(|it| it.name == name).map(|it| &it.function)
}

fn at_module_scope(module: &naga::Module, error: &ValidationError, span: Span) -> Option<Mistake> {
    match error {
        ValidationError::GlobalVariable { name, source, .. } => {
            Some((span, of_variable(name, source)?))
        }
        ValidationError::Override { name, .. } => {
            Some((span, format!("the override `{name}` is invalid: {}", root_cause(error))))
        }
        ValidationError::EntryPoint { name, source, .. } => of_entry(module, name, source, span),
        ValidationError::Type { source: TypeError::WidthError(WidthError::Abstract), .. } => {
            functions(module).find_map(|function| bodies::abstract_operand(module, function))
        }
        ValidationError::Type { handle, source, .. } => {
            let message = match source {
                TypeError::InvalidDynamicArray(member, _) => {
                    format!("`{member}` has no size, so it must be the last member")
                }
                TypeError::InvalidArrayBaseType(_) => "an array's elements must have a size".into(),
                _ => root_cause(error),
            };
            // Only a structure has a place of its own.
            Some((
                if span.is_defined() { span } else { first_variable_with(module, *handle) },
                message,
            ))
        }
        _ => None,
    }
}

/// The place of a variable whose type is `ty`, or an array of that.
fn first_variable_with(module: &naga::Module, ty: Handle<naga::Type>) -> Span {
    let has_it = |outer| {
        let element = |&it: &Handle<naga::Type>| match module.types[it].inner {
            TypeInner::Array { base, .. } => Some(base),
            _ => None,
        };
        std::iter::successors(Some(outer), element).any(|it| it == ty)
    };
    let globals = &module.global_variables;
    let global = globals.fetch_if(|it| has_it(it.ty)).map(|it| globals.get_span(it));
    let local = functions(module)
        .map(|it| &it.local_variables)
        .find_map(|locals| locals.fetch_if(|it| has_it(it.ty)).map(|it| locals.get_span(it)));
    global.or(local).unwrap_or_default()
}

fn of_variable(name: &str, error: &GlobalVariableError) -> Option<String> {
    use GlobalVariableError as G;
    Some(match error {
        G::MissingTypeFlags { required, seen }
            if required.difference(*seen).contains(TypeFlags::HOST_SHAREABLE) =>
        {
            format!("`{name}` is a buffer, so it can hold only numbers, and no `bool`")
        }
        G::MissingTypeFlags { .. } => format!(
            "`{name}` cannot have this type in its address space: an array without a size needs \
            `storage`, and an atomic `storage` or `workgroup`"
        ),
        G::InvalidType(AddressSpace::Handle) => {
            format!("`{name}` needs an address space, as in `var<storage>` or `var<private>`")
        }
        G::InvalidBinding => format!(
            "`{name}` must have a `@group` and a `@binding` if it is `storage` or `uniform`, and \
            otherwise neither"
        ),
        G::InitializerNotAllowed(_) => {
            format!("`{name}` cannot have an initializer, since it is not `private`")
        }
        G::StorageAddressSpaceWriteOnlyNotSupported => {
            format!("`{name}` must be `read` or `read_write`")
        }
        G::Alignment(AddressSpace::Uniform, _, Disalignment::ArrayStride { stride, alignment }) => {
            format!(
                "`{name}` is `uniform`, so an array's stride must be a multiple of {alignment} bytes, not \
            {stride}; use `vec4` elements, or `storage`"
            )
        }
        G::Alignment(
            AddressSpace::Uniform,
            _,
            Disalignment::MemberOffset { index, alignment, .. },
        ) => format!(
            "`{name}` is `uniform`, so member {} of its structure needs `@align({alignment})`",
            index + 1
        ),
        _ => return None,
    })
}

fn of_entry(
    module: &naga::Module,
    name: &str,
    error: &EntryPointError,
    span: Span,
) -> Option<Mistake> {
    let function = entry_function(module, name)?;
    let expressions = &function.expressions;
    let place_of = |is_wanted: &dyn Fn(&Expression) -> bool| {
        expressions.fetch_if(is_wanted).map(|it| expressions.get_span(it))
    };
    Some(match error {
        EntryPointError::Argument(index, error) => {
            let message = match error {
                VaryingError::InvalidBuiltInType(built_in, _) => {
                    let is_vector = matches!(
                        built_in,
                        BuiltIn::GlobalInvocationId
                            | BuiltIn::LocalInvocationId
                            | BuiltIn::WorkGroupId
                            | BuiltIn::NumWorkGroups
                    );
                    let ty = if is_vector { "vec3<u32>" } else { "u32" };
                    format!("`{}` must have the type `{ty}`", built_in.try_to_wgsl()?)
                }
                VaryingError::InvalidBuiltInStage(built_in) => {
                    format!("`{name}` cannot take `{}` in its stage", built_in.try_to_wgsl()?)
                }
                VaryingError::DuplicateBuiltIn(built_in) => {
                    format!("`{name}` takes `{}` twice", built_in.try_to_wgsl()?)
                }
                VaryingError::MissingBinding
                | VaryingError::MemberMissingBinding(_)
                | VaryingError::InvalidAttributeInStage(..) => {
                    "an entry point's parameter needs `@builtin`; pass data in a buffer".into()
                }
                other => root_cause(other),
            };
            (place_of(&|it| *it == Expression::FunctionArgument(*index))?, message)
        }
        EntryPointError::Result(_) | EntryPointError::UnexpectedComputeShaderEntryResult => {
            let exit = find_statement(&function.body, &|it| matches!(it, Statement::Return { .. }));
            (exit.unwrap_or(span), format!("the entry point `{name}` cannot return this"))
        }
        EntryPointError::OutOfRangeWorkgroupSize => {
            (span, format!("the `@workgroup_size` of `{name}` is zero or too large"))
        }
        EntryPointError::BindingCollision(variable) => {
            let name = module.global_variables[*variable].name.as_ref()?;
            (
                span,
                format!("the `@group` and `@binding` of `{name}` conflict with another buffer's"),
            )
        }
        EntryPointError::ForbiddenStageOperations => {
            let in_function = |it: &Function| {
                let derivative =
                    it.expressions.fetch_if(|it| matches!(it, Expression::Derivative { .. }));
                find_statement(&it.body, &|it| matches!(it, Statement::Kill))
                    .or(derivative.map(|handle| it.expressions.get_span(handle)))
            };
            let place = in_function(function).or_else(|| functions(module).find_map(in_function));
            (place?, "this is only for fragment shaders".into())
        }
        _ => return None,
    })
}
