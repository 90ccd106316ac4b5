//! Run-time choice of vector instructions. The choice never changes a bit of any result.

use std::cell::Cell;
use std::sync::LazyLock;

pub use fearless_simd;

/// The instruction sets that code is compiled for, narrowest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    /// What every processor of the target has.
    Baseline,
    /// AVX2 with FMA.
    Avx2,
    /// AVX-512, from Ice Lake and Zen 4 on.
    Avx512,
}

static WIDEST: LazyLock<Width> = LazyLock::new(|| {
    let limit = match std::env::var("FPAUDIT_VECTORS").as_deref() {
        Ok("baseline") => Width::Baseline,
        Ok("avx2") => Width::Avx2,
        _ => Width::Avx512,
    };
    detect().min(limit)
});

thread_local!(static FORCED: Cell<Option<Width>> = const { Cell::new(None) });

fn detect() -> Width {
    #[cfg(target_arch = "x86_64")]
    match fearless_simd::Level::new() {
        level if level.as_avx512().is_some() => return Width::Avx512,
        level if level.as_avx2().is_some() => return Width::Avx2,
        _ => {}
    }
    Width::Baseline
}

/// The widest set in use: the processor's, capped by the variable `FPAUDIT_VECTORS`.
#[inline]
pub fn width() -> Width {
    FORCED.get().unwrap_or(*WIDEST)
}

/// Runs `job` under each set that this processor has, so that tests can compare them.
pub fn at_each_width<R: Send>(job: impl Fn() -> R + Sync) -> Vec<R> {
    let usable =
        [Width::Baseline, Width::Avx2, Width::Avx512].into_iter().filter(|w| *w <= detect());
    let run = |width| {
        let pool = rayon::ThreadPoolBuilder::new().start_handler(move |_| FORCED.set(Some(width)));
        pool.build().expect("threads can be started").install(&job)
    };
    usable.map(run).collect()
}

/// Asks for the memory at this index of `values`, which may be past their end, to be cached.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    let _address = values.as_ptr().wrapping_add(index).cast::<i8>();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it faults on no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address)
    }
}

/// Replaces each of `values` by `change` of it and its partner, vectorised.
///
/// In the body of [`vectorized!`](crate::vectorized), any store might change what was captured,
/// which can keep a loop scalar. Here `change` and its captures are copied first.
pub fn update<T: Copy, U: Copy>(values: &mut [T], others: &[U], change: impl Fn(T, U) -> T + Copy) {
    #[inline(always)]
    fn each<T: Copy, U: Copy>(values: &mut [T], others: &[U], change: impl Fn(T, U) -> T) {
        for (value, &other) in values.iter_mut().zip(others) {
            *value = change(*value, other);
        }
    }
    crate::vectorized!(each(values, others, change))
}

/// Compiles an expression once for each [`Width`] and runs the widest.
///
/// `vectorized!(body)` leaves the work to the auto-vectoriser; `vectorized!(simd => body)` also
/// binds a `fearless_simd::Simd` token. Only what is inlined into the body is compiled wide, so
/// mark the functions that it calls `#[inline(always)]`. The body runs in a closure.
#[doc(hidden)]
#[macro_export]
macro_rules! vectorized {
    ($simd:tt => $body:expr) => {{
        use $crate::number::vector::fearless_simd::Level;
        match $crate::number::vector::width() {
            #[cfg(target_arch = "x86_64")]
            $crate::number::vector::Width::Avx512 => {
                $crate::vectorized!(@on Level::new().as_avx512(), $simd => $body)
            }
            #[cfg(target_arch = "x86_64")]
            $crate::number::vector::Width::Avx2 => {
                $crate::vectorized!(@on Level::new().as_avx2(), $simd => $body)
            }
            #[cfg(target_arch = "x86_64")]
            _ => $crate::vectorized!(@on Level::baseline().as_sse2(), $simd => $body),
            #[cfg(not(target_arch = "x86_64"))]
            _ => $crate::number::vector::fearless_simd::dispatch!(Level::new(), $simd => $body),
        }
    }};
    (@on $token:expr, $simd:tt => $body:expr) => {{
        let token = $token.expect("the width was detected");
        let $simd = token;
        $crate::number::vector::fearless_simd::Simd::vectorize(token, #[inline(always)] || $body)
    }};
    ($body:expr) => {
        $crate::vectorized!(_ => $body)
    };
}
