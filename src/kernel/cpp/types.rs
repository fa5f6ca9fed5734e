//! Types, laid out as in WGSL, and their constant values.

use naga::CooperativeSize::Sixteen;
use naga::proc::{IndexableLength, Layouter};
use naga::{
    ArraySize, CooperativeRole, Expression, Handle, Literal, Scalar, StructMember, Type, TypeInner,
};

use super::names::is_predeclared;
use super::text::{Text, emit};
use super::{Writer, inexpressible};
use crate::base::error::{Result, invalid, listed};

/// A part of a C++ struct.
enum Field {
    Member(usize),
    Padding(u32),
}

impl Writer<'_> {
    pub(super) fn type_name(&self, ty: Handle<Type>) -> Result<String> {
        match self.names.structs.get(&ty) {
            Some(name) => Ok(name.clone()),
            None => self.structural_name(&self.ir.types[ty].inner),
        }
    }

    /// The name of any type but a struct.
    pub(super) fn structural_name(&self, ty: &TypeInner) -> Result<String> {
        Ok(match *ty {
            TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => scalar_name(scalar)?.into(),
            TypeInner::Vector { size, scalar } => {
                format!("vec{}<{}>", size as u8, scalar_name(scalar)?)
            }
            TypeInner::Matrix { columns, rows, scalar } => {
                format!("mat<{}, {}, {}>", scalar_name(scalar)?, columns as u8, rows as u8)
            }
            TypeInner::Array { base, size, .. } => match size.resolve(self.ir.to_ctx()) {
                Ok(IndexableLength::Known(len)) => {
                    format!("array<{}, {len}>", self.type_name(base)?)
                }
                _ => return Err(inexpressible(ty)),
            },
            TypeInner::CooperativeMatrix { columns: Sixteen, rows: Sixteen, scalar, role } => {
                match (role, scalar) {
                    (CooperativeRole::A, Scalar::F16) => "left_fragment".into(),
                    (CooperativeRole::B, Scalar::F16) => "right_fragment".into(),
                    (CooperativeRole::C, Scalar::F32) => "sum_fragment".into(),
                    _ => return Err(inexpressible(ty)),
                }
            }
            TypeInner::Pointer { base, .. } => format!("{}&", self.type_name(base)?),
            _ => return Err(inexpressible(ty)),
        })
    }

    /// Whether it is or ends with a run-time array. An array sized by an override is not one.
    pub(super) fn is_unsized(&self, ty: Handle<Type>) -> bool {
        match &self.ir.types[ty].inner {
            TypeInner::Array { size, .. } => *size == ArraySize::Dynamic,
            TypeInner::Struct { members, .. } => members.iter().any(|it| self.is_unsized(it.ty)),
            _ => false,
        }
    }

    pub(super) fn write_structs(&self, out: &mut Text) -> Result<()> {
        let mut layouts = Layouter::default();
        layouts.update(self.ir.to_ctx()).map_err(|error| invalid!("{error}"))?;
        for (handle, ty) in self.ir.types.iter() {
            let TypeInner::Struct { members, span } = &ty.inner else { continue };
            let (name, alignment) = (&self.names.structs[&handle], layouts[handle].alignment);
            // No buffer can hold a predeclared struct, and naga's layout of one is not WGSL's.
            let has_layout = !is_predeclared(ty);
            let alignas = if has_layout { format!("alignas({alignment}) ") } else { String::new() };
            out.open(format_args!("struct {alignas}{name}"));
            for (position, field) in self.fields(members, *span).into_iter().enumerate() {
                match field {
                    Field::Member(index) => {
                        let ty = self.type_name(members[index].ty)?;
                        emit!(out, "{ty} {};", self.names.members[&handle][index]);
                    }
                    Field::Padding(len) => emit!(out, "padding<{len}> gap{position};"),
                }
            }
            out.close(";");
            if has_layout && !self.is_unsized(handle) {
                emit!(out, "static_assert(sizeof({name}) == {span});");
            }
            out.gap();
        }
        Ok(())
    }

    /// All padding is spelled out. A final run-time array is left off, to become a `span`.
    fn fields(&self, members: &[StructMember], span: u32) -> Vec<Field> {
        let mut fields = Vec::new();
        for (index, member) in members.iter().enumerate() {
            if self.is_unsized(member.ty) {
                break;
            }
            fields.push(Field::Member(index));
            let end = member.offset + self.ir.types[member.ty].inner.size(self.ir.to_ctx());
            let next = members.get(index + 1).map_or(span, |next| next.offset);
            fields.extend((next > end).then(|| Field::Padding(next - end)));
        }
        fields
    }

    /// A value of a composite type, from its parts.
    pub(super) fn composed(&self, ty: Handle<Type>, parts: Vec<String>) -> Result<String> {
        let name = self.type_name(ty)?;
        Ok(match &self.ir.types[ty].inner {
            TypeInner::Vector { size, .. } if parts.len() == *size as usize => {
                format!("{name}{{{}}}", listed(parts))
            }
            TypeInner::Vector { .. } => format!("join<{name}>({})", listed(parts)),
            TypeInner::Struct { members, span } => {
                let fields = self.fields(members, *span).into_iter().map(|field| match field {
                    Field::Member(index) => parts[index].as_str(),
                    Field::Padding(_) => "{}",
                });
                format!("{name}{{{}}}", listed(fields))
            }
            _ => format!("{name}{{{{{}}}}}", listed(parts.iter().map(|it| format!("{{{it}}}")))),
        })
    }

    /// Declares scalars, for the reader, and arrays, so that an index need not copy them. Other
    /// constants are written where they are used.
    pub(super) fn write_constants(&self, out: &mut Text) -> Result<()> {
        for (handle, constant) in self.ir.constants.iter() {
            if let Some(qualifiers) = self.constant_qualifiers(constant.ty) {
                let (ty, name) = (self.type_name(constant.ty)?, &self.names.constants[&handle]);
                emit!(out, "{qualifiers} {ty} {name} = {};", self.constant(constant.init)?);
            }
        }
        out.gap();
        Ok(())
    }

    pub(super) fn constant_qualifiers(&self, ty: Handle<Type>) -> Option<&'static str> {
        match self.ir.types[ty].inner {
            TypeInner::Scalar(Scalar::F32 | Scalar::I32 | Scalar::U32 | Scalar::BOOL) => {
                Some("[[maybe_unused]] constexpr")
            }
            TypeInner::Array { .. } => Some("__device__ const"),
            _ => None,
        }
    }

    /// One of the module's global expressions, which are fully evaluated.
    pub(super) fn constant(&self, handle: Handle<Expression>) -> Result<String> {
        match &self.ir.global_expressions[handle] {
            Expression::Literal(value) => literal(*value),
            Expression::Constant(constant) => self.constant(self.ir.constants[*constant].init),
            Expression::ZeroValue(ty) => Ok(format!("{}{{}}", self.type_name(*ty)?)),
            Expression::Splat { size, value } => {
                Ok(format!("splat<{}>({})", *size as u8, self.constant(*value)?))
            }
            Expression::Compose { ty, components } => {
                let parts = components.iter().map(|&part| self.constant(part));
                self.composed(*ty, parts.collect::<Result<_>>()?)
            }
            other => Err(inexpressible(other)),
        }
    }
}

pub(super) fn scalar_name(scalar: Scalar) -> Result<&'static str> {
    Ok(match scalar {
        Scalar::F32 => "f32",
        Scalar::F16 => "f16",
        Scalar::I32 => "i32",
        Scalar::U32 => "u32",
        Scalar::BOOL => "bool",
        _ => return Err(inexpressible(scalar)),
    })
}

pub(super) fn literal(value: Literal) -> Result<String> {
    let text = match value {
        // `Debug` prints the shortest decimal that reads back exactly.
        Literal::F32(value) if value.is_finite() => format!("{value:?}f"),
        Literal::F16(value) => format!("f16{{{:#06x} /* {value} */}}", value.to_bits()),
        // C++ would negate 2147483648, a `long`.
        Literal::I32(i32::MIN) => "-2147483647 - 1".into(),
        Literal::I32(value) => value.to_string(),
        Literal::U32(value) => format!("{value}u"),
        Literal::Bool(value) => value.to_string(),
        _ => return Err(inexpressible(value)),
    };
    Ok(if text.starts_with('-') { format!("({text})") } else { text })
}
