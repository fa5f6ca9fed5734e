//! What each [`Collective`] computes.

use super::arithmetic::combine;
use super::{lanes_of, mask_of};
use crate::kernel::cpu::program::{Collective, LANES, Row};

pub(super) fn compute(collective: Collective, a: &Row, b: &Row, active: u32) -> Row {
    let mut result = [0; LANES];
    match collective {
        Collective::Reduce(op) => {
            let total = lanes_of(active).map(|lane| a[lane]).reduce(|a, b| combine(op, a, b));
            result.fill(total.unwrap_or(0));
        }
        Collective::InclusiveScan(op) | Collective::ExclusiveScan(op) => {
            let mut total = None;
            for lane in lanes_of(active) {
                let before = total.replace(total.map_or(a[lane], |it| combine(op, it, a[lane])));
                let is_inclusive = collective == Collective::InclusiveScan(op);
                result[lane] = if is_inclusive { total } else { before }.unwrap_or(b[lane]);
            }
        }
        Collective::Ballot => result.fill(mask_of(a) & active),
        Collective::First => result.fill(lanes_of(active).next().map_or(0, |lane| a[lane])),
        Collective::Shuffle => {
            let is_active = |lane: u32| active.checked_shr(lane).is_some_and(|it| it & 1 != 0);
            result = b.map(|lane| if is_active(lane) { a[lane as usize] } else { 0 });
        }
    }
    result
}
