//! Whether a tensor's values fit a narrower format, as those of a file widened for saving do.

use rayon::prelude::*;

use crate::error::Result;
use crate::number::print::shortest;
use crate::number::{Format, Rounder, Rounding};

use super::{CHUNK, Tensor, shape_text, unravel};

/// Whether `printed` is a shortest decimal for `value`. Of two that are equally near, printers differ
/// in which they give.
fn is_shortest(printed: f64, value: f64, format: Format) -> bool {
    shortest(value, format).parse().is_ok_and(|own: f64| {
        let is_mirrored = ((own - value) + (printed - value)).abs() <= 2.0 * Format::F64.ulp(value);
        own == printed
            || is_mirrored
                && shortest(printed, Format::F64).len() == shortest(own, Format::F64).len()
    })
}

impl Tensor {
    /// The elements at these indices, as a vector. They keep their printed places.
    pub fn picked(&self, indices: &[usize]) -> Self {
        let values: Vec<f64> = indices.iter().map(|&index| self.get(index)).collect();
        let picked = Self::from_values(&[values.len()], self.dtype(), &values);
        match self.last_places() {
            Some(places) => picked.printed(indices.iter().map(|&index| places[index]).collect()),
            None => picked,
        }
    }

    /// The first element that is not a value of `format`. Printed text stands for the value that it
    /// parses to, so it fits unless it overflows or has digits that such a value would not print.
    pub fn first_not_held_by(&self, format: Format) -> Option<usize> {
        if self.format().is_some_and(|own| format.contains(own)) {
            return None;
        }
        let prints_alike = |index: usize, value: f64| {
            let rounded = format.round(value);
            self.last_places().is_some()
                && ((value - rounded).abs() <= self.half_last_place(index)
                    || is_shortest(value, rounded, format))
        };
        if self.sparse().is_some() {
            return self
                .entries()
                .find(|&(index, value)| !format.holds(value) && !prints_alike(index, value))
                .map(|(index, _)| index);
        }
        let search = |start: usize, count: usize| {
            let mut values = vec![0.0; count];
            self.read_f64(start, &mut values);
            let mut rounded = values.clone();
            Rounder::new(format, Rounding::NearestEven).round_all(&mut rounded);
            if bytemuck::cast_slice::<_, u8>(&values) == bytemuck::cast_slice::<_, u8>(&rounded) {
                return None;
            }
            let differs = |at: &usize| values[*at] != rounded[*at] && !values[*at].is_nan();
            (0..count)
                .filter(differs)
                .find(|&at| !prints_alike(start + at, values[at]))
                .map(|at| start + at)
        };
        // Values that do not fit usually show it at once.
        search(0, self.len().min(64)).or_else(|| {
            let starts = (0..self.len()).into_par_iter().step_by(CHUNK);
            starts.find_map_first(|start| search(start, CHUNK.min(self.len() - start)))
        })
    }

    /// How far the value behind a printed element may be from it; 0 for a binary one.
    pub fn half_last_place(&self, index: usize) -> f64 {
        match self.last_places().map(|places| places[index]) {
            None | Some(Self::PRINTED_EXACTLY) => 0.0,
            // The power is inexact, so leave a little room.
            Some(place) => 0.500_000_1 * 10f64.powf(place.into()),
        }
    }

    /// The values rounded to nearest in `format`. Printed text stays marked as such.
    pub fn read_as(&self, format: Format) -> Self {
        Self { last_places: self.last_places.clone(), ..self.to_format(format) }
    }

    /// The tensor with any widening from `format` undone. Fails where that would round.
    pub fn declared_as(self, format: Format) -> Result<Self> {
        match self.first_not_held_by(format) {
            None if self.last_places().is_none() && self.format().is_some() => {
                Ok(self.to_format(format))
            }
            None => Ok(self),
            Some(index) => {
                let value = shortest(self.get(index), self.format().unwrap_or(Format::F64));
                let place = shape_text(&unravel(index, self.shape()));
                crate::bail!("{format} cannot hold {value}, at {place}")
            }
        }
    }

    /// The tensor in `format` if it is wider and loses nothing by that. Printed text stays marked as such.
    pub fn narrowed_to(&self, format: Format) -> Self {
        let is_narrower = self.format().is_some_and(|own| format.contains(own));
        match (is_narrower, self.first_not_held_by(format)) {
            (false, None) => self.read_as(format),
            _ if self.format().is_none() => self.to_format(Format::F64),
            _ => self.clone(),
        }
    }
}
