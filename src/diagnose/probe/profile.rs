//! A row of measurements that is either made in full, or interpolated from a few.

/// Values by position. Interpolation takes them to be, among positions a stride apart, in pieces
/// that are level or rise by one at each step. That is a guess, which a replay must confirm.
pub struct Profile {
    pub values: Vec<Option<u64>>,
}

impl Profile {
    pub fn new(len: usize) -> Self {
        Self { values: vec![None; len] }
    }

    /// Those of `positions` that exist and are not yet known.
    pub fn unknown(&self, positions: impl IntoIterator<Item = usize>) -> Vec<usize> {
        positions.into_iter().filter(|&at| self.values.get(at) == Some(&None)).collect()
    }

    /// Fills in each piece whose ends are known, and gives the positions to measure next: the ends
    /// of the row, and the middle of each gap that is not one piece.
    pub fn interpolate(&mut self, stride: usize) -> Vec<usize> {
        let (len, mut wanted) = (self.values.len(), Vec::new());
        for first in 0..stride.min(len) {
            let last = first + (len - 1 - first) / stride * stride;
            wanted.extend(self.unknown([first, last]));
            let known = (first..len).step_by(stride).filter_map(|at| Some((at, self.values[at]?)));
            let known: Vec<_> = known.collect();
            for &[(start, low), (end, high)] in known.array_windows() {
                let steps = (end - start) / stride;
                match [0, 1].into_iter().find(|slope| low + slope * steps as u64 == high) {
                    Some(slope) => (1..steps).for_each(|step| {
                        self.values[start + step * stride] = Some(low + slope * step as u64);
                    }),
                    None => wanted.extend((steps > 1).then_some(start + steps / 2 * stride)),
                }
            }
        }
        wanted.dedup();
        wanted
    }
}
