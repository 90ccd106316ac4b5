//! The steps of a formula under a recipe, a tensor at a time.

use crate::error::{Error, Result};
use crate::exact::elementary;
use crate::exact::wide::{Double, Wide, greatest};
use crate::number::arithmetic::{Elementwise, Unit};
use crate::number::{Format, power_of_two};
use crate::recipe::{self, Order, Recipe};
use crate::tensor::{Dtype, Product, Tensor, broadcast_shapes};
use crate::{error, vectorized};

/// An elementary function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Exp,
    Log,
    Tanh,
}

/// The power of two by which a tiny exponential is held larger, so that it keeps its precision.
pub const LIFT: i32 = 200;

impl Function {
    /// Writes the function of each `x` to `out`; an exponential of less than 0 times 2^[`LIFT`],
    /// and one of more than 0 divided by that.
    pub fn apply<T: Wide>(self, x: &[f64], out: &mut [T]) {
        match self {
            Self::Exp => vectorized!(for (out, &x) in out.iter_mut().zip(x) {
                let lift = f64::from(if x < 0.0 { LIFT } else { -LIFT });
                *out = elementary::exp(T::of(if x > 800.0 { 800.0 } else { x }), lift, -800.0);
            }),
            Self::Log => vectorized!(for (out, &x) in out.iter_mut().zip(x) {
                *out = elementary::log(T::of(x));
            }),
            Self::Tanh => vectorized!(for (out, &x) in out.iter_mut().zip(x) {
                *out = elementary::tanh(x);
            }),
        }
    }

    /// What undoes the scaling of [`Self::apply`].
    #[inline(always)]
    pub fn unlift(self, x: f64) -> f64 {
        match self {
            Self::Exp if x < 0.0 => power_of_two(-LIFT),
            Self::Exp => power_of_two(LIFT),
            _ => 1.0,
        }
    }
}

/// A recipe checked against one operation. Each step is done in the accumulator's format, and its
/// result is stored in the intermediate format.
#[derive(Clone)]
pub struct Steps {
    /// One of the operation's formulas.
    pub formula: &'static str,
    /// The recipe as given.
    pub recipe: Recipe,
    /// The arithmetic of a step.
    pub unit: Unit,
    /// The conversion that stores its result.
    pub store: Unit,
    /// The format that the operation declares.
    pub declared: Format,
}

impl Steps {
    /// The first of `formulas` is the default, and only those of `tiled` take a tile size.
    pub fn new(
        recipe: &Recipe,
        declared: Format,
        formulas: &[&'static str],
        tiled: &[&str],
    ) -> Result<Self> {
        let formula = match &recipe.formula {
            None => formulas[0],
            Some(name) => formulas.iter().find(|known| *known == name).ok_or_else(|| {
                Error::unknown("formula", name, formulas.iter().copied()).at("formula")
            })?,
        };
        match recipe.tile {
            Some(0) => return Err(error!("a tile holds at least one element").at("tile")),
            Some(_) if !tiled.contains(&formula) => {
                let error = error!("the {formula} formula has no tiles");
                return Err(error.help(format!("set `formula = \"{}\"`", tiled[0])).at("tile"));
            }
            _ => {}
        }
        let working = recipe.accumulate.unwrap_or(declared.accumulator());
        Ok(Self {
            formula,
            recipe: recipe.clone(),
            unit: recipe.unit(working),
            store: recipe.conversion(recipe.intermediate.unwrap_or(working)),
            declared,
        })
    }

    /// The same steps with their results left in the accumulator's format.
    pub fn unstored(&self) -> Self {
        Self { store: self.recipe.conversion(self.unit.format()), ..self.clone() }
    }

    /// Fails if the recipe says how to sum, since this formula has an order of its own.
    pub fn refuse_order(&self) -> Result<()> {
        if self.recipe.order.as_ref().is_none_or(|order| *order == Order::SEQUENTIAL) {
            return Ok(());
        }
        let error = error!("the {} formula has its own order", self.formula);
        Err(error.help("remove `order`").at("order"))
    }

    /// An operand as the formula receives it.
    pub fn operand(&self, x: &Tensor) -> Tensor {
        self.recipe.round_inputs.map_or(x.to_dense(), |to| x.to_dense().rounded(to.rounder()))
    }

    /// The result in the output's format.
    pub fn finish(&self, x: &Tensor) -> Tensor {
        let output = self.recipe.conversion(self.recipe.output.unwrap_or(self.declared));
        x.mapped(output.format(), &|values| {
            output.rounder().round_all(values);
            vectorized!(
                values.iter_mut().for_each(|x| *x = if x.is_nan() { f64::NAN } else { *x })
            );
        })
    }

    /// A constant, as the accumulator's format holds it.
    pub fn constant(&self, x: f64) -> Tensor {
        Tensor::from_values(&[], self.unit.format(), &[self.unit.format().round(x)])
    }

    /// `x` as it is stored.
    pub fn stored(&self, x: &Tensor) -> Tensor {
        x.rounded(self.store.rounder())
    }

    /// One step on single numbers.
    #[inline(always)]
    pub fn scalar(&self, kind: Elementwise, operands: [f64; 3]) -> f64 {
        let result = self.unit.apply(kind, operands);
        let is_held = self.store.format() == self.unit.format();
        if is_held { result } else { self.store.rounder().round(result) }
    }

    /// The keys that hold for every step.
    fn arithmetic(&self) -> Recipe {
        let Recipe { rounding, subnormals, .. } = self.recipe;
        let (accumulate, output) = (Some(self.unit.format()), Some(self.store.format()));
        Recipe { accumulate, output, rounding, subnormals, ..Recipe::default() }
    }

    fn each(&self, kind: Elementwise, operands: &[&Tensor]) -> Result<Tensor> {
        let widen = |shape: Vec<usize>, x: &&Tensor| broadcast_shapes(&shape, x.shape());
        let shape = operands.iter().try_fold(Vec::new(), widen)?;
        let operands: Vec<_> = operands.iter().map(|x| x.broadcast_to(&shape)).collect();
        recipe::elementwise(kind, &operands, &self.arithmetic(), self.declared)
    }

    pub fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.each(Elementwise::Add, &[a, b])
    }

    pub fn sub(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.each(Elementwise::Sub, &[a, b])
    }

    pub fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.each(Elementwise::Mul, &[a, b])
    }

    pub fn div(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.each(Elementwise::Div, &[a, b])
    }

    pub fn sqrt(&self, x: &Tensor) -> Result<Tensor> {
        self.each(Elementwise::Sqrt, &[x])
    }

    /// `a * b + c`, fused if the recipe says so.
    pub fn mul_add(&self, a: &Tensor, b: &Tensor, c: &Tensor) -> Result<Tensor> {
        match self.recipe.fma {
            Some(true) => self.each(Elementwise::Fma, &[a, b, c]),
            _ => self.add(&self.mul(a, b)?, c),
        }
    }

    /// The function of each element: a fixed sequence of operations, far more precise than the
    /// accumulator's format, then one rounding.
    pub fn function(&self, function: Function, x: &Tensor) -> Tensor {
        x.mapped(self.store.format(), &|values| {
            for values in values.chunks_mut(1024) {
                values.iter_mut().for_each(|x| *x = self.unit.read(*x));
                if self.unit.format() == Format::F64 {
                    self.apply::<Double>(function, values);
                } else {
                    self.apply::<f64>(function, values);
                }
                self.store.rounder().round_all(values);
            }
        })
    }

    fn apply<T: Wide>(&self, function: Function, values: &mut [f64]) {
        let (mut results, rounder) = (vec![T::of(0.0); values.len()], self.unit.rounder());
        function.apply(values, &mut results);
        vectorized!(for (x, result) in values.iter_mut().zip(&results) {
            let Double { high, low } = result.scaled(function.unlift(*x)).pair();
            *x = if T::PAIRED { rounder.round_pair(high, low) } else { high };
        });
        rounder.round_all(values);
    }

    /// Sums of products, in the recipe's order.
    pub fn product(&self, product: &Product) -> Result<Tensor> {
        let Recipe { ref order, fma, tensor_core, instruction, epilogue, .. } = self.recipe;
        let order = order.clone();
        let recipe = Recipe { order, fma, tensor_core, instruction, epilogue, ..self.arithmetic() };
        recipe::product(product, &recipe, self.declared)
    }

    /// The sum of each row of a matrix over `divisor`, as a column.
    pub fn sums(&self, x: &Tensor, divisor: f64) -> Result<Tensor> {
        let plain = Recipe { order: self.recipe.order.clone(), ..self.arithmetic() };
        recipe::product(&Product { divisor, ..Product::row_sums(x.clone()) }, &plain, self.declared)
    }

    /// The sum of the squares of each row over `divisor`, as a column.
    pub fn squares(&self, x: &Tensor, divisor: f64) -> Result<Tensor> {
        let &[rows, length] = x.shape() else { unreachable!("rows make a matrix") };
        if self.recipe.fma != Some(true) {
            return self.sums(&self.mul(x, x)?, divisor);
        }
        let product = Product::new(x.reshaped(&[rows, 1, length]), x.reshaped(&[rows, length, 1]));
        Ok(self.product(&Product { divisor, ..product })?.reshaped(&[rows, 1]))
    }
}

/// The greatest of each row of a matrix and of the column `before`, which has its type.
pub fn maxima(x: &Tensor, before: Option<&Tensor>) -> Tensor {
    let values = x.to_f64();
    let of_row = |(row, values): (usize, &[f64])| {
        greatest(&[greatest(values), before.map_or(f64::NEG_INFINITY, |before| before.get(row))])
    };
    let maxima: Vec<f64> = values.chunks(x.shape()[1]).enumerate().map(of_row).collect();
    Tensor::from_values(&[maxima.len(), 1], x.dtype(), &maxima)
}

/// `x` with each `old` replaced by `new`, which its format holds.
pub fn replacing(x: &Tensor, old: f64, new: f64) -> Tensor {
    let format = x.format().unwrap_or(Format::F64);
    x.mapped(format, &|x| x.iter_mut().filter(|x| **x == old).for_each(|x| *x = new))
}

/// The tensors' elements one after another, in this shape.
pub fn joined(shape: &[usize], dtype: impl Into<Dtype>, pieces: &[Tensor]) -> Tensor {
    let bytes: Vec<_> = pieces.iter().map(|piece| piece.read_bytes(0, piece.len())).collect();
    Tensor::from_stored(shape, dtype, bytes.concat())
}

/// Each of these formulas in the orders that simple code has, with intermediates in the
/// accumulator's format and then in the declared one; last, with sums in the declared one too.
pub fn candidates(declared: Format, formulas: &[&str]) -> Vec<Recipe> {
    const NUMPY: &str = "halves(128, align=8, inner=lanes(8, combine=pairwise, tail=after))";
    let orders = [None, Some(NUMPY.parse().expect("the order is well formed"))];
    let narrow = Some(declared).filter(|&declared| declared != declared.accumulator());
    let mut formats = vec![(None, None), (narrow, None), (None, narrow)];
    formats.dedup();
    let mut recipes = Vec::new();
    for (intermediate, accumulate) in formats {
        for formula in formulas {
            recipes.extend(orders.iter().cloned().map(|order| Recipe {
                formula: Some(formula.to_string()),
                order,
                intermediate,
                accumulate,
                ..Recipe::default()
            }));
        }
    }
    recipes
}
