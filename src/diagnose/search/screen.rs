//! Tries candidates on a few elements, within a budget, and keeps the best.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::number::Format;
use crate::recipe::order::Running;
use crate::recipe::{Order, Plan, Recipe, ResolvedRecipe, SampledTerms};
use crate::tensor::Tensor;

use super::evidence::{SearchEvidence, same};

/// With this many different informative elements, a chance match is out of the question.
const DECISIVE: usize = 10;

/// The work after which the count of rivals to a witness stops.
const RIVAL_WORK: usize = 400_000;

/// The values of a candidate on the probes.
pub type ProbeValues = [f64; SampledTerms::LIMIT];

/// The state of a search on one set of elements. Work is counted in nominal nanoseconds, never
/// measured, so that the answer is the same on every machine.
pub struct RecipeScreen<'a> {
    pub evidence: &'a SearchEvidence<'a>,
    pub sample: SampledTerms,
    /// The result at the probes.
    pub wanted: Vec<f64>,
    /// The probes that are not correctly rounded, as a set of bits.
    informative: u32,
    /// How many of those differ from one another.
    distinct: usize,
    /// The best candidate so far, and the probes that it matches.
    best: Option<(Recipe, u32)>,
    /// Later candidates that match every probe too.
    equals: Vec<Recipe>,
    /// The informative probes matched, for each candidate.
    scores: Vec<u8>,
    spent: usize,
    deadline: usize,
    /// The share of informative probes past which a replay is the quicker way on.
    good_enough: f64,
}

impl<'a> RecipeScreen<'a> {
    /// A screen on the elements with these indices.
    pub fn new(evidence: &'a SearchEvidence<'a>, probes: &[usize]) -> Self {
        let wanted: Vec<f64> = probes.iter().map(|&index| evidence.result.get(index)).collect();
        let misrounded =
            (0..probes.len()).filter(|&at| !same(wanted[at], evidence.rounded.get(probes[at])));
        let (informative, mut values) =
            misrounded.fold((0, Vec::new()), |(set, mut values), at| {
                values.push(wanted[at].to_bits());
                (set | 1 << at, values)
            });
        values.sort_unstable();
        values.dedup();
        Self {
            evidence,
            sample: SampledTerms::gather(
                evidence.product,
                probes,
                evidence.base.unstored.unwrap_or_default(),
            ),
            wanted,
            informative,
            distinct: values.len(),
            best: None,
            equals: Vec::new(),
            scores: Vec::new(),
            spent: 0,
            deadline: usize::MAX,
            // In a small output, a wrong order can fit several regions fairly well.
            good_enough: if evidence.result.len() <= 256 { 0.85 } else { 0.55 },
        }
    }

    /// The number of terms in each sum.
    pub fn k(&self) -> usize {
        self.evidence.product.sizes().1
    }

    fn native_cost(&self) -> usize {
        300 + self.k() * if self.wanted.len() > 4 { 2 } else { 1 }
    }

    fn replay_cost(&self) -> usize {
        self.evidence.work() / 50
    }

    /// Allows the candidates that follow `share` of the usual work: thousands of short sums,
    /// hundreds of long ones, or an eighth of a replay.
    pub fn allow(&mut self, share: f64) {
        self.allow_up_to(share, 50_000_000);
    }

    /// The same for the orders of the likeliest arithmetic, which are worth more on very long sums.
    pub fn allow_amply(&mut self, share: f64) {
        self.allow_up_to(share, 150_000_000);
    }

    fn allow_up_to(&mut self, share: f64, for_long_sums: usize) {
        let cost = self.native_cost();
        let usual = (6000 * cost)
            .min(20_000_000)
            .max((400 * cost).min(for_long_sums))
            .max(self.replay_cost() / 8);
        if !self.is_perfect() {
            self.deadline = self.spent + (usual as f64 * share) as usize;
        }
    }

    /// Whether some candidate matches every probe.
    pub fn is_perfect(&self) -> bool {
        self.best.as_ref().is_some_and(|best| best.1.count_ones() as usize == self.wanted.len())
    }

    /// Whether the probes can tell recipes apart.
    pub fn is_decisive(&self) -> bool {
        self.distinct >= DECISIVE
    }

    /// The number of different values among the probes that are not correctly rounded.
    pub fn distinct(&self) -> usize {
        self.distinct
    }

    /// Whether no more candidates are to be tried, until more work is allowed.
    pub fn is_spent(&self) -> bool {
        self.spent >= self.deadline
    }

    /// Whether the search of `base`'s orders can end: the best is perfect, or has that arithmetic
    /// and is so good that a replay and a look at what it misses is the quicker way on.
    pub fn is_settled_on(&self, base: &Recipe) -> bool {
        if self.is_perfect() {
            return self.is_spent();
        }
        let formats = |recipe: &Recipe| {
            (
                recipe.round_inputs,
                recipe.accumulate,
                recipe.partials,
                recipe.output,
                recipe.rounding,
            )
        };
        self.best.as_ref().is_some_and(|best| formats(&best.0) == formats(base))
            && self.is_decisive()
            && self.share() >= self.good_enough
            && self.spent >= self.replay_cost() / 64
    }

    /// Whether the whole search can end. One narrow arithmetic is often partly like another, so
    /// only an ordinary candidate ends it without being perfect.
    pub fn is_settled(&self) -> bool {
        self.is_settled_on(&self.evidence.base)
    }

    /// The share of the informative probes that the best candidate matches.
    fn share(&self) -> f64 {
        let matched = self.best.as_ref().map_or(0, |best| best.1 & self.informative);
        f64::from(matched.count_ones()) / f64::from(self.informative.count_ones().max(1))
    }

    /// The share of informative probes that an ordinary wrong candidate matches.
    pub fn chance(&self) -> f64 {
        let mut scores = self.scores[..self.scores.len().min(16)].to_vec();
        scores.sort_unstable();
        f64::from(scores.get(scores.len() / 2).copied().unwrap_or(0))
            / f64::from(self.informative.count_ones().max(1))
    }

    /// The best candidate and the probes that it matches.
    pub fn best(&self) -> Option<&(Recipe, u32)> {
        self.best.as_ref()
    }

    /// The later candidates that match every probe too.
    pub fn equals(&self) -> &[Recipe] {
        &self.equals
    }

    /// The best candidate, if it is worth a replay.
    pub fn promising(&self) -> Option<&Recipe> {
        let (recipe, _) = self.best.as_ref()?;
        let cheap = self.settle(recipe).is_some_and(|settled| SampledTerms::is_native(&settled))
            || self.replay_cost() < 20_000;
        let worthwhile = self.is_perfect()
            || self.informative == 0
            || self.share() >= if cheap { 0.3 } else { 0.6 };
        worthwhile.then_some(recipe)
    }

    /// The number of different arithmetics that match every probe, besides the best.
    pub fn rivals(&self) -> usize {
        if self.equals.is_empty() {
            return 0;
        }
        let identity = |recipe: &Recipe| {
            let others = Recipe { order: None, ..recipe.clone() };
            let plan =
                Plan::new(recipe.order.as_ref().unwrap_or(&Order::SEQUENTIAL), self.k()).ok();
            let hasher = BuildHasherDefault::<DefaultHasher>::new();
            hasher.hash_one((plan, others.fma, others.describe_options(), others.tensor_core))
        };
        let all = self.equals.iter().chain(self.best.as_ref().map(|best| &best.0));
        all.map(identity).collect::<HashSet<_>>().len() - 1
    }

    fn settle(&self, recipe: &Recipe) -> Option<ResolvedRecipe> {
        recipe.settle(self.evidence.product, self.evidence.declared).ok()
    }

    /// Tries one candidate, whatever the budget, and gives its values. `None` if it is impossible.
    pub fn attempt(&mut self, recipe: &Recipe) -> Option<ProbeValues> {
        let settled = self.settle(recipe)?;
        self.evaluate(&settled, &|| recipe.clone())
    }

    /// Tries candidates until the budget is spent.
    pub fn attempt_all(&mut self, recipes: impl IntoIterator<Item = Recipe>) {
        for recipe in recipes {
            if self.is_spent() {
                return;
            }
            self.attempt(&recipe);
        }
    }

    /// Tries each order with each base, with and without FMA, until the budget is spent. `seen` is
    /// given the values of each.
    pub fn attempt_orders(
        &mut self,
        bases: &[Recipe],
        orders: Vec<Order>,
        seen: &mut dyn FnMut(&ProbeValues),
    ) {
        let product = self.evidence.product;
        // The product of two half-precision factors is exact in f32, so FMA changes nothing.
        let bits = |base: &Recipe| {
            let read_as =
                |factor: &Tensor| base.round_inputs.map(|to| to.format).or(factor.format());
            [&product.a]
                .into_iter()
                .chain(&product.b)
                .map(|factor| read_as(factor).unwrap_or(Format::F64).precision())
                .sum::<i32>()
        };
        let mut variants: Vec<(&Recipe, Option<bool>, ResolvedRecipe)> = Vec::new();
        for base in bases {
            let accumulator = base.accumulate.unwrap_or(self.evidence.declared.accumulator());
            let fuses = product.b.is_some()
                && (bits(base) > accumulator.precision() || self.underflows(base, accumulator));
            let choices: &[Option<bool>] = if fuses { &[Some(true), Some(false)] } else { &[None] };
            let settled = |&fma| {
                Some((base, fma, self.settle(&Recipe { fma, order: None, ..base.clone() })?))
            };
            variants.extend(choices.iter().filter_map(settled));
        }
        for mut order in orders {
            for (base, fma, settled) in &mut variants {
                if self.is_spent() {
                    return;
                }
                let recipe = |order: &Order| Recipe {
                    order: Some(order.clone()),
                    fma: *fma,
                    ..(*base).clone()
                };
                // Only an epilogue, or a sum in f64, settles differently for another order.
                if base.epilogue.is_some() || settled.unit.format() == Format::F64 && order.widens()
                {
                    self.attempt(&recipe(&order)).inspect(|values| seen(values));
                    continue;
                }
                std::mem::swap(&mut settled.order, &mut order);
                self.evaluate(settled, &|| recipe(&settled.order)).inspect(|values| seen(values));
                std::mem::swap(&mut settled.order, &mut order);
            }
        }
    }

    /// Whether products of these probes may be too small for `accumulator` to hold exactly.
    fn underflows(&self, base: &Recipe, accumulator: Format) -> bool {
        let read_as = base.round_inputs.map(|to| to.format).or(self.evidence.product.a.format());
        let smallest = self
            .wanted
            .iter()
            .filter(|x| **x != 0.0)
            .fold(f64::INFINITY, |least, x| least.min(x.abs()));
        read_as != Some(Format::F16)
            && smallest < accumulator.min_normal() / accumulator.epsilon().powi(2)
    }

    fn matched(&self, values: &ProbeValues) -> u32 {
        let each = self.wanted.iter().zip(values).enumerate();
        each.fold(0, |set, (at, (&wanted, &value))| set | u32::from(same(value, wanted)) << at)
    }

    /// The probes that a recipe matches, without its counting as a candidate.
    pub fn matches(&mut self, recipe: &Recipe) -> Option<u32> {
        let settled = self.settle(recipe).filter(|settled| self.evidence.affords(settled))?;
        let mut values = [0.0; SampledTerms::LIMIT];
        self.sample.evaluate(&settled, &mut values[..self.wanted.len()]);
        Some(self.matched(&values))
    }

    fn evaluate(
        &mut self,
        settled: &ResolvedRecipe,
        recipe: &dyn Fn() -> Recipe,
    ) -> Option<ProbeValues> {
        if !self.evidence.affords(settled) {
            return None;
        }
        let (mut values, width) = ([0.0; SampledTerms::LIMIT], self.wanted.len());
        self.sample.evaluate(settled, &mut values[..width]);
        let has_lanes = || settled.order.any(&|order| matches!(order, Order::Lanes(_)));
        let cost = match settled.order {
            Order::Running(Running::Fused(group)) => {
                self.native_cost() * (3 + 16 / usize::from(group))
            }
            _ if !SampledTerms::is_native(settled) => 300 + self.k() * (15 + 2 * width),
            // Long sums run from memory, where only the lanes of a lone one fill a vector.
            _ if self.evidence.is_long() && !(width == 1 && has_lanes()) => 4 * self.native_cost(),
            _ => self.native_cost(),
        };
        self.spent += cost;
        let matched = self.matched(&values);
        self.scores.push((matched & self.informative).count_ones() as u8);
        if self.best.as_ref().is_none_or(|best| matched.count_ones() > best.1.count_ones()) {
            self.best = Some((recipe(), matched));
            if self.is_perfect() {
                let counts_rivals = !self.is_decisive()
                    && self.evidence.result.len() <= width.max(self.distinct * 1000);
                self.deadline = self.spent + if counts_rivals { RIVAL_WORK } else { 0 };
            }
        } else if matched.count_ones() as usize == width {
            self.equals.push(recipe());
            self.spent += 10 * cost.min(self.native_cost()) / 4;
        }
        Some(values)
    }

    /// For probes that one region should explain: all of them count.
    pub fn for_region(self) -> Self {
        Self {
            distinct: self.wanted.len(),
            good_enough: 0.85,
            informative: u32::MAX >> (32 - self.wanted.len()),
            ..self
        }
    }
}
