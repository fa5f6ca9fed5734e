//! Integers that may depend on sizes which only a run knows.

use std::fmt;
use std::iter::Product;
use std::ops::{Add, Mul, Sub};

/// Stands for a size, and so is never negative. Symbols are numbered from 1.
pub(crate) type Symbol = u16;

/// A number, or a short polynomial in symbols, such as `batch × (past + length)`.
///
/// Polynomials are kept in one normal form, so two expressions are equal in every run if they are
/// `==`. The one exception is [`Unknown`](Self::Unknown).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    Number(i64),
    /// At least one term has a symbol. They are sorted by their symbols, with unused ones last.
    Sum([Term; MAX_TERMS]),
    /// What overflows, has too many terms, or is no polynomial. Arithmetic passes it on, like a NaN.
    Unknown,
}

// These bounds keep an expression `Copy`, and compile times linear.
const MAX_TERMS: usize = 4;
const MAX_DEGREE: usize = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    factor: i64,
    /// In descending order, filled up with zeros.
    symbols: [Symbol; MAX_DEGREE],
}

impl Term {
    fn times(mut self, other: Self) -> Option<Self> {
        for symbol in other.symbols.into_iter().filter(|&it| it != 0) {
            let place = self.symbols.iter().position(|&it| it < symbol)?;
            (self.symbols[MAX_DEGREE - 1] == 0).then(|| self.symbols[place..].rotate_right(1))?;
            self.symbols[place] = symbol;
        }
        Some(Self { factor: self.factor.checked_mul(other.factor)?, ..self })
    }

    /// The quotient, if it is a term.
    fn over(mut self, divisor: Self) -> Option<Self> {
        for symbol in divisor.symbols.into_iter().filter(|&it| it != 0) {
            let place = self.symbols.iter().position(|&it| it == symbol)?;
            self.symbols[place] = 0;
            self.symbols[place..].rotate_left(1);
        }
        let is_whole = self.factor.checked_rem(divisor.factor)? == 0;
        is_whole.then_some(Self { factor: self.factor / divisor.factor, ..self })
    }
}

impl Expr {
    pub const ZERO: Self = Self::Number(0);
    pub const ONE: Self = Self::Number(1);

    pub fn symbol(symbol: Symbol) -> Self {
        let mut term = Term { factor: 1, ..Term::default() };
        term.symbols[0] = symbol;
        Self::sum([Some(term)])
    }

    pub fn number(self) -> Option<i64> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    /// The number, if it is one and is not negative.
    pub fn size(self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    /// Whether it is at most `other`, if the answer is the same in every run.
    pub fn is_at_most(self, other: Self) -> Option<bool> {
        if let (Self::Number(a), Self::Number(b)) = (self, other) {
            return Some(a <= b);
        }
        let terms = (other - self).terms()?;
        let has_constant = terms.iter().any(|it| it.factor != 0 && it.symbols[0] == 0);
        match terms.iter().all(|it| it.factor >= 0) {
            true => Some(true),
            false => (has_constant && terms.iter().all(|it| it.factor <= 0)).then_some(false),
        }
    }

    /// Whether it equals `other`, if the answer is the same in every run.
    pub fn equals(self, other: Self) -> Option<bool> {
        match (self.is_at_most(other), other.is_at_most(self)) {
            (Some(true), Some(true)) => Some(true),
            (Some(false), _) | (_, Some(false)) => Some(false),
            _ => None,
        }
    }

    /// The quotient, if it is a polynomial. It means nothing in a run whose `divisor` is zero.
    pub fn exact_quotient(self, divisor: Self) -> Option<Self> {
        let (terms, [first, second, ..]) = (self.terms()?, divisor.terms()?);
        if second.factor == 0 {
            let quotients = terms.into_iter().filter(|it| it.factor != 0).map(|it| it.over(first));
            return Some(Self::sum(quotients))
                .filter(|&it| first.factor != 0 && it != Self::Unknown);
        }
        let mut candidates = terms.into_iter().map(|term| Self::sum([term.over(first)]));
        candidates.find(|&quotient| quotient * divisor == self)
    }

    /// The symbol, if it is just one.
    pub fn as_symbol(&self) -> Option<Symbol> {
        let Self::Sum([Term { factor: 1, symbols: [symbol, 0, ..] }, Term { factor: 0, .. }, ..]) =
            *self
        else {
            return None;
        };
        Some(symbol)
    }

    /// Its value when symbol `n` is `symbols[n - 1]`, unless that overflows.
    pub fn evaluate(&self, symbols: &[i64]) -> Option<i64> {
        self.fold(symbols, i64::checked_add, i64::checked_mul)
    }

    /// No less than its value for any symbols up to these.
    pub fn upper_bound(&self, symbols: &[i64]) -> Option<i64> {
        let mut terms = self.terms()?;
        for term in terms.iter_mut().filter(|it| it.symbols[0] != 0) {
            term.factor = term.factor.max(0);
        }
        Self::Sum(terms).evaluate(symbols)
    }

    /// Whether it varies, and has a factor so large that a tensor's arithmetic could wrap.
    pub fn may_wrap(&self) -> bool {
        matches!(self, Self::Sum(terms) if terms.iter().any(|it| it.factor.unsigned_abs() > 1 << 30))
    }

    /// Its value with the wrapping arithmetic of tensors of `i64`.
    pub fn wrapped(&self, symbols: &[i64]) -> i64 {
        self.fold(symbols, |a, b| Some(a.wrapping_add(b)), |a, b| Some(a.wrapping_mul(b)))
            .unwrap_or(0)
    }

    fn fold(
        &self,
        symbols: &[i64],
        add: fn(i64, i64) -> Option<i64>,
        multiply: fn(i64, i64) -> Option<i64>,
    ) -> Option<i64> {
        let term = |term: &Term| {
            let mut factors = term.symbols.iter().take_while(|&&it| it != 0);
            factors
                .try_fold(term.factor, |it, &symbol| multiply(it, symbols[usize::from(symbol) - 1]))
        };
        match self {
            Self::Number(number) => Some(*number),
            Self::Sum(terms) => terms.iter().try_fold(0, |sum, it| add(sum, term(it)?)),
            Self::Unknown => None,
        }
    }

    fn terms(self) -> Option<[Term; MAX_TERMS]> {
        let mut terms = [Term::default(); MAX_TERMS];
        match self {
            Self::Number(number) => terms[0].factor = number,
            Self::Sum(own) => terms = own,
            Self::Unknown => return None,
        }
        Some(terms)
    }

    /// Brings terms into the normal form. A missing one makes the sum unknown.
    fn sum(terms: impl IntoIterator<Item = Option<Term>>) -> Self {
        let mut sum = [Term::default(); MAX_TERMS];
        match terms.into_iter().try_for_each(|term| accumulate(&mut sum, term?)) {
            None => Self::Unknown,
            Some(()) if sum[0].symbols[0] == 0 => Self::Number(sum[0].factor),
            Some(()) => Self::Sum(sum),
        }
    }
}

fn accumulate(sum: &mut [Term; MAX_TERMS], term: Term) -> Option<()> {
    if term.factor == 0 {
        return Some(());
    }
    let place = sum.iter().position(|it| it.factor == 0 || it.symbols <= term.symbols)?;
    if sum[place].factor == 0 || sum[place].symbols != term.symbols {
        (sum[MAX_TERMS - 1].factor == 0).then(|| sum[place..].rotate_right(1))?;
        sum[place] = term;
        return Some(());
    }
    sum[place].factor = sum[place].factor.checked_add(term.factor)?;
    if sum[place].factor == 0 {
        sum[place] = Term::default();
        sum[place..].rotate_left(1);
    }
    Some(())
}

impl Add for Expr {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        if let (Self::Number(a), Self::Number(b)) = (self, other) {
            return a.checked_add(b).map_or(Self::Unknown, Self::Number);
        }
        let both = self.terms().zip(other.terms());
        both.map_or(Self::Unknown, |(a, b)| {
            Self::sum([a, b].as_flattened().iter().copied().map(Some))
        })
    }
}

impl Sub for Expr {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * Self::Number(-1)
    }
}

impl Mul for Expr {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        if let (Self::Number(a), Self::Number(b)) = (self, other) {
            return a.checked_mul(b).map_or(Self::Unknown, Self::Number);
        }
        let Some((a, b)) = self.terms().zip(other.terms()) else { return Self::Unknown };
        Self::sum(a.into_iter().flat_map(|left| b.map(|right| left.times(right))))
    }
}

impl<'a> Product<&'a Self> for Expr {
    fn product<I: Iterator<Item = &'a Self>>(factors: I) -> Self {
        factors.fold(Self::ONE, |product, &factor| product * factor)
    }
}

impl From<usize> for Expr {
    fn from(size: usize) -> Self {
        size.try_into().map_or(Self::Unknown, Self::Number)
    }
}

/// Errors are made from a run's sizes, so a user sees only numbers.
impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            _ => f.write_str("?"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_expr(random: &mut fastrand::Rng, symbols: &[i64], depth: usize) -> (Expr, i64) {
        if depth == 0 {
            let (symbol, number) = (random.u16(1..=3), random.i64(-3..5));
            return match random.bool() {
                true => (Expr::symbol(symbol), symbols[usize::from(symbol) - 1]),
                false => (Expr::Number(number), number),
            };
        }
        let [(a, x), (b, y)] = [(); 2].map(|()| random_expr(random, symbols, depth - 1));
        [(a + b, x + y), (a - b, x - y), (a * b, x * y)][random.usize(..3)]
    }

    #[test]
    fn whatever_is_claimed_holds_for_the_numbers() {
        let (mut random, mut claims) = (fastrand::Rng::with_seed(1), [0; 3]);
        for round in 0..20_000 {
            let symbols = [(); 3].map(|()| random.i64(0..4));
            let [(a, x), (b, y)] = [(); 2].map(|()| random_expr(&mut random, &symbols, round % 4));
            assert!(a == Expr::Unknown || a.evaluate(&symbols) == Some(x));
            assert!(a.is_at_most(b).inspect(|_| claims[0] += 1).is_none_or(|it| it == (x <= y)));
            assert!(a.equals(b).inspect(|_| claims[1] += 1).is_none_or(|it| it == (x == y)));
            assert!(a.upper_bound(&[3; 3]).is_none_or(|it| it >= x));
            let quotient = a.exact_quotient(b).inspect(|_| claims[2] += 1);
            assert!(quotient.is_none_or(|it| it.evaluate(&symbols).map(|it| it * y) == Some(x)));
        }
        assert!(claims.iter().all(|&count| count > 1000), "{claims:?}");
    }

    #[test]
    fn equal_polynomials_are_equal_however_they_were_written() {
        let [batch, past, length] = [1, 2, 3].map(Expr::symbol);
        let total = batch * (past + length) * Expr::Number(192);
        assert!(total == Expr::Number(192) * (length * batch + batch * past));
        assert!(past + length - past == length && past - past == Expr::ZERO);
        let rows = (length + past) * batch * Expr::Number(64);
        assert!(total.exact_quotient(rows) == Some(Expr::Number(3)));
    }
}
