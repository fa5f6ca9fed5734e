//! The choice among x86's vector instructions, which `COMPNODE_SIMD` may hold back.
//!
//! It is made once, since weights are packed for one width of vector.

use std::sync::LazyLock;

use rten_simd::SimdOp;
use rten_simd::isa::{Avx2Isa, Avx512Isa, GenericIsa};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Cap {
    Portable,
    Avx2,
    None,
}

static CAP: LazyLock<Cap> = LazyLock::new(|| match std::env::var_os("COMPNODE_SIMD") {
    Some(name) if name == "portable" => Cap::Portable,
    Some(name) if name == "avx2" => Cap::Avx2,
    Some(name) if !name.is_empty() => {
        log::warn!("COMPNODE_SIMD may be avx2 or portable, so {name:?} is ignored");
        Cap::None
    }
    _ => Cap::None,
});

static ALLOWED: LazyLock<(Option<Avx512Isa>, Option<Avx2Isa>)> = LazyLock::new(|| {
    (Avx512Isa::new().filter(|_| *CAP > Cap::Avx2), Avx2Isa::new().filter(|_| *CAP >= Cap::Avx2))
});

/// Whether extensions such as VNNI are to be left unused.
pub(crate) fn is_capped() -> bool {
    *CAP != Cap::None
}

#[inline(always)]
pub(super) fn run<Op: SimdOp>(op: Op) -> Op::Output {
    /// # Safety
    /// The processor must have these features.
    #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,f16c")]
    fn with_avx512<Op: SimdOp>(isa: Avx512Isa, op: Op) -> Op::Output {
        op.eval(isa)
    }

    /// # Safety
    /// The processor must have these features.
    #[target_feature(enable = "avx2,fma,f16c")]
    fn with_avx2<Op: SimdOp>(isa: Avx2Isa, op: Op) -> Op::Output {
        op.eval(isa)
    }

    #[cold]
    #[inline(never)]
    fn portably<Op: SimdOp>(op: Op) -> Op::Output {
        op.eval(GenericIsa::new())
    }

    // SAFETY: the library makes each of these values only on a processor with those features.
    unsafe {
        match *ALLOWED {
            (Some(isa), _) => with_avx512(isa, op),
            (_, Some(isa)) => with_avx2(isa, op),
            _ => portably(op),
        }
    }
}
