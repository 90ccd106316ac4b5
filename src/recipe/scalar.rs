//! One element at a time, one operation at a time: the definition that faster code must match.

use crate::number::arithmetic::Elementwise::{self, Add, Cast, Fma, Mul, Sub};
use crate::number::arithmetic::{Flags, Unit};
use crate::tensor::{Product, Tensor};

use super::order::Running;
use super::{Plan, Settled, Step, Unstored};

/// The inputs of one element of a product, as given.
pub struct Terms {
    /// The left factors.
    pub a: Vec<f64>,
    /// The right factors: ones for a plain sum.
    pub b: Vec<f64>,
    /// The element of `c`, if there is one.
    pub c: Option<f64>,
    /// For sparse operands, whether both factors of each term are stored.
    pub stored: Option<Vec<bool>>,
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

impl Terms {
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
        let is_stored = |term| {
            left.is_none_or(|left| left.get(row, term).is_some())
                && right.is_none_or(|right| right.get(batch * k + term, column).is_some())
        };
        let stored = left.or(right).map(|_| (0..k).map(is_stored).collect());
        Self { a, b, c: product.addend().map(|c| c.get(index)), stored }
    }
}

/// The stack machine of a [`Plan`].
pub struct Machine<'a> {
    settled: &'a Settled,
    stack: Vec<f64>,
    /// The exceptions raised so far.
    pub flags: Flags,
}

/// Is told of each step once it is done, and of each term as a step of its own, with the sum that
/// it changed.
pub type Observer<'a> = &'a mut dyn FnMut(Step, Option<usize>, f64);

impl<'a> Machine<'a> {
    /// A machine with the arithmetic of a recipe that has no tensor core.
    pub fn new(settled: &'a Settled) -> Self {
        Self { settled, stack: Vec::new(), flags: Flags::default() }
    }

    /// The element of the result.
    pub fn evaluate(&mut self, plan: &Plan, terms: &Terms, observe: Observer) -> f64 {
        let settled = self.settled;
        let skipped = terms.stored.as_ref().filter(|_| settled.unstored == Unstored::Skip);
        let mut taken = 0;
        for &step in &plan.steps {
            let Step::Terms { count, running } = step else {
                self.step(step, terms.c);
                observe(step, None, self.stack[self.stack.len() - 1]);
                continue;
            };
            for done in 1..=count as usize {
                let term = plan.term(taken);
                taken += 1;
                if skipped.is_none_or(|stored| stored[term]) {
                    let a = settled.preparing[0].apply(terms.a[term], 0.0, &mut self.flags);
                    let b = settled.preparing[1].apply(terms.b[term], 0.0, &mut self.flags);
                    self.take(running, a, b);
                }
                if let Running::Fused(group) | Running::Wide(group) = running
                    && (done % usize::from(group) == 0 || done == count as usize)
                {
                    let wide = self.pop();
                    let rounded = Unit::new(settled.unit.rounder()).apply_flagged(
                        Cast,
                        [wide; 3],
                        &mut self.flags,
                    );
                    self.stack.push(rounded);
                }
                let sum = self.stack.len() - 1 - usize::from(running == Running::Kahan);
                observe(step, Some(term), self.stack[sum]);
            }
        }
        let sum = self.pop();
        let result = settled.finishing.apply(sum, terms.c.unwrap_or(0.0), &mut self.flags);
        if result.is_nan() { f64::NAN } else { result }
    }

    fn pop(&mut self) -> f64 {
        self.stack.pop().expect("a plan pops only what it pushed")
    }

    fn apply(&mut self, operation: Elementwise, a: f64, b: f64, c: f64) -> f64 {
        self.settled.unit.apply_flagged(operation, [a, b, c], &mut self.flags)
    }

    fn step(&mut self, step: Step, c: Option<f64>) {
        let settled = self.settled;
        let value = match step {
            Step::Zero => 0.0,
            Step::Addend => match (c, &settled.starting) {
                (Some(c), Some(stage)) => stage.apply(c, 0.0, &mut self.flags),
                _ => 0.0,
            },
            Step::Add => {
                let (right, left) = (self.pop(), self.pop());
                self.apply(Add, left, right, 0.0)
            }
            Step::Combine => {
                let (part, total) = (self.pop(), self.pop());
                settled.combining.apply(total, part, &mut self.flags)
            }
            Step::Store => settled.storing.apply(self.pop(), 0.0, &mut self.flags),
            Step::KahanAdd => {
                let (part, error) = (self.pop(), self.pop());
                let corrected = self.apply(Sub, part, error, 0.0);
                self.compensate(corrected)
            }
            Step::Drop => {
                self.pop();
                return;
            }
            Step::Terms { .. } => unreachable!("terms are taken one by one"),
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
        Unit::nearest(crate::number::Format::F64).apply_flagged(Fma, operands, &mut self.flags)
    }
}
