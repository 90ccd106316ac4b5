//! Adding values into a tensor at given positions, as atomics do on a GPU.

use std::collections::BTreeMap;

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::exact::certified::fill_reference;
use crate::exact::wide::{largest, unit_near};
use crate::exact::{Reference, total};
use crate::number::Format;
use crate::op::axes::resolve;
use crate::op::{
    Anatomy, Arithmetic, Evidence, Explanation, Input, Inputs, Kind, Lookalike, Operation, Output,
    Part, Role, lookalikes,
};
use crate::recipe::{Epilogue, Recipe};
use crate::tensor::{CHUNK, Product, Tensor, memory, row_major_strides, shape_text, unravel};
use crate::{error, vectorized};

use super::precision::Precision;
use super::steps::Steps;
use super::window::Window;
use super::{X, mistake};

pub const KINDS: &[Kind] = &[Kind::new::<Scatter>(
    "scatter_add",
    &[X, Input::new("index", Role::Selector), Input::operand("src")],
)];

/// `x`, with each element of `src` added at the position along an axis that `index` gives for it.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Scatter {
    /// The axis to work along
    #[serde(alias = "dim")]
    axis: i64,
    #[serde(skip)]
    slip: Option<Slip>,
}

/// Which terms a mistake keeps.
#[derive(Clone, Copy)]
enum Slip {
    LastOnly,
    WithoutStart,
    WithoutLast,
}

/// The terms of each element of the result: that of `x`, then those of `src` in their own order.
struct Terms {
    /// Where each element's terms end.
    ends: Vec<usize>,
    values: Vec<f64>,
}

impl Terms {
    fn of(&self, element: usize) -> &[f64] {
        &self.values
            [element.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[element]]
    }
}

impl Scatter {
    /// The axis, and the index with the shape of the part of `src` that it covers. A vector stands
    /// for whole slices, as in `index_add`.
    fn index(&self, inputs: &Inputs) -> Result<(usize, Tensor)> {
        let [x, index, src] = ["x", "index", "src"].map(|name| inputs[name].shape());
        let axis = resolve(self.axis, x)?;
        let is_vector =
            index.len() == 1 && src.len() == x.len() && x.len() > 1 && index[0] == src[axis];
        let covered = if is_vector { src } else { index };
        let fits = |at: usize| covered[at] <= src[at] && (at == axis || covered[at] <= x[at]);
        if src.len() != x.len() || covered.len() != x.len() || !(0..x.len()).all(fits) {
            let [x, index, src] = [x, index, src].map(shape_text);
            let error = error!("shape mismatch: x is {x}, index is {index} and src is {src}");
            let help = "all three need the same number of axes, and index must fit within src \
                        and, off the axis, within x";
            return Err(error.help(help).at("index").at("inputs"));
        }
        let along: Vec<usize> =
            (0..x.len()).map(|at| if at == axis { index[0] } else { 1 }).collect();
        let index = &inputs["index"];
        Ok((axis, if is_vector { index.reshaped(&along).broadcast_to(src) } else { index.clone() }))
    }

    fn terms(&self, inputs: &Inputs) -> Result<Terms> {
        let ((axis, index), shape) = (self.index(inputs)?, inputs["x"].shape());
        memory::require(32.0 * (index.len() + inputs["x"].len()) as f64, "sorting the terms")?;
        let covered = index.shape().iter().enumerate();
        let src =
            covered.fold(inputs["src"].clone(), |src, (at, &length)| src.sliced(at, 0..length));
        let (strides, mut targets) = (row_major_strides(shape), vec![0]);
        for (at, &length) in index.shape().iter().enumerate() {
            let stride = if at == axis { 0 } else { strides[at] };
            targets = targets
                .into_iter()
                .flat_map(|base| (0..length).map(move |step| base + step * stride))
                .collect();
        }
        let mut ends = vec![1; inputs["x"].len()];
        for (place, (target, &position)) in
            targets.iter_mut().zip(index.to_f64().iter()).enumerate()
        {
            if position as usize as f64 != position || position as usize >= shape[axis] {
                let place = shape_text(&unravel(place, index.shape()));
                let error = error!(
                    "the index {position}, at {place}, is not a position along axis {axis} of x"
                );
                return Err(
                    error.help(format!("use whole numbers from 0 to below {}", shape[axis]))
                );
            }
            *target += position as usize * strides[axis];
            ends[*target] += 1;
        }
        let (mut values, mut taken) = (vec![0.0; ends.len() + targets.len()], 0);
        for (end, &start) in ends.iter_mut().zip(inputs["x"].to_f64().iter()) {
            values[taken] = start;
            (*end, taken) = (taken + 1, taken + *end);
        }
        for (&target, &term) in targets.iter().zip(src.to_f64().iter()) {
            values[ends[target]] = term;
            ends[target] += 1;
        }
        for (start, &end) in [0]
            .into_iter()
            .chain(ends.iter().copied())
            .zip(&ends)
            .filter(|(start, end)| **end > start + 1)
        {
            match self.slip {
                Some(Slip::LastOnly) => values[start + 1..end - 1].fill(0.0),
                Some(Slip::WithoutLast) => values[end - 1] = 0.0,
                Some(Slip::WithoutStart) => values[start] = 0.0,
                None => break,
            }
        }
        Ok(Terms { ends, values })
    }
}

impl Operation for Scatter {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        self.index(inputs)?;
        Ok(vec![Output::values(inputs["x"].shape().to_vec())])
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        &["order", "accumulate", "intermediate", "output", "round_inputs", "rounding", "subnormals"]
    }

    fn reference(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        const BLOCK: usize = 1 << 10;
        let terms = self.terms(inputs)?;
        let fill = |block: usize, rounded: &mut [f64], remainder: &mut [f64]| {
            vectorized!(for at in 0..rounded.len() {
                (rounded[at], remainder[at]) = total(terms.of(block * BLOCK + at), format);
            })
        };
        Ok(vec![fill_reference(inputs["x"].shape(), BLOCK, format, fill)?.0])
    }

    /// Each sum starts from its element of `x`, and is kept in the intermediate format.
    fn evaluate(&self, inputs: &Inputs, recipe: &Recipe, declared: Format) -> Result<Vec<Tensor>> {
        let accumulate = recipe.intermediate.or(recipe.accumulate);
        let recipe = Recipe { accumulate, epilogue: Some(Epilogue::Start), ..recipe.clone() };
        let steps = Steps::new(&recipe, declared, &[""], &[])?;
        let inputs = inputs.map_operands(|operand| steps.operand(operand));
        let (terms, mut results) = (self.terms(&inputs)?, inputs["x"].to_f64().into_owned());
        let mut by_count: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for element in (0..results.len()).filter(|&element| terms.of(element).len() > 1) {
            by_count.entry(terms.of(element).len()).or_default().push(element);
        }
        for (&count, elements) in &by_count {
            let rows: Vec<f64> =
                elements.iter().flat_map(|&element| terms.of(element)).copied().collect();
            let rows = Tensor::from_values(&[elements.len(), count], inputs.widest_format(), &rows);
            let product = Product {
                c: Some(rows.sliced(1, 0..1)),
                ..Product::row_sums(rows.sliced(1, 1..count))
            };
            let sums = steps.product(&product)?;
            elements
                .iter()
                .zip(sums.to_f64().iter())
                .for_each(|(&element, &sum)| results[element] = sum);
        }
        Ok(vec![steps.finish(&Tensor::from_stored(inputs["x"].shape(), Format::F64, results))])
    }

    /// Atomics add straight into the result, so in its own format, and in any order.
    fn allowance(
        &self,
        inputs: &Inputs,
        reference: &Reference,
        arithmetic: Arithmetic,
    ) -> Result<Vec<f64>> {
        let (terms, precision) = (self.terms(inputs)?, Precision::of(arithmetic));
        let atomic = Precision { summed: precision.stored, ..precision };
        let allow = |element: usize| {
            let terms = terms.of(element);
            let unit = unit_near(largest(terms));
            let add = |[count, sum, total, squares]: [f64; 4], x: f64| {
                [count + f64::from(x != 0.0), sum + x, total + x.abs(), squares + x * x]
            };
            let [count, sum, total, squares] = terms.iter().map(|x| x / unit).fold([0.0; 4], add);
            let worst = (count - 1.0).max(0.0) * precision.stored * total;
            let error = atomic.of_sum(count, sum, squares.sqrt()).min(worst) * unit
                + count * precision.flushed;
            if error.is_finite() { precision.near_overflow(sum * unit, error) } else { 0.0 }
        };
        Ok((0..reference.rounded.len())
            .into_par_iter()
            .with_min_len(CHUNK / 16)
            .map(allow)
            .collect())
    }

    fn anatomy(&self, inputs: &Inputs, index: usize, arithmetic: Arithmetic) -> Anatomy {
        let (axis, positions) = self.index(inputs).expect("the shapes were checked");
        let place = unravel(index, inputs["x"].shape());
        let mut terms = vec![inputs["x"].get(index)];
        if (0..place.len()).all(|at| at == axis || place[at] < positions.shape()[at]) {
            let line = |x: &Tensor| {
                let across = (0..place.len()).filter(|&at| at != axis);
                across
                    .fold(x.clone(), |x, at| x.sliced(at, place[at]..place[at] + 1))
                    .to_f64()
                    .into_owned()
            };
            let pairs = line(&positions).into_iter().zip(line(&inputs["src"]));
            terms.extend(
                pairs.filter(|(position, _)| *position == place[axis] as f64).map(|(_, term)| term),
            );
        }
        // A narrow running sum rounds equal terms alike, and at last swallows them.
        let (format, mut exact, mut narrow, mut drift) =
            (Precision::of(arithmetic).format, 0.0, 0.0, 0f64);
        for term in &terms {
            (exact, narrow) = (exact + term, format.round(narrow + term));
            drift = drift.max((narrow - exact).abs());
        }
        Anatomy { extra: 2.0 * drift.min(f64::MAX / 4.0), sums: vec![(1.0, terms)] }
    }

    fn explanations<'a>(&'a self, evidence: Evidence<'a>) -> Vec<Explanation<'a>> {
        lookalikes::explanations(self, evidence)
    }

    fn part(&self, inputs: &Inputs, index: usize, rows: usize) -> Option<Part> {
        let ((axis, positions), shape) = (self.index(inputs).ok()?, inputs["x"].shape());
        let is_whole = |at: usize| at == axis || positions.shape()[at] < shape[at];
        let window = Window::around(
            index,
            shape,
            &(0..shape.len()).map(is_whole).collect::<Vec<_>>(),
            rows.div_ceil(8),
        );
        let inputs = inputs.changing("index", |_| positions.clone()).map(|_, x| window.cut(x));
        let part = window.part(self.clone(), inputs);
        Some(Part { rows: part.elements.clone(), ..part })
    }

    fn candidates(&self, _inputs: &Inputs, declared: Format) -> Vec<Recipe> {
        let narrow = (declared != declared.accumulator())
            .then(|| Recipe { intermediate: Some(declared), ..Recipe::default() });
        [Recipe::default()].into_iter().chain(narrow).collect()
    }

    fn lookalikes(&self, inputs: &Inputs) -> Vec<Lookalike> {
        let slipped = |slip| Self { slip: Some(slip), ..*self };
        vec![
            mistake(
                slipped(Slip::LastOnly),
                inputs,
                "of the terms that share an index, only the last is added",
                "x[index] += src does not accumulate: use scatter_add, index_add or np.add.at, or \
                 atomics in a kernel.",
            ),
            mistake(
                slipped(Slip::WithoutStart),
                inputs,
                "the sums do not start from x",
                "add into x, or pass zeros as x.",
            ),
            mistake(
                slipped(Slip::WithoutLast),
                inputs,
                "the last term of each sum is dropped",
                "check the bounds of each segment.",
            ),
        ]
    }
}
