//! A recipe checked against one product, with every default filled in.

use crate::error;
use crate::error::{Error, Result};
use crate::number::arithmetic::{Elementwise, Fpu};
use crate::number::{Format, Rounding};
use crate::tensor::{Product, Tensor};

use super::StageOperand::{Constant, Other, Value};
use super::order::Running;
use super::{
    Divide, Epilogue, Order, Plan, Prescale, Recipe, Region, Stage, Subnormals, Unstored,
    tensor_core,
};

/// Everything that an executor needs. An element of the result is: [`Self::factors`], summed by
/// [`Self::plan`], then [`Self::finishing`]. Regions are settled apart, through [`Recipe::within`].
#[derive(Debug, Clone, PartialEq)]
pub struct ResolvedRecipe {
    /// The order of summation.
    pub order: Order,
    /// Whether a plain running sum takes its products unrounded. Always so for a sum without right
    /// factors, whose terms are `a * 1`.
    pub fma: bool,
    /// Whether there are right factors. Without them, no term is rounded as a product.
    pub multiplies: bool,
    /// The accumulator's arithmetic.
    pub unit: Fpu,
    /// The tensor core that sums each part, or all the terms.
    pub tensor_core: Option<tensor_core::CoreUnit>,
    /// What each left and each right factor goes through first.
    pub preparing: [Stage; 2],
    /// If the sum starts from the addend, what an element of `c` goes through to become it. Without
    /// a `c` the addend is +0.
    pub starting: Option<Stage>,
    /// Whether the outermost parts have their own arithmetic: the next two fields.
    pub marks_parts: bool,
    /// What a finished outermost part goes through.
    pub storing: Stage,
    /// How a total takes in an outermost part, which is the other value.
    pub combining: Stage,
    /// What the sum goes through, with the element of `c` as the other value.
    pub finishing: Stage,
    /// The format of the result.
    pub output: Format,
    /// What an unstored entry does.
    pub unstored: Unstored,
}

impl ResolvedRecipe {
    /// The plan for `k` terms.
    pub fn plan(&self, k: usize) -> Result<Plan> {
        Plan::compile(&self.order, k, self.starting.is_some(), self.marks_parts)
            .map_err(|error| error.at("order"))
    }

    /// The same arithmetic in another order, with nothing before or after the sum.
    pub(super) fn bare(&self, order: &Order, starts: bool) -> Self {
        Self {
            order: order.clone(),
            preparing: Default::default(),
            starting: starts.then(Stage::default),
            marks_parts: false,
            storing: Stage::default(),
            combining: Stage::default(),
            finishing: Stage::default(),
            output: self.unit.format(),
            ..*self
        }
    }

    /// The product with its factors as the sum reads them: rounded and scaled.
    pub fn factors(&self, product: &Product) -> Product {
        let prepared = |factor: &Tensor, stage: &Stage| match stage.0.last() {
            Some(last) => {
                let stage = stage.clone();
                factor.converted(last.unit.format(), move |values| stage.apply_all(values, &[]))
            }
            None => factor.clone(),
        };
        let b = product.b.as_ref().map(|b| prepared(b, &self.preparing[1]));
        Product { a: prepared(&product.a, &self.preparing[0]), b, c: product.c.clone(), ..*product }
    }
}

fn refuse<T>(key: &str, error: Error) -> Result<T> {
    Err(error.at(key))
}

impl Recipe {
    /// The recipe that holds in a region, or outside them all.
    pub fn within(&self, region: Option<&Region>) -> Self {
        let order =
            region.and_then(|region| region.order.as_ref()).or(self.order.as_ref()).cloned();
        let fma = region.and_then(|region| region.fma).or(self.fma);
        Self { order, fma, regions: None, formula: self.formula.clone(), ..*self }
    }

    /// The index of the region that holds an element of a matrix.
    pub fn region_of(&self, row: usize, column: usize) -> Option<usize> {
        self.regions
            .as_ref()?
            .iter()
            .rposition(|region| region.has_row(row) && region.has_column(column))
    }

    /// The settled recipe outside the regions, then that of each region.
    pub fn settle_regions(
        &self,
        product: &Product,
        declared: Format,
    ) -> Result<Vec<ResolvedRecipe>> {
        let regions = self.regions.as_deref().unwrap_or_default();
        if regions.len() > Region::LIMIT {
            return refuse("regions", error!("a recipe has at most {} regions", Region::LIMIT));
        }
        let inside = regions.iter().map(|region| {
            let settled = self.within(Some(region)).settle(product, declared);
            settled.map_err(|error| Error { key: vec!["regions".into()], ..error })
        });
        [self.settle(product, declared)].into_iter().chain(inside).collect()
    }

    /// Checks the recipe against a product and fills in its defaults, leaving out the regions.
    pub fn settle(&self, product: &Product, declared: Format) -> Result<ResolvedRecipe> {
        let order = self.order.clone().unwrap_or_default();
        let accumulate = self.accumulate.unwrap_or(match self.tensor_core {
            Some(_) => Format::F32,
            None => declared.accumulator(),
        });
        self.check_order(&order, product.sizes().1, accumulate)?;
        let (unit, outer) =
            (self.unit(accumulate), self.unit(self.combine_in.unwrap_or(accumulate)));
        let scale = |x: f64| outer.format().round(x);
        let (alpha, beta) =
            (if self.prescale.is_some() { 1.0 } else { scale(product.alpha) }, scale(product.beta));
        let epilogue = self.settle_epilogue(&order, alpha)?;
        let per_block = matches!(epilogue, Epilogue::PerBlock | Epilogue::PerBlockFused);
        let starts = per_block || epilogue == Epilogue::Start && product.addend().is_some();

        let mut starting = Stage::default();
        if starts && product.addend().is_some() {
            starting.push(Value, outer, Elementwise::Mul, &[Value, Constant(beta)]);
        }
        let (mut storing, mut combining) = (Stage::default(), Stage::default());
        let marks_parts = self.partials.is_some()
            || self.combine_in.is_some()
            || per_block && alpha != 1.0
            || self.tensor_core.is_some() && order != Order::SEQUENTIAL;
        if marks_parts {
            for format in self
                .partials
                .into_iter()
                .chain(self.combine_in.or(self.partials.and(Some(accumulate))))
            {
                storing.push(Value, self.conversion(format), Elementwise::Cast, &[Value]);
            }
            if epilogue == Epilogue::PerBlock {
                storing.push(Value, outer, Elementwise::Mul, &[Value, Constant(alpha)]);
            }
            if epilogue == Epilogue::PerBlockFused {
                combining.push(Value, outer, Elementwise::Fma, &[Other, Constant(alpha), Value]);
            } else {
                combining.push(Value, outer, Elementwise::Add, &[Value, Other]);
            }
        }
        let mut finishing = match starts {
            true => Stage::default(),
            false => scaling(epilogue, outer, alpha, product.addend().map(|_| beta)),
        };
        let output = self.output.unwrap_or(declared);
        self.divide_and_convert(&mut finishing, outer, product.divisor, output);
        Ok(ResolvedRecipe {
            tensor_core: self.settle_tensor_core(&order, product, accumulate)?,
            preparing: self.settle_factors(product, unit)?,
            fma: self.fma.unwrap_or(false) || product.b.is_none(),
            multiplies: product.b.is_some(),
            starting: starts.then_some(starting),
            unstored: self.unstored.unwrap_or_default(),
            order,
            unit,
            marks_parts,
            storing,
            combining,
            finishing,
            output,
        })
    }

    fn check_order(&self, order: &Order, k: usize, accumulate: Format) -> Result<()> {
        if k > u32::MAX as usize || order.any(&|order| matches!(order, Order::Tree(_))) {
            Plan::new(order, k).map_err(|error| error.at("order"))?;
        }
        if order.widens() && accumulate == Format::F64 {
            let error = error!(
                "`fused` and `wide` carry their sums in f64, so they need a narrower accumulator"
            );
            return refuse("order", error.help("set `accumulate`, or use `fma = true`"));
        }
        let key = if self.partials.is_some() { "partials" } else { "combine_in" };
        match order.outer_combination() {
            _ if self.partials.or(self.combine_in).is_none() => Ok(()),
            None => refuse(
                key,
                error!("`{key}` needs an order with parts, and `{order}` has none")
                    .help("use split-k, blocks, warp, or plain lanes whose tail wraps"),
            ),
            Some(combination) if combination.compensates() => {
                refuse(key, error!("`{key}` does not go with a compensated combination"))
            }
            Some(_) => Ok(()),
        }
    }

    fn settle_epilogue(&self, order: &Order, alpha: f64) -> Result<Epilogue> {
        let epilogue = self.epilogue.unwrap_or(match self.tensor_core {
            Some(_) if alpha == 1.0 => Epilogue::Start,
            Some(_) => Epilogue::Fused,
            None => Epilogue::Separate,
        });
        match (epilogue, order) {
            (Epilogue::Start, _) if alpha != 1.0 => refuse(
                "epilogue",
                error!("a sum that starts from `c` cannot be scaled by `alpha` afterwards")
                    .help("set `prescale = \"a\"`, or use `epilogue = \"fused\"`"),
            ),
            (Epilogue::PerBlock | Epilogue::PerBlockFused, Order::Blocks(blocks))
                if blocks.combine != Order::SEQUENTIAL =>
            {
                refuse(
                    "epilogue",
                    error!(
                        "a per-block epilogue adds the blocks in order, not as `{}`",
                        blocks.combine
                    ),
                )
            }
            (_, Order::Blocks(_)) => Ok(epilogue),
            // Any other order is one block.
            (Epilogue::PerBlock, _) => Ok(Epilogue::Separate),
            (Epilogue::PerBlockFused, _) => Ok(Epilogue::Fused),
            _ => Ok(epilogue),
        }
    }

    fn divide_and_convert(&self, stage: &mut Stage, unit: Fpu, divisor: f64, output: Format) {
        match self.divide.unwrap_or_default() {
            _ if divisor == 1.0 => {}
            Divide::Division => {
                stage.push(Value, unit, Elementwise::Div, &[Value, Constant(divisor)])
            }
            Divide::Reciprocal => {
                stage.push(
                    Value,
                    unit,
                    Elementwise::Mul,
                    &[Value, Constant(unit.div(1.0, divisor))],
                );
            }
        }
        if !output.contains(unit.format()) {
            stage.push(Value, self.conversion(output), Elementwise::Cast, &[Value]);
        }
    }

    fn settle_factors(&self, product: &Product, unit: Fpu) -> Result<[Stage; 2]> {
        let mut stages: [Stage; 2] = Default::default();
        let held = |factor: &Tensor, format: Format| {
            factor.format().is_some_and(|own| format.contains(own))
        };
        for (stage, factor) in stages.iter_mut().zip([&product.a].into_iter().chain(&product.b)) {
            if let Some(rounding) =
                self.round_inputs.filter(|to| factor.format() != Some(to.format))
            {
                stage.push(Value, Fpu::new(rounding.rounder()), Elementwise::Cast, &[Value]);
            }
        }
        if let Some(operand) = self.prescale {
            if operand == Prescale::B && product.b.is_none() {
                return refuse("prescale", error!("a plain sum has no `b` to scale"));
            }
            let alpha = Constant(unit.format().round(product.alpha));
            stages[operand as usize].push(Value, unit, Elementwise::Mul, &[Value, alpha]);
        }
        let rounds_terms =
            product.b.is_none() && self.fma != Some(true) && self.tensor_core.is_none();
        if rounds_terms && !held(&product.a, unit.format()) && !self.takes_unrounded_terms() {
            stages[0].push(Value, self.conversion(unit.format()), Elementwise::Cast, &[Value]);
        }
        Ok(stages)
    }

    fn takes_unrounded_terms(&self) -> bool {
        self.order.as_ref().is_some_and(|order| {
            order.any(&|order| matches!(order, Order::Running(Running::Fused(_))))
        })
    }

    fn settle_tensor_core(
        &self,
        order: &Order,
        product: &Product,
        accumulate: Format,
    ) -> Result<Option<tensor_core::CoreUnit>> {
        let Some(generation) = self.tensor_core else {
            return match self.instruction {
                Some(_) => refuse("instruction", error!("`instruction` needs a `tensor_core`")),
                None => Ok(None),
            };
        };
        let fixed = [
            ("fma", self.fma == Some(false)),
            ("rounding", self.rounding.unwrap_or_default() != Rounding::NearestEven),
            ("subnormals", self.subnormals.unwrap_or_default() != Subnormals::Keep),
            ("unstored", self.unstored == Some(Unstored::Skip)),
            ("prescale", self.prescale.is_some()),
        ];
        if let Some((key, _)) = fixed.into_iter().find(|(_, is_set)| *is_set) {
            let error = error!("a tensor core has its own arithmetic, which `{key}` cannot change");
            return refuse(key, error.help(format!("remove `{key}` or `tensor_core`")));
        }
        match order {
            Order::Running(Running::Plain) => {}
            Order::Blocks(blocks)
                if blocks.inner == Order::SEQUENTIAL && !blocks.combine.compensates() => {}
            _ => {
                let error = error!("a tensor core cannot sum in the order `{order}`");
                return refuse(
                    "order",
                    error.help("only split-k or blocks, with no `inner`, go with `tensor_core`"),
                );
            }
        }
        let read_as = |factor: &Tensor| {
            self.round_inputs.map(|to| to.format).or(factor.format()).unwrap_or(Format::F64)
        };
        let formats = [&product.a, product.b.as_ref().unwrap_or(&product.a)].map(read_as);
        tensor_core::CoreUnit::mixed(generation, self.instruction, formats, accumulate).map(Some)
    }
}

/// `alpha * sum + beta * c`, after the sum. `beta` is `None` without a `c`.
fn scaling(epilogue: Epilogue, unit: Fpu, alpha: f64, beta: Option<f64>) -> Stage {
    let mut stage = Stage::default();
    if alpha != 1.0 && (epilogue != Epilogue::Fused || beta.is_none()) {
        stage.push(Value, unit, Elementwise::Mul, &[Value, Constant(alpha)]);
    }
    match (beta, epilogue) {
        (None, _) => {}
        (Some(beta), Epilogue::FusedBeta) => {
            stage.push(Value, unit, Elementwise::Fma, &[Other, Constant(beta), Value])
        }
        (Some(beta), _) => {
            stage.push(Other, unit, Elementwise::Mul, &[Other, Constant(beta)]);
            match epilogue {
                Epilogue::Fused => {
                    stage.push(Value, unit, Elementwise::Fma, &[Value, Constant(alpha), Other])
                }
                _ => stage.push(Value, unit, Elementwise::Add, &[Value, Other]),
            }
        }
    }
    stage
}
