//! Differences that come from printing: a printed number stands for an interval.

use crate::measure::Diff;
use crate::measure::block::Block;
use crate::measure::sides::{Sides, cut};
use crate::measure::words::{counted, grouped};
use crate::number::{FloatClass, Format};
use crate::tensor::{CHUNK, Places, SparsityPattern, Tensor};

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
        if let Some(stored) = SparsityPattern::of([left, right]) {
            return Self::of(&stored.pack(left), &stored.pack(right), &read.clone().packed());
        }
        let format = read.unit.format().unwrap_or(Format::F64);
        let mut this = Self::default();
        let mut half = (Tensor::PRINTED_EXACTLY, 0.0);
        // The finer side's digits fall on the edges of the coarser side's interval, so the two
        // intervals overlap exactly when the finer value lies in the coarser one.
        let mut visit = |values: [f64; 2], given: [f64; 2], places: [i16; 2]| {
            let place = places[0].max(places[1]);
            if place == Tensor::PRINTED_EXACTLY || !(values[0] - values[1]).is_finite() {
                return;
            }
            if place != half.0 {
                half = (place, format!("5e{}", place - 1).parse().unwrap_or(0.0));
            }
            let parsing = Format::F64.ulp(given[0]).min(half.1 / 2.0);
            if (given[0] - given[1]).abs() <= half.1 * (1.0 + 1e-12) + parsing {
                this.count(values, format);
            }
        };
        for_each_differing(read, [left, right], places, &mut visit);
        Some(this)
    }

    /// The same for complex sides with this difference, if printing explains both parts throughout.
    pub fn of_complex(left: &Tensor, right: &Tensor, diff: &Diff) -> Option<Self> {
        let is_explained = |(left, right): (Tensor, Tensor)| {
            let printing = Self::of(&left, &right, &Sides::between(&left, &right));
            printing.is_some_and(|it| it.explained == crate::measure::diff(&left, &right).differing)
        };
        let is_all = left.parts().into_iter().zip(right.parts()).all(is_explained);
        is_all.then(|| Self { explained: diff.differing, ..Self::default() })
    }

    fn count(&mut self, values: [f64; 2], format: Format) {
        self.explained += 1;
        if let Some(side) = values.iter().position(|&x| x == 0.0) {
            let lost = values[1 - side];
            self.vanished[side] += 1;
            let floor = if format == Format::F64 { Format::F32 } else { format };
            self.vanished_normals[side] += u64::from(floor.class(lost) == FloatClass::Normal);
            let counted_as_flushed =
                format.class(lost) == FloatClass::Subnormal && lost.abs() > format.ulp(0.0) / 2.0;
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

/// Gives `visit` both sides' values as read, their values as given, and their last places.
fn for_each_differing(
    read: &Sides,
    given: [&Tensor; 2],
    places: [Option<&Places>; 2],
    visit: &mut impl FnMut([f64; 2], [f64; 2], [i16; 2]),
) {
    let mut written = [[0.0; Block::SIZE]; 2];
    for range in cut(0..read.len(), CHUNK) {
        read.piece(range).for_each_block(|block| {
            if block.left == block.right {
                return;
            }
            for (side, values) in given.iter().zip(&mut written) {
                side.read_f64(block.range.start, &mut values[..block.range.len()]);
            }
            for (at, index) in block.range.clone().enumerate() {
                if block.left[at] != block.right[at] {
                    let place = |side: &Places| side[index];
                    let places = places.map(|side| side.map_or(Tensor::PRINTED_EXACTLY, place));
                    let written = [written[0][at], written[1][at]];
                    visit([block.left[at], block.right[at]], written, places);
                }
            }
        });
    }
}
