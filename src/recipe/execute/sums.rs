//! The sums of a product alone: chooses the arithmetic and the executor.

use rayon::prelude::*;

use crate::error::Result;
use crate::number::arithmetic::Fpu;
use crate::number::{Format, Rounding};
use crate::recipe::order::Running;
use crate::recipe::scalar::{ElementInputs, PlanMachine};
use crate::recipe::{Magnitudes, Order, PlanStep, ResolvedRecipe, Unstored};
use crate::tensor::{CHUNK, Csr, Product, Tensor, memory};
use crate::vectorized;

use super::adder::{Adder, Carrier, NativeAdder};
use super::dense;
use super::emulated::Emulated;
use super::sparse::Branches;
use super::stored;

/// Above this share of stored entries, multiplying the zeros too is faster.
const DENSE_ENOUGH: f64 = 0.12;

/// The sums of a product with prepared factors, under a [bare](ResolvedRecipe::bare) recipe. They start
/// from `product.c`, if there is one. The result's format holds the accumulator's.
pub fn sums(product: &Product, settled: &ResolvedRecipe) -> Result<Tensor> {
    let (m, k, n) = product.sizes();
    if product.batches() * m * k * n == 0 {
        let zeros =
            || Tensor::from_chunks(&product.shape(), settled.unit.format(), |_, out| out.fill(0.0));
        return Ok(product.c.clone().unwrap_or_else(zeros));
    }
    if let Some(unit) = settled.tensor_core {
        return unit.product(product);
    }
    if let Some(padded) = stored::with_settling_zeros(product, settled) {
        return sums(&padded, &ResolvedRecipe { unstored: Unstored::Skip, ..settled.clone() });
    }
    let product = &densified(product, settled)?;
    let sparse = factors(product).any(|factor| factor.sparse().is_some());
    if sparse && product.a.shape().len() > 2 {
        let matrices = (0..product.batches()).map(|index| sums(&product.batch(index), settled));
        let values: Vec<Tensor> = matrices.collect::<Result<_>>()?;
        let values: Vec<f64> =
            values.iter().flat_map(|matrix| matrix.to_f64().into_owned()).collect();
        return Ok(Tensor::from_values(&product.shape(), Format::F64, &values));
    }
    // The executors want the sparse or the longer side on the left.
    let swaps = if sparse { product.a.sparse().is_none() } else { m <= dense::THIN && n > m };
    if let Some(b) = product.b.as_ref().filter(|_| swaps) {
        let c = product.c.as_ref().map(Tensor::transposed);
        let swapped = Product { c, ..Product::new(b.transposed(), product.a.transposed()) };
        return Ok(sums(&swapped, settled)?.transposed().to_row_major());
    }
    let held_by = |format: Format| {
        factors(product).all(|factor| factor.format().is_some_and(|own| format.contains(own)))
    };
    let (unit, fma) = (settled.unit, settled.fma);
    let usual = |format| {
        let flushes_idly = || product.c.is_none() && never_tiny(product, format);
        unit.format() == format
            && unit.rounder().direction() == Rounding::NearestEven
            && (unit == Fpu::nearest(format) || flushes_idly())
    };
    // A running sum that is all in f64 is quicker with values that already are.
    let all_wide = matches!(settled.order, Order::Running(Running::Fused(_) | Running::Wide(_)));
    if held_by(Format::F32) && !all_wide && usual(Format::F32) {
        sum_in::<f32>(product, settled, &NativeAdder { fma }, true)
    } else if usual(Format::F64) {
        sum_in::<f64>(product, settled, &NativeAdder { fma }, true)
    } else {
        let product_bits = product_bits(product);
        sum_in::<f64>(product, settled, &Emulated { unit, fma, product_bits }, false)
    }
}

pub fn factors(product: &Product) -> impl Iterator<Item = &Tensor> {
    [&product.a].into_iter().chain(&product.b)
}

/// The significant bits of a term's factors together.
pub fn product_bits(product: &Product) -> i32 {
    factors(product).map(|factor| factor.format().unwrap_or(Format::F64).precision()).sum()
}

/// Whether no factor, product or partial sum can be subnormal in `format`.
pub fn never_tiny(product: &Product, format: Format) -> bool {
    let right = product.b.as_ref().map_or(Magnitudes::ONE, Magnitudes::of_tensor);
    Magnitudes::of_tensor(&product.a).never_tiny(right, product_bits(product), format)
}

/// Whether adding a zero changes at most a sum that is -0 or subnormal, so that [`Branches`] serve.
fn ignores_zeros(product: &Product, settled: &ResolvedRecipe) -> Result<bool> {
    let starts_first =
        product.c.is_none() || settled.plan(product.sizes().1)?.steps[0] == PlanStep::Addend;
    // Rounding down, a term of -0 turns +0 into -0, and a tiny product can turn that back.
    let is_plain_about_signs = !rounds_down(settled) || never_tiny(product, settled.unit.format());
    Ok(starts_first
        && is_plain_about_signs
        && !settled.order.compensates()
        && !settled.order.widens())
}

fn rounds_down(settled: &ResolvedRecipe) -> bool {
    settled.unit.rounder().direction() == Rounding::Down
}

/// The product with those sparse factors made dense whose zeros are needed or cheap.
fn densified(product: &Product, settled: &ResolvedRecipe) -> Result<Product> {
    if factors(product).all(|factor| factor.sparse().is_none()) {
        return Ok(product.clone());
    }
    let (skips, ignores_zeros) =
        (settled.unstored == Unstored::Skip, ignores_zeros(product, settled)?);
    let zeros_are_harmless = || {
        ignores_zeros
            && !rounds_down(settled)
            && stored::makes_no_nan(product)
            && product.c.is_none()
            && never_tiny(product, settled.unit.format())
    };
    if skips && !zeros_are_harmless() {
        return Ok(product.clone());
    }
    let densifies = |factor: &Tensor| !ignores_zeros || factor.density() > DENSE_ENOUGH;
    let size: f64 =
        factors(product).filter(|factor| densifies(factor)).map(|factor| factor.len() as f64).sum();
    memory::require(size * 16.0, "taking in every unstored zero").map_err(|error| {
        error.help("`unstored = \"skip\"` leaves them out, as sparse libraries do")
    })?;
    Ok(product
        .map_factors(|factor| if densifies(factor) { factor.to_dense() } else { factor.clone() }))
}

fn sum_in<V: Carrier>(
    product: &Product,
    settled: &ResolvedRecipe,
    adder: &dyn Adder<V>,
    native: bool,
) -> Result<Tensor> {
    let shape = product.shape();
    let mut out = match &product.c {
        Some(c) => V::elements(c).into_owned(),
        None => vec![V::default(); shape.iter().product()],
    };
    match product.a.sparse() {
        Some(a) => sum_sparse(product, a, settled, adder, &mut out)?,
        None => dense::sum(product, settled, adder, native, &mut out)?,
    }
    out.par_chunks_mut(CHUNK)
        .for_each(|sums| vectorized!(sums.iter_mut().for_each(|x| *x = x.canonical())));
    Ok(Tensor::from_stored(&shape, V::FORMAT, out))
}

fn sum_sparse<V: Carrier>(
    product: &Product,
    a: &Csr,
    settled: &ResolvedRecipe,
    adder: &dyn Adder<V>,
    out: &mut [V],
) -> Result<()> {
    let plan = settled.plan(a.cols())?;
    let skips = settled.unstored == Unstored::Skip;
    // One running sum of the stored terms is all that skipping asks for.
    let exactly = skips && matches!(settled.order, Order::Running(_)) && !settled.order.widens();
    let branches = exactly || ignores_zeros(product, settled)?;
    if branches {
        Branches::new(&plan).sum(a, product.b.as_ref(), adder, out);
    }
    if let Some(b) = product.b.as_ref().filter(|_| !skips) {
        let n = b.shape()[1];
        if !stored::makes_no_nan(product) {
            for_each_meeting(&product.a, b, |x| !x.is_finite(), &mut |row, column| {
                out[row * n + column] = V::from_f64(f64::NAN);
            });
        }
        if rounds_down(settled) {
            for_each_meeting(&product.a, b, f64::is_sign_negative, &mut |row, column| {
                let sum = &mut out[row * n + column];
                *sum = if (*sum).into() == 0.0 { V::from_f64(-0.0) } else { *sum };
            });
        }
    }
    // The zeros that were left out decide the sign of a zero, and may flush a subnormal sum.
    let is_fragile = |x: f64| match x == 0.0 {
        true => x.is_sign_negative() && !rounds_down(settled),
        false => settled.unit.read(x) == 0.0,
    };
    if !exactly {
        out.par_iter_mut().enumerate().with_min_len(if branches { CHUNK } else { 1 }).for_each(
            |(index, sum)| {
                if !branches || is_fragile((*sum).into()) {
                    *sum = V::from_f64(PlanMachine::new(settled).evaluate(
                        &plan,
                        &ElementInputs::of(product, index),
                        &mut |_, _, _| {},
                    ));
                }
            },
        );
    }
    Ok(())
}

/// Visits the elements in which an unstored entry of one factor meets a `chosen` value of the other.
fn for_each_meeting(
    a: &Tensor,
    b: &Tensor,
    chosen: fn(f64) -> bool,
    visit: &mut dyn FnMut(usize, usize),
) {
    let one_way = |a: &Tensor, b: &Tensor, visit: &mut dyn FnMut(usize, usize)| {
        let (Some(a), n) = (a.sparse(), b.shape()[1]) else { return };
        let mut terms = vec![Vec::new(); n];
        let note =
            |(index, x): (usize, f64)| terms[index % n].extend(chosen(x).then_some(index / n));
        match b.sparse() {
            Some(_) => b.entries().for_each(note),
            None => b.to_f64().iter().copied().enumerate().for_each(note),
        }
        for (column, terms) in terms.iter().enumerate().filter(|(_, terms)| !terms.is_empty()) {
            let meets = |row: &usize| terms.iter().any(|&term| a.get(*row, term).is_none());
            (0..a.rows()).filter(meets).for_each(|row| visit(row, column));
        }
    };
    one_way(a, b, visit);
    if b.sparse().is_some() {
        one_way(&b.transposed(), &a.transposed(), &mut |column, row| visit(row, column));
    }
}
