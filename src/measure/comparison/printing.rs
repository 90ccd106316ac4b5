//! Differences that come from printing: a printed number stands for an interval.

use crate::measure::sides::Sides;
use crate::measure::words::{counted, grouped};
use crate::number::{Class, Format};
use crate::tensor::Tensor;

use super::SIDES;

/// The differing elements whose printed digits could stand for the other side's value.
#[derive(Default)]
pub struct Printing {
    pub explained: u64,
    /// Of those, the ones printed as zero on the left, and on the right.
    vanished: [u64; 2],
    /// Of those, the ones that are normal numbers even in f32, and so cannot have been flushed.
    vanished_normals: [u64; 2],
    /// The ones that were counted as flushed.
    pub seemingly_flushed: [u64; 2],
}

impl Printing {
    /// Looks at two sides as given, and as `read` for measuring. Gives nothing if neither is text.
    pub fn of(left: &Tensor, right: &Tensor, read: &Sides) -> Option<Self> {
        let places = [left.last_places(), right.last_places()];
        places[0].or(places[1])?;
        let given = [left.to_f64(), right.to_f64()];
        let format = read.unit.format().unwrap_or(Format::F64);
        let mut this = Self::default();
        let mut half = (Tensor::PRINTED_EXACTLY, 0.0);
        read.piece(0..read.len()).for_each_block(|block| {
            for (at, index) in block.range.clone().enumerate() {
                let values = [block.left[at], block.right[at]];
                let apart = (given[0][index] - given[1][index]).abs();
                if values[0] == values[1] || !(values[0] - values[1]).is_finite() {
                    continue;
                }
                // The finer side's digits fall on the edges of the coarser side's interval, so the
                // two intervals overlap exactly when the finer value lies in the coarser one.
                let place = places.iter().flatten().map(|places| places[index]).max();
                let place = place.filter(|&place| place != Tensor::PRINTED_EXACTLY);
                let Some(place) = place else { continue };
                if place != half.0 {
                    half = (place, format!("5e{}", place - 1).parse().unwrap_or(0.0));
                }
                let parsing = Format::F64.ulp(given[0][index]).min(half.1 / 2.0);
                if apart <= half.1 * (1.0 + 1e-12) + parsing {
                    this.count(values, format);
                }
            }
        });
        Some(this)
    }

    fn count(&mut self, values: [f64; 2], format: Format) {
        self.explained += 1;
        if let Some(side) = values.iter().position(|&x| x == 0.0) {
            let lost = values[1 - side];
            self.vanished[side] += 1;
            let floor = if format == Format::F64 { Format::F32 } else { format };
            self.vanished_normals[side] += u64::from(floor.class(lost) == Class::Normal);
            let counted_as_flushed =
                format.class(lost) == Class::Subnormal && lost.abs() > format.ulp(0.0) / 2.0;
            self.seemingly_flushed[side] += u64::from(counted_as_flushed);
        }
    }

    /// What was found. `explains_all` says that nothing else differs.
    pub fn sentences(&self, explains_all: bool) -> Vec<String> {
        let mut sentences = match self.explained {
            0 => return Vec::new(),
            _ if explains_all => vec![
                "The two agree as far as the printed digits can tell. Save in binary, or print with \
                 %.9g (f32) or %.17g (f64), to see more."
                    .into(),
            ],
            count => vec![format!(
                "Printing accounts for {} of the differences; the rest go beyond the printed digits.",
                grouped(count)
            )],
        };
        for side in (0..2).filter(|&side| self.vanished[side] > 0) {
            let values = counted(self.vanished[side], "small value");
            let flushing = match self.vanished_normals[side] {
                0 => String::new(),
                count => {
                    format!(" Flushing cannot explain that: {} of them", grouped(count))
                        + if count == 1 { " is not subnormal." } else { " are not subnormal." }
                }
            };
            sentences
                .push(format!("Printing shows {values} as zero in {}.{flushing}", SIDES[side]));
        }
        sentences
    }
}
