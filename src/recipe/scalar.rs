//! One element at a time, one operation at a time: the definition that faster code must match.

use std::ops::Range;

use crate::number::Format;
use crate::number::arithmetic::Elementwise::{self, Add, Cast, Fma, Mul, Sub};
use crate::number::arithmetic::{Flags, Fpu};
use crate::tensor::{Product, Tensor, stored_row};

use super::order::Running;
use super::{Plan, PlanStep, ResolvedRecipe, Unstored};

/// The inputs of one element of a product, as given.
pub struct ElementInputs {
    /// The left factors.
    pub a: Vec<f64>,
    /// The right factors: ones for a plain sum.
    pub b: Vec<f64>,
    /// The element of `c`, if there is one.
    pub c: Option<f64>,
    /// For sparse operands, whether the two factors of each term are stored.
    pub stored: Option<Vec<[bool; 2]>>,
}

/// Fills `out` with a column of a matrix.
pub fn read_column(matrix: &Tensor, column: usize, out: &mut [f64]) {
    match matrix.sparse() {
        Some(entries) => {
            out.iter_mut()
                .enumerate()
                .for_each(|(row, x)| *x = entries.get(row, column).copied().unwrap_or(0.0));
        }
        None => matrix.sliced(1, column..column + 1).read_f64(0, out),
    }
}

impl ElementInputs {
    /// The inputs of the element with this row-major index.
    pub fn of(product: &Product, index: usize) -> Self {
        let (m, k, n) = product.sizes();
        let (batch, row, column) = (index / (m * n), index / n, index % n);
        let (mut a, mut b) = (vec![0.0; k], vec![1.0; k]);
        product.a.read_f64(row * k, &mut a);
        if let Some(right) = &product.b {
            read_column(&right.matrix(batch), column, &mut b);
        }
        let (left, right) = (product.a.sparse(), product.b.as_ref().and_then(Tensor::sparse));
        let stored = left.or(right).map(|_| {
            let mut stored = vec![[left.is_none(), right.is_none()]; k];
            for &term in left.iter().flat_map(|left| stored_row(left, row).0) {
                stored[term][0] = true;
            }
            if let Some(right) = right {
                for (term, stored) in (batch * k..).zip(&mut stored) {
                    stored[1] = right.get(term, column).is_some();
                }
            }
            stored
        });
        Self { a, b, c: product.addend().map(|c| c.get(index)), stored }
    }
}

/// The stack machine of a [`Plan`].
pub struct PlanMachine<'a> {
    settled: &'a ResolvedRecipe,
    stack: Vec<f64>,
    /// The exceptions raised so far.
    pub flags: Flags,
}

/// Is told of each step once it is done, with the sum that it changed. A step of terms is told
/// once for each rounding of that sum, with the positions of the terms that it took in.
pub type Observer<'a> = &'a mut dyn FnMut(PlanStep, Range<usize>, f64);

impl<'a> PlanMachine<'a> {
    /// A machine with the arithmetic of a recipe.
    pub fn new(settled: &'a ResolvedRecipe) -> Self {
        Self { settled, stack: Vec::new(), flags: Flags::default() }
    }

    /// The element of the result.
    pub fn evaluate(&mut self, plan: &Plan, terms: &ElementInputs, observe: Observer) -> f64 {
        let settled = self.settled;
        let mut taken = 0;
        for &step in &plan.steps {
            let PlanStep::Terms { count, running } = step else {
                self.step(step, terms.c);
                observe(
                    step,
                    0..0,
                    self.stack[self.stack.len() - 1 - usize::from(step == PlanStep::KahanAdd)],
                );
                continue;
            };
            let group = match (settled.tensor_core, running) {
                (Some(unit), _) => unit.step(),
                (_, Running::Fused(group) | Running::Wide(group)) => group.into(),
                _ => 1,
            };
            let end = taken + count as usize;
            while taken < end {
                let positions = taken..end.min(taken + group);
                taken = positions.end;
                self.take_group(
                    running,
                    terms,
                    &mut positions.clone().map(|position| plan.term(position)),
                );
                let sum = self.stack.len() - 1 - usize::from(running == Running::Kahan);
                observe(step, positions, self.stack[sum]);
            }
        }
        let sum = self.pop();
        let result = settled.finishing.apply(sum, terms.c.unwrap_or(0.0), &mut self.flags);
        if result.is_nan() { f64::NAN } else { result }
    }

    /// A term's factors as the sum reads them, unless it is skipped. An unstored factor stays +0.
    fn factors(&mut self, terms: &ElementInputs, term: usize) -> Option<(f64, f64)> {
        let stored = terms.stored.as_ref().map_or([true; 2], |stored| stored[term]);
        if self.settled.unstored == Unstored::Skip && stored != [true; 2] {
            return None;
        }
        let mut prepared = |side: usize, x: f64| {
            if stored[side] {
                self.settled.preparing[side].apply(x, 0.0, &mut self.flags)
            } else {
                x
            }
        };
        Some((prepared(0, terms.a[term]), prepared(1, terms.b[term])))
    }

    /// Takes in the terms that pass between one value of the accumulator and the next.
    fn take_group(
        &mut self,
        running: Running,
        terms: &ElementInputs,
        group: &mut dyn Iterator<Item = usize>,
    ) {
        if let Some(unit) = self.settled.tensor_core {
            let (a, b): (Vec<f64>, Vec<f64>) =
                group.filter_map(|term| self.factors(terms, term)).unzip();
            let sum = unit.dot(&a, &b, self.pop());
            return self.stack.push(sum);
        }
        for term in group {
            if let Some((a, b)) = self.factors(terms, term) {
                self.take(running, a, b);
            }
        }
        if matches!(running, Running::Fused(_) | Running::Wide(_)) {
            let (wide, unit) = (self.pop(), Fpu::new(self.settled.unit.rounder()));
            self.stack.push(unit.apply_flagged(Cast, [wide; 3], &mut self.flags));
        }
    }

    fn pop(&mut self) -> f64 {
        self.stack.pop().expect("a plan pops only what it pushed")
    }

    fn apply(&mut self, operation: Elementwise, a: f64, b: f64, c: f64) -> f64 {
        self.settled.unit.apply_flagged(operation, [a, b, c], &mut self.flags)
    }

    fn step(&mut self, step: PlanStep, c: Option<f64>) {
        let settled = self.settled;
        let value = match step {
            PlanStep::Zero => 0.0,
            PlanStep::Addend => match (c, &settled.starting) {
                (Some(c), Some(stage)) => stage.apply(c, 0.0, &mut self.flags),
                _ => 0.0,
            },
            PlanStep::Add => {
                let (right, left) = (self.pop(), self.pop());
                self.apply(Add, left, right, 0.0)
            }
            PlanStep::Combine => {
                let (part, total) = (self.pop(), self.pop());
                settled.combining.apply(total, part, &mut self.flags)
            }
            PlanStep::Store => settled.storing.apply(self.pop(), 0.0, &mut self.flags),
            PlanStep::KahanAdd => {
                let (part, error) = (self.pop(), self.pop());
                let corrected = self.apply(Sub, part, error, 0.0);
                self.compensate(corrected)
            }
            PlanStep::Drop => {
                self.pop();
                return;
            }
            PlanStep::Terms { .. } => unreachable!("terms are taken one by one"),
        };
        self.stack.push(value);
    }

    /// Adds to the sum on top, and gives the new compensation.
    fn compensate(&mut self, corrected: f64) -> f64 {
        let old = self.pop();
        let sum = self.apply(Add, old, corrected, 0.0);
        self.stack.push(sum);
        let added = self.apply(Sub, sum, old, 0.0);
        self.apply(Sub, added, corrected, 0.0)
    }

    fn take(&mut self, running: Running, a: f64, b: f64) {
        let (top, unit, fma) = (self.pop(), self.settled.unit, self.settled.fma);
        let running = match running {
            Running::Unfused if !self.settled.multiplies => Running::Plain,
            Running::Wide(group) if !self.settled.multiplies => Running::Fused(group),
            other => other,
        };
        let value = match running {
            Running::Plain if fma => self.apply(Fma, a, b, top),
            Running::Plain | Running::Unfused => {
                let product = self.apply(Mul, a, b, 0.0);
                self.apply(Add, top, product, 0.0)
            }
            Running::Kahan => {
                let corrected = if fma {
                    self.apply(Fma, a, b, -top)
                } else {
                    let product = self.apply(Mul, a, b, 0.0);
                    self.apply(Sub, product, top, 0.0)
                };
                self.compensate(corrected)
            }
            Running::Fused(_) => self.widely([unit.read(a), unit.read(b), top]),
            Running::Wide(_) => {
                let product = self.apply(Mul, a, b, 0.0);
                self.widely([product, 1.0, top])
            }
        };
        self.stack.push(value);
    }

    fn widely(&mut self, operands: [f64; 3]) -> f64 {
        Fpu::nearest(Format::F64).apply_flagged(Fma, operands, &mut self.flags)
    }
}
