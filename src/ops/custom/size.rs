//! Sizes that follow the shapes of an operator's inputs.

use std::str::FromStr;

use crate::base::error::{Error, Result, ensure, invalid, listed};
use crate::ir::{Assumptions, Expr, TensorInfo};
use crate::ops::axis;

/// A launch size or an output dimension, worked out from the shapes of a kernel's inputs.
///
/// Sizes combine with `+`, `-`, `*` and `/`, which rounds down. They also parse from text:
///
/// ```
/// use compnode::Size;
///
/// let size = (Size::dim(0, -1) - 2).div_ceil(16) * Size::elements(1);
/// assert_eq!(size, "div_ceil(dim(0, -1) - 2, 16) * elements(1)".parse()?);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Size(Vec<Term>);

/// In postfix order, so that nothing but the parser recurses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Term {
    Number(usize),
    Dim { input: usize, axis: i64 },
    Elements { input: usize },
    Add,
    Sub,
    Mul,
    Div,
    DivCeil,
}

impl Size {
    /// The size of an input along `axis`, which may count from the end.
    pub fn dim(input: usize, axis: i64) -> Self {
        Self(vec![Term::Dim { input, axis }])
    }

    /// The number of elements in an input.
    pub fn elements(input: usize) -> Self {
        Self(vec![Term::Elements { input }])
    }

    /// The quotient, rounded up: the workgroups of `divisor` that cover this many items.
    #[must_use]
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        self.combine(Term::DivCeil, divisor.into())
    }

    fn combine(mut self, operation: Term, right: Self) -> Self {
        self.0.extend(right.0.into_iter().chain([operation]));
        self
    }

    pub(crate) fn evaluate(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Expr> {
        let input = |index: usize| {
            inputs.get(index).ok_or_else(|| invalid!("a size refers to the absent input {index}"))
        };
        let mut stack = Vec::new();
        for &term in &self.0 {
            let value = match term {
                Term::Number(number) => number.into(),
                Term::Dim { input: index, axis: given } => {
                    input(index)?.shape[axis(given, input(index)?.rank())?]
                }
                Term::Elements { input: index } => input(index)?.len(),
                operation => {
                    let (right, left) =
                        stack.pop().zip(stack.pop()).expect("an operation follows its operands");
                    apply(operation, left, right, assume)?
                }
            };
            stack.push(value);
        }
        Ok(stack[0])
    }

    /// Parses sizes that are separated by commas; no text is no sizes.
    pub(crate) fn parse_list(text: &str) -> Result<Vec<Self>> {
        let mut parser = Parser { rest: text.trim_start(), depth: 0 };
        let mut sizes = Vec::new();
        while !parser.rest.is_empty() {
            let size = (sizes.is_empty() || parser.eat(",")).then(|| parser.sum()).flatten();
            sizes.push(size.ok_or_else(|| {
                invalid!("{text:?} is not a size: it goes wrong at {:?}", parser.rest)
            })?);
        }
        Ok(sizes)
    }

    /// Text for [`parse_list`](Self::parse_list), unless it would be nested too deeply for that.
    pub(crate) fn write_list(sizes: &[Self]) -> Result<String> {
        let text = listed(sizes.iter().map(Self::text));
        Self::parse_list(&text).map(|_| text)
    }

    fn text(&self) -> String {
        const TIGHTEST: u8 = 2;
        // Each with how tightly it binds.
        let mut stack = Vec::<(String, u8)>::new();
        let pop = |stack: &mut Vec<(String, u8)>, least| {
            let (text, binding) = stack.pop().expect("an operation follows its operands");
            if binding < least { format!("({text})") } else { text }
        };
        for &term in &self.0 {
            let mut infix = |sign, binding| {
                let (right, left) = (pop(&mut stack, binding + 1), pop(&mut stack, binding));
                (format!("{left} {sign} {right}"), binding)
            };
            let written = match term {
                Term::Number(number) => (number.to_string(), TIGHTEST),
                Term::Dim { input, axis } => (format!("dim({input}, {axis})"), TIGHTEST),
                Term::Elements { input } => (format!("elements({input})"), TIGHTEST),
                Term::Add => infix('+', 0),
                Term::Sub => infix('-', 0),
                Term::Mul => infix('*', 1),
                Term::Div => infix('/', 1),
                Term::DivCeil => {
                    let (right, left) = (pop(&mut stack, 0), pop(&mut stack, 0));
                    (format!("div_ceil({left}, {right})"), TIGHTEST)
                }
            };
            stack.push(written);
        }
        pop(&mut stack, 0)
    }
}

fn apply(operation: Term, left: Expr, right: Expr, assume: &Assumptions) -> Result<Expr> {
    let (sign, result) = match (operation, left.size().zip(right.size())) {
        (Term::Add, _) => ('+', left + right),
        (Term::Sub, _) => ('-', left - right),
        (Term::Mul, _) => ('*', left * right),
        (Term::Div, Some((left, right @ 1..))) => ('/', (left / right).into()),
        (_, Some((left, right @ 1..))) => ('/', left.div_ceil(right).into()),
        _ => ('/', Expr::Unknown),
    };
    ensure!(assume.at_most(Expr::ZERO, result), "{left:?} {sign} {right:?} is not a size");
    Ok(result)
}

impl From<usize> for Size {
    fn from(number: usize) -> Self {
        Self(vec![Term::Number(number)])
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident),*) => {$(
        impl<T: Into<Size>> std::ops::$trait<T> for Size {
            type Output = Self;

            fn $method(self, right: T) -> Self {
                self.combine(Term::$trait, right.into())
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut sizes = Self::parse_list(text)?;
        ensure!(sizes.len() == 1, "{text:?} is not one size");
        Ok(sizes.remove(0))
    }
}

struct Parser<'a> {
    /// Never starts with a space.
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    const MAX_DEPTH: usize = 32;

    fn sum(&mut self) -> Option<Size> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= Self::MAX_DEPTH)?;
        let product =
            |parser: &mut Self| parser.chain([("*", Term::Mul), ("/", Term::Div)], Self::factor);
        let sum = self.chain([("+", Term::Add), ("-", Term::Sub)], product);
        self.depth -= 1;
        sum
    }

    fn chain(
        &mut self,
        signs: [(&str, Term); 2],
        operand: fn(&mut Self) -> Option<Size>,
    ) -> Option<Size> {
        let mut size = operand(self)?;
        while let Some((_, operation)) = signs.into_iter().find(|(sign, _)| self.eat(sign)) {
            size = size.combine(operation, operand(self)?);
        }
        Some(size)
    }

    fn factor(&mut self) -> Option<Size> {
        let size = if self.eat("dim(") {
            Size::dim(self.number()?, self.eat(",").then(|| self.number())??)
        } else if self.eat("elements(") {
            Size::elements(self.number()?)
        } else if self.eat("div_ceil(") {
            self.sum()?.div_ceil(self.eat(",").then(|| self.sum())??)
        } else if self.eat("(") {
            self.sum()?
        } else {
            return self.number::<usize>().map(Size::from);
        };
        self.eat(")").then_some(size)
    }

    fn number<T: FromStr>(&mut self) -> Option<T> {
        let digits = self.rest.strip_prefix('-').unwrap_or(self.rest);
        let after = digits.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = self.rest[..self.rest.len() - after.len()].parse().ok()?;
        self.rest = after.trim_start();
        Some(number)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest.trim_start()).is_some()
    }
}
