//! Expressions. Each is written so that it can be an operand as it stands.

use std::fmt::{self, Display};

use naga::back::binary_operation_str;
use naga::common::wgsl::TryToWgsl;
use naga::{
    AddressSpace, BinaryOperator, CooperativeData, Expression, Handle, MathFunction,
    RelationalFunction, Scalar, ScalarKind, TypeInner, UnaryOperator,
};

use super::function::Body;
use super::inexpressible;
use super::types::{literal, scalar_name};
use crate::base::error::{Result, invalid, listed};

/// What a pointer points to.
pub(super) struct Place {
    lvalue: String,
    /// The test that it exists, if it is in a run-time array.
    guard: Option<String>,
}

impl Place {
    /// A statement that is skipped if the place does not exist.
    pub fn only_within(&self, statement: &str) -> String {
        match &self.guard {
            Some(guard) => format!("if ({guard}) {statement}"),
            None => statement.into(),
        }
    }

    /// A value that is zero if the place does not exist.
    pub fn or_zero(&self, value: &str, ty: &str) -> String {
        match &self.guard {
            Some(guard) => format!("({guard} ? {value} : {ty}{{}})"),
            None => value.into(),
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lvalue)
    }
}

/// An expression without its outer parentheses.
pub(super) fn bare(value: &str) -> &str {
    let Some(inside) = value.strip_prefix('(').and_then(|it| it.strip_suffix(')')) else {
        return value;
    };
    // Not so `(a + b)[(i + j)]`, where the first parenthesis closes early.
    let depth = |depth: usize, c| match c {
        '(' => Some(depth + 1),
        ')' => depth.checked_sub(1),
        _ => Some(depth),
    };
    if inside.chars().try_fold(0, depth).is_some() { inside } else { value }
}

impl<'a> Body<'a> {
    pub(super) fn inner(&self, handle: Handle<Expression>) -> &'a TypeInner {
        self.info[handle].ty.inner_with(&self.writer.ir.types)
    }

    pub(super) fn type_of(&self, handle: Handle<Expression>) -> Result<String> {
        match self.info[handle].ty.handle() {
            Some(ty) => self.writer.type_name(ty),
            None => self.writer.structural_name(self.inner(handle)),
        }
    }

    pub(super) fn is_atomic(&self, pointer: Handle<Expression>) -> bool {
        self.inner(pointer).is_atomic_pointer(&self.writer.ir.types)
    }

    /// Whether it points to a run-time array.
    pub(super) fn is_span(&self, pointer: Handle<Expression>) -> bool {
        matches!(*self.inner(pointer), TypeInner::Pointer { base, .. }
            if self.writer.is_unsized(base) && !self.writer.names.structs.contains_key(&base))
    }

    /// A value that is not an operand, and needs no parentheses.
    pub(super) fn whole(&mut self, handle: Handle<Expression>) -> Result<String> {
        Ok(bare(&self.value(handle)?).into())
    }

    pub(super) fn wholes(&mut self, handles: &[Handle<Expression>]) -> Result<Vec<String>> {
        handles.iter().map(|&handle| self.whole(handle)).collect()
    }

    pub(super) fn place(&mut self, pointer: Handle<Expression>) -> Result<Place> {
        let named = |name: &String| Ok(Place { lvalue: name.clone(), guard: None });
        if self.is_span(pointer) {
            let variable = self.function.originating_global(pointer);
            return named(&self.writer.span_name(variable.ok_or_else(|| inexpressible(pointer))?));
        }
        let (base, index) = match self.function.expressions[pointer] {
            Expression::GlobalVariable(it) => return named(&self.writer.names.globals[&it]),
            Expression::LocalVariable(it) => return named(&self.locals[&it]),
            Expression::FunctionArgument(index) => return named(&self.arguments[index as usize]),
            Expression::Access { base, index } => (base, self.whole(index)?),
            Expression::AccessIndex { base, index } => match self.member(base, index) {
                Some(member) => {
                    let base = self.place(base)?;
                    return Ok(Place { lvalue: format!("{base}.{member}"), ..base });
                }
                None => (base, index.to_string()),
            },
            ref other => return Err(inexpressible(other)),
        };
        let array = self.place(base)?;
        let lvalue = format!("{array}[{index}]");
        let guard = self.is_span(base).then(|| format!("{array}.has({index})"));
        Ok(Place { lvalue, guard: guard.or(array.guard) })
    }

    /// The name of a member, if `base` is a struct or points to one.
    fn member(&self, base: Handle<Expression>, index: u32) -> Option<&'a str> {
        let ty = match *self.inner(base) {
            TypeInner::Pointer { base, .. } => base,
            _ => self.info[base].ty.handle()?,
        };
        Some(&self.writer.names.members.get(&ty)?[index as usize])
    }

    pub(super) fn value(&mut self, handle: Handle<Expression>) -> Result<String> {
        if let Some(name) = self.held.get(&handle) {
            return Ok(name.clone());
        }
        // Pointers are passed as references, and never point into a buffer.
        if self.inner(handle).pointer_space().is_some() {
            return Ok(self.place(handle)?.lvalue);
        }
        let Self { writer, function, .. } = *self;
        Ok(match function.expressions[handle] {
            Expression::Literal(value) => literal(value)?,
            Expression::Constant(handle) => {
                let constant = &writer.ir.constants[handle];
                match writer.constant_qualifiers(constant.ty) {
                    Some(_) => writer.names.constants[&handle].clone(),
                    None => writer.constant(constant.init)?,
                }
            }
            Expression::ZeroValue(ty) => format!("{}{{}}", writer.type_name(ty)?),
            Expression::FunctionArgument(index) => self.arguments[index as usize].clone(),
            Expression::Compose { ty, ref components } => {
                writer.composed(ty, self.wholes(components)?)?
            }
            Expression::Splat { size, value } => {
                format!("splat<{}>({})", size as u8, self.whole(value)?)
            }
            Expression::Swizzle { size, vector, pattern } => {
                let lanes = listed(pattern[..size as usize].iter().map(|lane| lane.index()));
                format!("swizzle<{lanes}>({})", self.whole(vector)?)
            }
            Expression::Access { base, index } => {
                format!("{}[{}]", self.value(base)?, self.whole(index)?)
            }
            Expression::AccessIndex { base, index } => match self.member(base, index) {
                Some(member) => format!("{}.{member}", self.value(base)?),
                None => format!("{}[{index}]", self.value(base)?),
            },
            Expression::Load { pointer } => {
                self.due.retain(|&load| load != handle);
                let place = self.place(pointer)?;
                let atomic = self.is_atomic(pointer).then(|| format!("atomicLoad({place})"));
                place.or_zero(atomic.as_ref().unwrap_or(&place.lvalue), &self.type_of(handle)?)
            }
            Expression::ArrayLength(pointer) => format!("{}.length", self.place(pointer)?),
            Expression::Select { condition, accept, reject } => {
                format!("select({})", listed(self.wholes(&[reject, accept, condition])?))
            }
            Expression::Relational { fun: RelationalFunction::All, argument } => {
                format!("all({})", self.whole(argument)?)
            }
            Expression::Relational { fun: RelationalFunction::Any, argument } => {
                format!("any({})", self.whole(argument)?)
            }
            Expression::As { expr, target } => {
                format!("to_{}({})", scalar_name(target)?, self.whole(expr)?)
            }
            Expression::Bitcast { expr, ty } => {
                format!("bitcast<{}>({})", writer.type_name(ty)?, self.whole(expr)?)
            }
            Expression::Unary { op, expr } => {
                let value = self.unary(op, expr)?;
                self.narrowed(handle, value)
            }
            Expression::Binary { op, left, right } => {
                let value = self.binary(op, left, right)?;
                self.narrowed(handle, value)
            }
            Expression::Math { fun, arg, arg1, arg2, arg3 } => {
                let value = self.math(handle, fun, [Some(arg), arg1, arg2, arg3])?;
                self.narrowed(handle, value)
            }
            Expression::CooperativeLoad { data, .. } => {
                format!("{}::load({})", self.type_of(handle)?, self.matrix_in_memory(data)?)
            }
            Expression::CooperativeMultiplyAdd { a, b, c } => {
                format!("coopMultiplyAdd({})", listed(self.wholes(&[a, b, c])?))
            }
            // naga lets this through, though WGSL does not.
            Expression::CallResult(_)
            | Expression::AtomicResult { .. }
            | Expression::SubgroupBallotResult
            | Expression::SubgroupOperationResult { .. }
            | Expression::WorkGroupUniformLoadResult { .. } => {
                return Err(invalid!("a `continue` skips a value that `continuing` uses"));
            }
            ref other => return Err(inexpressible(other)),
        })
    }

    /// The address and the stride of a cooperative matrix, which must be row-major and in a workgroup.
    pub(super) fn matrix_in_memory(&mut self, data: CooperativeData) -> Result<String> {
        let space = self.inner(data.pointer).pointer_space();
        if !data.row_major || space != Some(AddressSpace::WorkGroup) {
            return Err(inexpressible(data));
        }
        Ok(format!("&{}, {}", self.place(data.pointer)?, self.whole(data.stride)?))
    }

    /// An operand of arithmetic. `f16` is computed in `f32`, which has enough bits for the basic
    /// operations to round as they would in `f16`.
    pub(super) fn widened(&mut self, handle: Handle<Expression>) -> Result<String> {
        let value = self.value(handle)?;
        Ok(if self.is_f16(handle) { format!("to_f32({})", bare(&value)) } else { value })
    }

    pub(super) fn narrowed(&self, handle: Handle<Expression>, value: String) -> String {
        if self.is_f16(handle) { format!("to_f16({})", bare(&value)) } else { value }
    }

    fn is_f16(&self, handle: Handle<Expression>) -> bool {
        self.inner(handle).scalar() == Some(Scalar::F16)
    }

    fn unary(&mut self, op: UnaryOperator, operand: Handle<Expression>) -> Result<String> {
        let value = self.widened(operand)?;
        Ok(match op {
            UnaryOperator::Negate if *self.inner(operand) == TypeInner::Scalar(Scalar::I32) => {
                format!("neg({})", bare(&value))
            }
            UnaryOperator::Negate => format!("(-{value})"),
            UnaryOperator::LogicalNot => format!("(!{value})"),
            UnaryOperator::BitwiseNot => format!("(~{value})"),
        })
    }

    fn binary(
        &mut self,
        op: BinaryOperator,
        left: Handle<Expression>,
        right: Handle<Expression>,
    ) -> Result<String> {
        use BinaryOperator::*;
        use ScalarKind::{Bool, Sint, Uint};

        let (x, y) = (self.widened(left)?, self.widened(right)?);
        let infix = |op| format!("({x} {} {y})", binary_operation_str(op));
        let call = |name| format!("{name}({}, {})", bare(&x), bare(&y));
        // The prelude overloads the operators of vectors and matrices, but cannot those of scalars.
        let (TypeInner::Scalar(scalar), TypeInner::Scalar(_)) =
            (self.inner(left), self.inner(right))
        else {
            return Ok(infix(op));
        };
        Ok(match (op, scalar.kind) {
            (Add, Sint) => call("add"),
            (Subtract, Sint) => call("sub"),
            (Multiply, Sint) => call("mul"),
            (Divide, Sint | Uint) => call("div"),
            (Modulo, _) => call("rem"),
            (ShiftLeft, _) => call("shl"),
            (ShiftRight, _) => call("shr"),
            // C++ would make these an `int`.
            (And, Bool) => infix(LogicalAnd),
            (InclusiveOr, Bool) => infix(LogicalOr),
            _ => infix(op),
        })
    }

    /// The prelude has each built-in function under its WGSL name.
    fn math(
        &mut self,
        result: Handle<Expression>,
        function: MathFunction,
        arguments: [Option<Handle<Expression>>; 4],
    ) -> Result<String> {
        let name = function.try_to_wgsl().ok_or_else(|| inexpressible(function))?;
        let arguments = arguments.into_iter().flatten().map(|it| self.widened(it));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let arguments = listed(arguments.iter().map(|it| bare(it)));
        Ok(match function {
            MathFunction::Modf | MathFunction::Frexp => {
                format!("{name}<{}>({arguments})", self.type_of(result)?)
            }
            _ => format!("{name}({arguments})"),
        })
    }
}
