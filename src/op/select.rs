//! Operations that pick or order elements: max, min, argmax, argmin, topk and sort.
//!
//! The reference follows NumPy and PyTorch: NaN wins a max or a min, it sorts as the largest
//! value, the two zeros are equal, and the first of equals comes first.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error;
use crate::error::Result;
use crate::exact::Reference;
use crate::number::Format;
use crate::number::arithmetic::Elementwise;
use crate::recipe::{self, Magnitudes, NanPolicy, Recipe, Subnormals, Ties};
use crate::tensor::{CHUNK, Csr, Dtype, SparsityPattern, Tensor, stored_row};

use super::axes::{Along, Split};
use super::{ExaminedResult, Explanation, Input, Inputs, Operation, Output, Sparsity, Tuned};

const X: &[Input] = &[Input::operand("x")];

pub(super) const KINDS: &[Tuned] = &[
    Tuned::new::<Extreme<true, false>>("max", X),
    Tuned::new::<Extreme<false, false>>("min", X),
    Tuned::new::<Extreme<true, true>>("argmax", X),
    Tuned::new::<Extreme<false, true>>("argmin", X),
    Tuned::new::<TopK>("topk", X),
    Tuned::new::<Sort>("sort", X),
];

/// The largest or smallest element along axes, or its position.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
struct Extreme<const LARGEST: bool, const POSITION: bool>(Along);

/// The k largest or smallest elements along an axis, in order.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TopK {
    /// How many elements to keep
    k: usize,
    /// The axis to work along
    #[serde(default = "last_axis", alias = "dim")]
    axis: i64,
    /// Keep the largest elements; with false, the smallest
    #[serde(default = "yes")]
    largest: bool,
}

/// The elements in order along an axis.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sort {
    /// The axis to work along
    #[serde(default = "last_axis", alias = "dim")]
    axis: i64,
    /// Put the largest first
    #[serde(default)]
    descending: bool,
}

fn last_axis() -> i64 {
    -1
}

fn yes() -> bool {
    true
}

/// What all six operations do: keep the first few of each row, in some order.
struct Selection {
    split: Split,
    keep: usize,
    descending: bool,
    /// Whether a NaN that propagates beats every number, whichever the direction.
    nan_wins: bool,
    outputs: Vec<Output>,
}

trait Selects: Send + Sync {
    fn selection(&self, shape: &[usize]) -> Result<Selection>;
}

impl<const LARGEST: bool, const POSITION: bool> Selects for Extreme<LARGEST, POSITION> {
    fn selection(&self, shape: &[usize]) -> Result<Selection> {
        let split = self.0.split(shape)?;
        if split.row_length() == 0 {
            return Err(error!("an empty axis has no largest or smallest element")
                .at("x")
                .at("inputs"));
        }
        let shape = split.reduced_shape(self.0.keepdims);
        let outputs = vec![if POSITION { Output::indices(shape) } else { Output::values(shape) }];
        Ok(Selection { split, keep: 1, descending: LARGEST, nan_wins: true, outputs })
    }
}

impl Selects for TopK {
    fn selection(&self, shape: &[usize]) -> Result<Selection> {
        let split = Split::new(shape, Some(&[self.axis]))?;
        if self.k > split.row_length() {
            return Err(error!(
                "k is {}, but the axis has only {} elements",
                self.k,
                split.row_length()
            )
            .at("k"));
        }
        let outputs = vec![
            Output::values(split.shape_with(self.k)),
            Output::indices(split.shape_with(self.k)),
        ];
        Ok(Selection { split, keep: self.k, descending: self.largest, nan_wins: false, outputs })
    }
}

impl Selects for Sort {
    fn selection(&self, shape: &[usize]) -> Result<Selection> {
        let k = Split::new(shape, Some(&[self.axis]))?.row_length();
        TopK { k, axis: self.axis, largest: self.descending }.selection(shape)
    }
}

/// The positions and values of all that a sparse row could keep: its entries, and as many unstored
/// zeros from each end.
fn contenders(rows: &Csr, row: usize, keep: usize) -> (Vec<usize>, Vec<f64>) {
    let ((columns, stored), length) = (stored_row(rows, row), rows.cols());
    let reach = |reach: usize, distance: usize| reach + usize::from(distance < reach);
    let head = columns.iter().copied().fold(keep, reach).min(length);
    let tail = length
        - columns.iter().rev().map(|at| length - 1 - at).fold(keep, reach).min(length - head);
    let middle = columns.iter().copied().filter(|at| (head..tail).contains(at));
    let positions: Vec<usize> = (0..head).chain(middle).chain(tail..length).collect();
    let mut entries = columns.iter().zip(stored).peekable();
    let value = |at| entries.next_if(|entry| entry.0 == at).map_or(0.0, |entry| *entry.1);
    let values = positions.iter().map(value).collect();
    (positions, values)
}

impl Selection {
    /// A key that sorts values in the order that they are selected.
    #[inline(always)]
    fn rank(&self, x: f64, nan: NanPolicy) -> u64 {
        let nan_first = match nan {
            NanPolicy::Propagate => self.nan_wins || self.descending,
            NanPolicy::Ignore => false,
            NanPolicy::Largest => self.descending,
            NanPolicy::Smallest => !self.descending,
        };
        // Adding +0 turns -0 into +0.
        let bits = ((if self.descending { -x } else { x }) + 0.0).to_bits();
        let ordered = if bits >> 63 == 1 { !bits } else { bits | 1 << 63 };
        match (x.is_nan(), nan_first) {
            (false, _) => ordered,
            (true, true) => 0,
            (true, false) => u64::MAX,
        }
    }

    /// The positions that one row keeps, in order, and their values.
    fn select(
        &self,
        row: &[f64],
        nan: NanPolicy,
        ties: Ties,
        kept: &mut [i64],
        values: &mut [f64],
    ) {
        // Complementing a position reverses the order of ties, and undoes itself.
        let flip = if ties == Ties::Last { usize::MAX } else { 0 };
        let keys =
            row.iter().enumerate().map(|(position, &x)| (self.rank(x, nan), position ^ flip));
        if let [only] = kept {
            *only = keys.min().map_or(0, |(_, position)| position ^ flip) as i64;
        } else {
            let mut keys: Vec<_> = keys.collect();
            keys.select_nth_unstable(kept.len() - 1);
            keys[..kept.len()].par_sort_unstable();
            kept.iter_mut()
                .zip(keys)
                .for_each(|(at, (_, position))| *at = (position ^ flip) as i64);
        }
        values.iter_mut().zip(kept).for_each(|(value, at)| *value = row[*at as usize]);
    }

    /// Lays rows of results out as an output.
    fn shaped(&self, rows: &Tensor, output: &Output) -> Tensor {
        if self.nan_wins { rows.reshaped(&output.shape) } else { self.split.unrows(rows) }
    }

    fn run(&self, x: &Tensor, nan: NanPolicy, ties: Ties) -> Vec<Tensor> {
        let rows = self.split.rows(x);
        let (count, length, keep) =
            (rows.shape()[0], self.split.row_length().max(1), self.keep.max(1));
        let (mut positions, mut values) =
            (vec![0; count * self.keep], vec![0.0; count * self.keep]);
        let band =
            CHUNK.div_ceil(rows.sparse().map_or(length, |rows| rows.nnz() / count.max(1) + keep));
        positions
            .par_chunks_mut(band * keep)
            .zip(values.par_chunks_mut(band * keep))
            .enumerate()
            .for_each(|(index, (positions, values))| {
                if let Some(rows) = rows.sparse() {
                    let outputs = positions.chunks_mut(keep).zip(values.chunks_mut(keep));
                    for (number, (kept, values)) in (index * band..).zip(outputs) {
                        let (places, row) = contenders(rows, number, keep);
                        self.select(&row, nan, ties, kept, values);
                        kept.iter_mut().for_each(|at| *at = places[*at as usize] as i64);
                    }
                    return;
                }
                let mut source = vec![0.0; positions.len() / keep * length];
                rows.read_f64(index * band * length, &mut source);
                for ((row, kept), values) in source
                    .chunks(length)
                    .zip(positions.chunks_mut(keep))
                    .zip(values.chunks_mut(keep))
                {
                    self.select(row, nan, ties, kept, values);
                }
            });
        let shape = [count, self.keep];
        let (values, positions) = (
            Tensor::from_values(&shape, x.dtype(), &values),
            Tensor::from_stored(&shape, Dtype::INDEX, positions),
        );
        self.outputs
            .iter()
            .map(|output| {
                self.shaped(if output.is_indices() { &positions } else { &values }, output)
            })
            .collect()
    }
}

const NAN_POLICIES: [NanPolicy; 4] =
    [NanPolicy::Propagate, NanPolicy::Ignore, NanPolicy::Largest, NanPolicy::Smallest];

impl Selection {
    /// An output as rows, like those of the input.
    fn rows_of(&self, output: &Tensor) -> Vec<f64> {
        (if self.nan_wins { output.clone() } else { self.split.rows(output) }).to_f64().into_owned()
    }

    /// Whether each row of a result picks the right values under some policy for NaN, with any
    /// choice among equals; in any order too, unless `in_order`. Values below `tiny` count as zero.
    fn is_valid(&self, evidence: ExaminedResult, in_order: bool, tiny: f64) -> bool {
        let flushed = |x: f64| if x.abs() < tiny { 0.0 } else { x };
        let (rows, length, keep) =
            (self.split.rows(&evidence.inputs["x"]), self.split.row_length(), self.keep);
        let [values, indices] = [evidence.values, evidence.indices]
            .map(|output| output.map(|output| self.rows_of(output)));
        let key =
            |x: f64| self.rank(evidence.arithmetic.output.round(flushed(x)), NanPolicy::Propagate);
        let keys = |values: &mut dyn Iterator<Item = f64>| {
            let mut keys: Vec<u64> = values.map(key).collect();
            if !in_order {
                keys.sort_unstable();
            }
            keys
        };
        (0..rows.shape()[0]).into_par_iter().all(|number| {
            let mut row = match rows.sparse() {
                Some(rows) => contenders(rows, number, keep).1,
                None => rows.sliced(0, number..number + 1).to_f64().into_owned(),
            };
            row.iter_mut().for_each(|x| *x = flushed(*x));
            let [values, indices] = [&values, &indices]
                .map(|output| output.as_ref().map(|output| &output[number * keep..][..keep]));
            let mut picked = values.unwrap_or_default().to_vec();
            if let Some(indices) = indices {
                let mut sorted = indices.to_vec();
                sorted.sort_unstable_by(f64::total_cmp);
                if !sorted.is_sorted_by(|a, b| a < b)
                    || sorted.iter().any(|at| !(0.0..length as f64).contains(at))
                {
                    return false;
                }
                let value = |&at: &f64| match rows.sparse() {
                    Some(_) => flushed(rows.get(number * length + at as usize)),
                    None => row[at as usize],
                };
                picked = indices.iter().map(value).collect();
                if values.is_some_and(|values| {
                    values.iter().zip(&picked).any(|(value, picked)| key(*value) != key(*picked))
                }) {
                    return false;
                }
            }
            let (picked, mut kept) = (keys(&mut picked.into_iter()), vec![0; keep]);
            NAN_POLICIES.into_iter().any(|nan| {
                let mut values = vec![0.0; keep];
                self.select(&row, nan, Ties::First, &mut kept, &mut values);
                keys(&mut values.into_iter()) == picked
            })
        })
    }
}

impl<T: Selects> Operation for T {
    fn candidates(&self, inputs: &Inputs, declared: Format) -> Vec<Recipe> {
        let Magnitudes { least, greatest } = Magnitudes::of_tensor(&inputs["x"]);
        let nan_policies = if greatest.is_nan() { &NAN_POLICIES[..] } else { &NAN_POLICIES[..1] };
        let flushing = Recipe { subnormals: Some(Subnormals::Flush), ..Recipe::default() };
        let floor = inputs["x"].format().map_or(0.0, Format::min_normal).max(declared.min_normal());
        let recipe = |nan, ties| Recipe {
            nan: Some(nan).filter(|nan| *nan != NanPolicy::Propagate),
            ties,
            ..Recipe::default()
        };
        let policies = [None, Some(Ties::Last)]
            .into_iter()
            .flat_map(|ties| nan_policies.iter().map(move |&nan| recipe(nan, ties)));
        policies.chain((least < floor).then_some(flushing)).collect()
    }

    fn explanations<'a>(&'a self, evidence: ExaminedResult<'a>) -> Vec<Explanation<'a>> {
        let shape = evidence.inputs["x"].shape();
        let explanation = |in_order: bool, tiny: f64, summary: &str, next_step: &str| Explanation {
            summary: summary.into(),
            next_step: next_step.into(),
            fits: Box::new(move || {
                let selection = self.selection(shape)?;
                // A sort has nothing to give but its order.
                Ok((in_order || selection.keep < selection.split.row_length())
                    && selection.is_valid(evidence, in_order, tiny))
            }),
        };
        vec![
            explanation(
                true,
                0.0,
                "another choice among equal values or NaNs",
                "use a stable sort, or compare the selected values instead of their indices.",
            ),
            explanation(
                true,
                evidence.arithmetic.accumulator.min_normal(),
                "subnormals compared as zero",
                "scale the values up first; JAX on a CPU always flushes.",
            ),
            explanation(
                false,
                0.0,
                "the right elements, not in order",
                "ask for them sorted, or sort both sides before comparing.",
            ),
        ]
    }

    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        Ok(self.selection(inputs["x"].shape())?.outputs)
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        &["nan", "ties", "output", "round_inputs", "subnormals"]
    }

    fn sparsity(&self, _inputs: &Inputs, _density: &dyn Fn(&str) -> f64) -> Sparsity {
        Sparsity::Kept(1.0)
    }

    fn reference(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        let selected = self.selection(inputs["x"].shape())?.run(
            &inputs["x"],
            NanPolicy::Propagate,
            Ties::First,
        );
        let reference = |output: Tensor| match output.format() {
            Some(_) => crate::exact::elementwise::reference(Elementwise::Cast, &[output], format),
            None => Ok(Reference::unrounded(output)),
        };
        selected.into_iter().map(reference).collect()
    }

    fn evaluate(&self, inputs: &Inputs, recipe: &Recipe, declared: Format) -> Result<Vec<Tensor>> {
        let reading = Recipe {
            round_inputs: recipe.round_inputs,
            subnormals: recipe.subnormals,
            ..Recipe::default()
        };
        let read = |x: Tensor| recipe::elementwise(Elementwise::Cast, &[x], &reading, declared);
        let x = match SparsityPattern::of([&inputs["x"]]) {
            _ if reading == Recipe::default() => inputs["x"].clone(),
            Some(stored) => stored.unpack(&read(stored.pack(&inputs["x"]))?),
            None => read(inputs["x"].clone())?,
        };
        let (nan, ties) =
            (recipe.nan.unwrap_or(NanPolicy::Propagate), recipe.ties.unwrap_or(Ties::First));
        let stored = |output: Tensor| match output.format() {
            Some(_) => output.to_format(recipe.output.unwrap_or(declared)),
            None => output,
        };
        Ok(self.selection(x.shape())?.run(&x, nan, ties).into_iter().map(stored).collect())
    }
}
