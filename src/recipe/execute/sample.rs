//! A few elements of a product, laid side by side so that trying a recipe on them is cheap.

use crate::number::Format;
use crate::number::arithmetic::Fpu;
use crate::recipe::scalar::ElementInputs;
use crate::recipe::{Order, ResolvedRecipe, Stage, Unstored};
use crate::tensor::{Product, Tensor};

use super::adder::{Adder, Carrier, NativeAdder, TermRows};
use super::batched::BatchedSums;
use super::emulated::Emulated;
use super::parts::{self, PartTerms};
use super::submatrix;
use super::sums::{factors, never_tiny, product_bits};
use super::unread::{LONG, Unread};

/// The terms of some elements of a product.
pub struct SampledTerms {
    /// The factors, each `[k, width]`.
    given: Product,
    /// The elements of `c`, if it takes part.
    addends: Vec<f64>,
    /// The factors as recent recipes read them.
    prepared: Vec<PreparedTerms>,
}

struct PreparedTerms {
    stages: [Stage; 2],
    /// Whether the factors are values of f32.
    short: bool,
    /// The significant bits of a term's factors together.
    bits: i32,
    single: Option<Product>,
    double: Option<Product>,
}

impl SampledTerms {
    /// The most elements in a sample.
    pub const LIMIT: usize = 32;

    /// The elements with these row-major indices. There are some, and they have terms. A skipped
    /// term is read as a zero.
    pub fn gather(product: &Product, indices: &[usize], unstored: Unstored) -> Self {
        let ((m, k, n), width) = (product.sizes(), indices.len());
        let addends = product
            .addend()
            .map_or(Vec::new(), |c| indices.iter().map(|&index| c.get(index)).collect());
        let dense = factors(product).all(|factor| factor.sparse().is_none());
        if let (true, &[index]) = (dense && k > LONG, indices) {
            let one = submatrix(&product.batch(index / (m * n)), &[index / n % m], &[index % n]);
            let given = one.map_factors(|factor| factor.reshaped(&[k, 1]));
            return Self { given, addends, prepared: Vec::new() };
        }
        if dense && product.a.len() == k && n == 1 {
            let given = product.map_factors(|factor| factor.reshaped(&[k, 1]).to_row_major());
            return Self { given, addends, prepared: Vec::new() };
        }
        let (mut a, mut b) = (vec![0.0; k * width], vec![0.0; k * width]);
        if dense && factors(product).map(Tensor::len).sum::<usize>() <= 8 * k * width {
            let (left, right) = (product.a.to_f64(), product.b.as_ref().map(Tensor::to_f64));
            for (at, &index) in indices.iter().enumerate() {
                let (row, column) = (index / n * k, index / (m * n) * k * n + index % n);
                for term in 0..k {
                    a[term * width + at] = left[row + term];
                    b[term * width + at] =
                        right.as_ref().map_or(1.0, |right| right[column + term * n]);
                }
            }
        } else {
            for (at, &index) in indices.iter().enumerate() {
                let terms = ElementInputs::of(product, index);
                let skips = terms.stored.filter(|_| unstored == Unstored::Skip);
                for term in (0..k)
                    .filter(|&term| skips.as_ref().is_none_or(|stored| stored[term] == [true; 2]))
                {
                    (a[term * width + at], b[term * width + at]) = (terms.a[term], terms.b[term]);
                }
            }
        }
        let tensor =
            |values: &[f64], like: &Tensor| Tensor::from_values(&[k, width], like.dtype(), values);
        let b = product.b.as_ref().map(|like| tensor(&b, like));
        Self {
            given: Product { b, ..Product::row_sums(tensor(&a, &product.a)) },
            addends,
            prepared: Vec::new(),
        }
    }

    /// Whether a factor or a partial sum of these elements could be subnormal in `format`.
    pub fn may_be_tiny(&self, format: Format) -> bool {
        !never_tiny(&self.given, format)
    }

    /// Whether [`Self::evaluate`] has the processor's own arithmetic for a recipe, which is many
    /// times faster.
    pub fn is_native(settled: &ResolvedRecipe) -> bool {
        settled.tensor_core.is_none()
            && [Format::F32, Format::F64].map(Fpu::nearest).contains(&settled.unit)
    }

    /// The elements under a recipe that was settled for their product.
    pub fn evaluate(&mut self, settled: &ResolvedRecipe, out: &mut [f64]) {
        let (k, started) = (self.given.a.shape()[0], settled.starting.is_some());
        if let Some(stage) = &settled.starting {
            out.fill(0.0);
            out[..self.addends.len()].copy_from_slice(&self.addends);
            stage.apply_all(out, &[]);
        }
        if settled.marks_parts {
            let total = parts::combine(
                settled,
                k,
                started.then(|| out.to_vec()),
                &mut |_, order, terms| {
                    let mut sums = vec![0.0; out.len()];
                    self.sum(settled, order, terms, &mut sums, false);
                    Ok(sums)
                },
            );
            out.copy_from_slice(&total.expect("the recipe was settled"));
        } else {
            self.sum(settled, &settled.order, (0..k).step_by(1), out, started);
        }
        settled.finishing.apply_all(out, &self.addends);
    }

    fn sum(
        &mut self,
        settled: &ResolvedRecipe,
        order: &Order,
        terms: PartTerms,
        sums: &mut [f64],
        started: bool,
    ) {
        if self.prepared.last().is_none_or(|last| last.stages != settled.preparing) {
            self.prepare(settled);
        }
        let prepared = self.prepared.last_mut().expect("the factors were prepared");
        let (unit, fma) = (settled.unit, settled.fma);
        if prepared.short && unit == Fpu::nearest(Format::F32) && settled.tensor_core.is_none() {
            let factors = prepared.single.as_ref().expect("short factors are kept in f32");
            return sum_in::<f32>(factors, &NativeAdder { fma }, order, terms, sums, started);
        }
        let widened = || carried(prepared.single.as_ref().expect("one form is kept"), Format::F64);
        let factors = prepared.double.get_or_insert_with(widened);
        if let Some(core) = settled.tensor_core {
            let (a, b, width) =
                (factors.a.to_f64(), factors.b.as_ref().map(Tensor::to_f64), sums.len());
            for (at, sum) in sums.iter_mut().enumerate() {
                let term = |term: usize| {
                    (a[term * width + at], b.as_ref().map_or(1.0, |b| b[term * width + at]))
                };
                let (a, b): (Vec<f64>, Vec<f64>) = terms.clone().map(term).unzip();
                *sum = core.dot(&a, &b, if started { *sum } else { 0.0 });
            }
        } else if unit == Fpu::nearest(Format::F64) {
            sum_in::<f64>(factors, &NativeAdder { fma }, order, terms, sums, started);
        } else {
            sum_in::<f64>(
                factors,
                &Emulated { unit, fma, product_bits: prepared.bits },
                order,
                terms,
                sums,
                started,
            );
        }
    }

    /// Puts the factors as a recipe reads them last among the few forms that are kept.
    fn prepare(&mut self, settled: &ResolvedRecipe) {
        const KEPT: usize = 3;
        if let Some(at) = self.prepared.iter().position(|known| known.stages == settled.preparing) {
            return self.prepared[at..].rotate_left(1);
        }
        self.prepared.drain(..self.prepared.len().saturating_sub(KEPT - 1));
        let read = settled.factors(&self.given);
        let short = factors(&read)
            .all(|factor| factor.format().is_some_and(|own| Format::F32.contains(own)));
        let carried = |format| carried(&read, format);
        self.prepared.push(PreparedTerms {
            stages: settled.preparing.clone(),
            short,
            bits: product_bits(&read),
            single: short.then(|| carried(Format::F32)),
            double: (!short).then(|| carried(Format::F64)),
        });
    }
}

/// The factors held in `format`, unless they are so long that they are converted as they are read.
fn carried(product: &Product, format: Format) -> Product {
    let is_long = product.a.shape()[0] > LONG && product.a.shape()[1] == 1;
    product.map_factors(|factor| {
        if is_long { factor.clone() } else { factor.to_format(format).to_row_major() }
    })
}

fn sum_in<V: Carrier>(
    factors: &Product,
    adder: &dyn Adder<V>,
    order: &Order,
    mut terms: PartTerms,
    out: &mut [f64],
    started: bool,
) {
    let (line, width) = (Unread { a: &factors.a, b: factors.b.as_ref() }, out.len());
    let all = TermRows { stride: width, count: factors.a.len() / width, ..line.rows() };
    let (count, first) = (terms.len(), terms.next().unwrap_or(0));
    let step = terms.next().map_or(1, |second| second - first);
    let mut sums = [V::default(); SampledTerms::LIMIT];
    sums.iter_mut().zip(&*out).for_each(|(sum, &start)| *sum = V::from_f64(start));
    BatchedSums(adder).sum(order, all.select(first, step, count), &mut sums[..out.len()], started);
    out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum.into());
}
