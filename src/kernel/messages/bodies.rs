//! The validator's errors within a function, which are told with the types of its expressions.

use naga::back::binary_operation_str;
use naga::common::wgsl::TypeContext;
use naga::valid::{
    CallError, ComposeError, ExpressionError, FunctionError, LocalVariableError, SubgroupError,
};
use naga::{
    BinaryOperator, Expression, Function, Handle, Literal, Span, Statement, SwitchValue, TypeInner,
};

use super::{Mistake, root_cause};
use crate::kernel::subgroups::id_of;
use crate::kernel::visit::{Types, find_statement};

/// `span` is the place that naga gives. For a statement's error that is often where an operand was
/// declared, or nowhere.
pub(super) fn describe(
    module: &naga::Module,
    function: &Function,
    error: &FunctionError,
    span: Span,
) -> Option<Mistake> {
    Context { module, function, types: Types::of(module, function) }.describe(error, span)
}

/// An operator whose operand has kept an abstract type, since no type suits both.
pub(super) fn abstract_operand(module: &naga::Module, function: &Function) -> Option<Mistake> {
    let context = Context { module, function, types: Types::of(module, function) };
    let is_abstract =
        |it| context.inner(it).and_then(TypeInner::scalar).is_some_and(|it| it.is_abstract());
    let operator = function.expressions.fetch_if(|it| match *it {
        Expression::Binary { left, right, .. } => is_abstract(left) || is_abstract(right),
        _ => false,
    })?;
    Some((context.place(operator), context.of_operator(&function.expressions[operator])?))
}

/// A function with an error.
struct Context<'a> {
    module: &'a naga::Module,
    function: &'a Function,
    types: Types,
}

impl Context<'_> {
    fn describe(&self, error: &FunctionError, span: Span) -> Option<Mistake> {
        use {FunctionError as F, Statement as S};
        let at = |is_wanted: &dyn Fn(&Statement) -> bool| {
            find_statement(&self.function.body, is_wanted).unwrap_or(span)
        };
        Some(match *error {
            F::Expression { handle, ref source } => {
                (self.place(handle), self.of_expression(handle, source)?)
            }
            F::InvalidReturnType { expression, expected_ty } => {
                let name = self.function.name.as_ref()?;
                let message = match expected_ty {
                    Some(ty) => format!("`{name}` must return `{}`", self.name_of(ty)),
                    None => format!("`{name}` has no return type"),
                };
                (at(&|it| matches!(*it, S::Return { value } if value == expression)), message)
            }
            F::InvalidIfType(test) => {
                let is_break =
                    |it: &S| matches!(*it, S::Loop { break_if, .. } if break_if == Some(test));
                // `break if` is not a statement, so its condition's place is better, if that is in the loop.
                let place = match find_statement(&self.function.body, &is_break) {
                    Some(whole)
                        if span.is_defined()
                            && Span::total_span([whole, span].into_iter()) == whole =>
                    {
                        span
                    }
                    Some(whole) => whole,
                    None => at(&|it| matches!(*it, S::If { condition, .. } if condition == test)),
                };
                let is_vector = matches!(self.inner(test)?, TypeInner::Vector { .. });
                let hint = if is_vector { "; use `all` or `any`" } else { "" };
                (place, format!("a condition must be `bool`, not `{}`{hint}", self.type_of(test)?))
            }
            F::InvalidStoreTypes { pointer, value } => {
                let place = at(&|it| stored(it) == Some((pointer, value)));
                (place, self.of_store(pointer, value)?)
            }
            F::InvalidStorePointer(pointer) => {
                let message = "this is read-only; a buffer must be `var<storage, read_write>`";
                (at(&|it| stored(it).is_some_and(|it| it.0 == pointer)), message.into())
            }
            F::ConflictingSwitchCase(value) => {
                let is_repeated = |cases: &[naga::SwitchCase]| {
                    cases.iter().filter(|it| it.value == value).count() > 1
                };
                let place = at(&|it| matches!(it, S::Switch { cases, .. } if is_repeated(cases)));
                let value = match value {
                    SwitchValue::I32(it) => i64::from(it),
                    SwitchValue::U32(it) => i64::from(it),
                    SwitchValue::Default => return None,
                };
                (place, format!("two `switch` cases have the value {value}"))
            }
            F::InvalidCall { function, ref error } => (span, self.of_call(function, error)?),
            F::LocalVariable { ref name, source: LocalVariableError::InvalidType(ty), .. } => {
                let ty = self.name_of(ty);
                (span, format!("`{name}` is in a function, where a variable cannot be `{ty}`"))
            }
            F::InvalidArgumentType { index, ref name } => {
                let ty = self.name_of(self.function.arguments[index].ty);
                (span, format!("the parameter `{name}` cannot be `{ty}`; pass a pointer"))
            }
            F::PipelineInputRegularFunction { ref name } => (
                span,
                format!("`{name}` has an attribute that is only for an entry point's parameters"),
            ),
            F::InvalidSubgroup(ref error) => self.of_subgroup_operation(error)?,
            _ => return None,
        })
    }

    fn of_call(&self, callee: Handle<Function>, error: &CallError) -> Option<String> {
        let name = self.module.functions[callee].name.as_ref()?;
        Some(match *error {
            CallError::ArgumentCount { required, seen } => {
                format!("wrong number of arguments: `{name}` takes {required}, not {seen}")
            }
            CallError::ArgumentType { index, required, seen_expression } => {
                let (required, given) = (self.name_of(required), self.type_of(seen_expression)?);
                format!("argument {} of `{name}` must be `{required}`, not `{given}`", index + 1)
            }
            _ => return None,
        })
    }

    fn of_operator(&self, expression: &Expression) -> Option<String> {
        use BinaryOperator::{And, ExclusiveOr, InclusiveOr};
        let Expression::Binary { op, left, right } = *expression else { return None };
        let (left, right) = (self.type_of(left)?, self.type_of(right)?);
        let is_loose = matches!(op, And | InclusiveOr | ExclusiveOr) && right == "bool";
        let hint = if is_loose { "; this binds less tightly than a comparison" } else { "" };
        Some(format!("there is no `{}` for `{left}` and `{right}`{hint}", binary_operation_str(op)))
    }

    fn of_store(&self, pointer: Handle<Expression>, value: Handle<Expression>) -> Option<String> {
        let given = self.type_of(value)?;
        // naga keeps the result of `&&` and `||` in a variable without a name.
        if let Expression::LocalVariable(it) = self.function.expressions[pointer]
            && self.function.local_variables[it].name.is_none()
        {
            return Some(format!("`&&` and `||` need `bool`, not `{given}`"));
        }
        let target = self.inner(pointer)?.pointer_base_type()?;
        let target = self.module.types.type_resolution_to_string(&target);
        Some(format!("`{given}` cannot be assigned to `{target}`"))
    }

    fn of_expression(&self, handle: Handle<Expression>, error: &ExpressionError) -> Option<String> {
        use ExpressionError as E;
        Some(match (error, &self.function.expressions[handle]) {
            (E::InvalidBinaryOperandTypes { .. } | E::Type(_), it @ Expression::Binary { .. }) => {
                self.of_operator(it)?
            }
            (E::InvalidUnaryOperandType(_, operand), _) => {
                format!("this operator cannot take `{}`", self.type_of(*operand)?)
            }
            (E::SelectValuesTypeMismatch { .. }, &Expression::Select { accept, reject, .. }) => {
                let (first, second) = (self.type_of(reject)?, self.type_of(accept)?);
                format!("`select` cannot choose between `{first}` and `{second}`")
            }
            (E::SelectConditionNotABool { .. }, &Expression::Select { condition, accept, .. }) => {
                let (given, values) = (self.type_of(condition)?, self.type_of(accept)?);
                format!(
                    "`select` of `{values}` cannot have `{given}` as its condition, which comes last"
                )
            }
            (E::IndexOutOfBounds(_, index), _) => format!("the index {index} is out of bounds"),
            (E::NegativeIndex(_), _) => "an index cannot be negative".into(),
            (E::InvalidIndexType(index), _) => {
                format!("an index must be `i32` or `u32`, not `{}`", self.type_of(*index)?)
            }
            (E::InvalidBooleanVector(argument), _) => {
                format!(
                    "`all` and `any` need a vector of `bool`, not `{}`",
                    self.type_of(*argument)?
                )
            }
            (E::InvalidArrayType(_), _) => {
                "`arrayLength` needs a pointer to an array without a size, as in `arrayLength(&x)`"
                    .into()
            }
            (E::InvalidPointerType(_), _) => {
                "an array without a size, or an `atomic`, cannot be copied; take a pointer with `&`"
                    .into()
            }
            (E::Compose(error), &Expression::Compose { ty, .. }) => {
                let ty = self.name_of(ty);
                match error {
                    ComposeError::ComponentCount { given, expected } => {
                        format!("`{ty}` is made of {expected} values, not {given}")
                    }
                    ComposeError::ComponentType { index } => {
                        format!("argument {} has the wrong type for `{ty}`", index + 1)
                    }
                    ComposeError::Type(_) => return None,
                }
            }
            (E::ShiftAmountTooLarge { .. }, _) => {
                "a shift must be by less than the bit width".into()
            }
            // The parser has found no type for the number to take.
            (
                E::Literal(_),
                Expression::Literal(Literal::AbstractInt(_) | Literal::AbstractFloat(_)),
            ) => self.of_stray_number(handle)?,
            _ => root_cause(error),
        })
    }

    fn of_stray_number(&self, number: Handle<Expression>) -> Option<String> {
        let Function { name, body, expressions, .. } = self.function;
        let is_returned =
            |it: &Statement| matches!(*it, Statement::Return { value } if value == Some(number));
        let is_atomic =
            |it| self.inner(it).is_some_and(|it| it.is_atomic_pointer(&self.module.types));
        let is_stored =
            |it: &Statement| stored(it).is_some_and(|it| it.1 == number && is_atomic(it.0));
        let is_operand = |it: &Expression| match *it {
            Expression::Binary { left, right, .. } => left == number || right == number,
            _ => false,
        };
        Some(if find_statement(body, &is_returned).is_some() {
            format!("`{}` has no return type", name.as_ref()?)
        } else if find_statement(body, &is_stored).is_some() {
            "an `atomic` is written only by `atomicStore(&x, value)` and the like".into()
        } else if let Some(operator) = expressions.fetch_if(is_operand) {
            self.of_operator(&expressions[operator])?
        } else {
            "a number cannot be used here".into()
        })
    }

    fn of_subgroup_operation(&self, error: &SubgroupError) -> Option<Mistake> {
        let (SubgroupError::InvalidOperand(operand)
        | SubgroupError::InvalidInvocationIdExprType(operand)) = *error
        else {
            return None;
        };
        let id = |mut mode| id_of(&mut mode).copied();
        let wrong_id = std::cell::Cell::new(None);
        let place = find_statement(&self.function.body, &|it| match *it {
            Statement::SubgroupBallot { predicate, .. } => predicate == Some(operand),
            Statement::SubgroupCollectiveOperation { argument, .. } => argument == operand,
            Statement::SubgroupGather { mode, argument, .. } => {
                // naga names the first argument for a mistake in either.
                let is_unsigned =
                    |&it: &_| self.inner(it) == Some(&TypeInner::Scalar(naga::Scalar::U32));
                wrong_id.set(id(mode).filter(|it| argument == operand && !is_unsigned(it)));
                argument == operand || id(mode) == Some(operand)
            }
            _ => false,
        })?;
        Some((
            place,
            match (error, wrong_id.get()) {
                (SubgroupError::InvalidInvocationIdExprType(_), _) => {
                    "a broadcast needs a constant id; `subgroupShuffle` takes any".into()
                }
                (_, Some(id)) => {
                    format!("the second argument must be `u32`, not `{}`", self.type_of(id)?)
                }
                (_, None) => {
                    format!("this subgroup function cannot take `{}`", self.type_of(operand)?)
                }
            },
        ))
    }

    /// The load of a variable has no place, so it takes that of the next expression that has one.
    fn place(&self, expression: Handle<Expression>) -> Span {
        let expressions = &self.function.expressions;
        let mut spans =
            expressions.iter().skip(expression.index()).map(|it| expressions.get_span(it.0));
        spans.find(Span::is_defined).unwrap_or_default()
    }

    fn name_of(&self, ty: Handle<naga::Type>) -> String {
        self.module.types.type_to_string(ty)
    }

    fn inner(&self, expression: Handle<Expression>) -> Option<&TypeInner> {
        Some(self.types.get(expression)?.inner_with(&self.module.types))
    }

    fn type_of(&self, expression: Handle<Expression>) -> Option<String> {
        let ty = self.types.get(expression)?;
        Some(self.module.types.type_resolution_to_string(ty).replace(['{', '}'], ""))
    }
}

/// The pointer and the value, if `statement` is an assignment.
fn stored(statement: &Statement) -> Option<(Handle<Expression>, Handle<Expression>)> {
    let Statement::Store { pointer, value } = *statement else { return None };
    Some((pointer, value))
}
