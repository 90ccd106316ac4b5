//! Sorts the outputs into classes that share an order.
//!
//! With all rows of `a` alike and all columns of `b` alike, every output sums the same terms, so
//! two can differ only by their order.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::error::Result;
use crate::recipe::{Indices, Region};
use crate::tensor::generate::Distribution;
use crate::tensor::{Product, Tensor};

use super::bench::{Bench, ProbeOutputs};
use super::trial::{NORMAL, ProbeBatch, bits};

/// The outputs that have agreed on every sample so far.
pub struct OutputClass {
    /// Rows and columns that cover exactly these outputs, with no order set.
    pub rectangles: Vec<Region>,
    pub lines: ProbeOutputs,
    /// What they gave for each sample.
    pub samples: ProbeBatch,
}

pub struct Classes {
    columns: usize,
    /// The class of each output.
    labels: Vec<u32>,
    /// Each class's result for each sample.
    results: Vec<Vec<Tensor>>,
    /// Products of one row and one column.
    samples: Vec<Product>,
}

impl Classes {
    /// Samples until no class has split for a while.
    pub fn find(bench: &mut Bench) -> Result<Self> {
        const QUIET_SAMPLES: usize = 10;
        const MOST_SAMPLES: usize = 24;
        let (m, _, n) = bench.sizes();
        let mut classes = Self {
            columns: n,
            labels: vec![0; m * n],
            results: vec![Vec::new()],
            samples: Vec::new(),
        };
        let mut quiet = 0;
        while quiet < QUIET_SAMPLES && classes.samples.len() < MOST_SAMPLES {
            let sample = cancelling(bench, classes.samples.len().is_multiple_of(2));
            quiet = if classes.refine(bench, sample)? { 0 } else { quiet + 1 };
        }
        Ok(classes)
    }

    /// Has every output sum these terms, and says whether that split a class.
    pub fn refine(&mut self, bench: &mut Bench, sample: Product) -> Result<bool> {
        let (m, k, n) = bench.sizes();
        let repeated =
            |factor: &Tensor, shape: [usize; 2]| factor.broadcast_to(&shape).to_row_major();
        let b = sample.b.as_ref().map(|b| repeated(b, [k, n]));
        let result =
            bench.call(&Product { b, ..Product::row_sums(repeated(&sample.a, [m, k])) })?;
        let (mut split, mut results) = (HashMap::new(), Vec::new());
        let mut previous = (None, 0);
        for (label, &value) in self.labels.iter_mut().zip(result.to_f64().iter()) {
            let key = Some((*label, bits(value)));
            if key != previous.0 {
                let new = *split.entry(key).or_insert_with(|| {
                    let value = Tensor::from_values(&[1, 1], result.dtype(), &[value]);
                    results.push([&self.results[*label as usize][..], &[value]].concat());
                    results.len() as u32 - 1
                });
                previous = (key, new);
            }
            *label = previous.1;
        }
        self.samples.push(sample);
        Ok(std::mem::replace(&mut self.results, results).len() < self.results.len())
    }

    /// The largest classes, largest first.
    pub fn list(&self) -> Vec<OutputClass> {
        const MOST_CLASSES: usize = 24;
        let mut sizes = vec![0usize; self.results.len()];
        self.labels.iter().for_each(|&label| sizes[label as usize] += 1);
        let mut labels: Vec<u32> = (0..sizes.len() as u32).collect();
        labels.sort_by_key(|&label| std::cmp::Reverse(sizes[label as usize]));
        labels.into_iter().take(MOST_CLASSES).map(|label| self.class(label)).collect()
    }

    fn class(&self, label: u32) -> OutputClass {
        let mut rows_by_columns: IndexMap<Vec<usize>, Vec<usize>> = IndexMap::new();
        for (row, labels) in self.labels.chunks(self.columns).enumerate() {
            let columns: Vec<usize> = (0..self.columns).filter(|&at| labels[at] == label).collect();
            if !columns.is_empty() {
                rows_by_columns.entry(columns).or_default().push(row);
            }
        }
        let (mut by_row, mut by_column, mut rectangles) = (Vec::new(), IndexMap::new(), Vec::new());
        let some_of =
            |indices: &[usize], all| (indices.len() < all).then(|| Indices::from_sorted(indices));
        for (columns, rows) in &rows_by_columns {
            by_row.extend(rows.iter().map(|&row| (row, columns[0])));
            by_column.extend(columns.iter().map(|&column| (column, (rows[0], column))));
            rectangles.push(Region {
                rows: some_of(rows, self.labels.len() / self.columns),
                columns: some_of(columns, self.columns),
                ..Region::default()
            });
        }
        let in_rows = by_row.len() >= by_column.len();
        let outputs = if in_rows { by_row } else { by_column.into_values().collect() };
        let results = self.results[label as usize].iter().cloned();
        let calls: Vec<_> = self.samples.iter().cloned().zip(results).collect();
        let declared = self.samples[0].a.format().expect("samples are floating point");
        OutputClass {
            rectangles,
            lines: ProbeOutputs { in_rows, outputs },
            samples: ProbeBatch::of(&calls, declared),
        }
    }
}

/// Terms that cancel in scattered pairs, so that the result is nothing but rounding error and
/// shows the order even through a narrow output. `spread` varies their sizes, without which sums
/// of short factors would be exact.
fn cancelling(bench: &mut Bench, spread: bool) -> Product {
    let (k, declared) = (bench.sizes().1, bench.declared());
    let short = declared.precision() < 16;
    let distribution = match spread || short {
        true => Distribution::WideRange { low: -8, high: 2 },
        false => NORMAL,
    };
    let [mut a, mut b, keys] = [distribution, distribution, NORMAL]
        .map(|distribution| bench.draw(distribution, &[k]).to_f64().into_owned());
    let mut scattered: Vec<usize> = (0..k).collect();
    scattered.sort_by(|&left, &right| keys[left].total_cmp(&keys[right]));
    let (firsts, seconds) = scattered.split_at(k / 2);
    for (&first, &second) in firsts.iter().zip(seconds) {
        (a[second], b[second]) = (-a[first], b[first]);
    }
    if k % 2 == 1 {
        let unpaired = &mut a[scattered[k - 1]];
        *unpaired = declared.round(*unpaired / 4096.0);
    }
    bench.product(Tensor::from_values(&[1, k], declared, &a), || {
        Tensor::from_values(&[k, 1], declared, &b)
    })
}
