//! How a result stands against a hypothesis.

/// How many elements of a kind are listed.
const FEW: usize = 8;

/// How much is asked of a test.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Only whether the hypothesis holds, so it may stop at the first outlier.
    FirstOutlier,
    EveryOutlier,
}

/// The elements that a hypothesis cannot explain: its outliers.
#[derive(Debug, Default)]
pub struct Fit {
    /// For each element, whether it is an outlier. Empty if none is.
    marks: Vec<bool>,
    count: usize,
    surest: Vec<usize>,
    /// Whether one of them is beyond every order of summation.
    pub proven: bool,
    /// Whether they are outliers only beside the other elements, and each within its own tolerance.
    pub is_subtle: bool,
    /// The first few elements that failed a first test, and passed a closer one.
    cleared: Vec<usize>,
    /// Elements that failed a first test and were too many to examine further.
    pub unexamined: usize,
}

impl Fit {
    /// The fit with these outliers among `len` elements, the surest first.
    pub fn with_outliers(len: usize, outliers: impl IntoIterator<Item = usize>) -> Self {
        let mut fit = Self::default();
        outliers.into_iter().for_each(|index| fit.add(len, index));
        fit
    }

    /// Adds one of `len` elements, less sure than the outliers so far.
    #[inline]
    pub fn add(&mut self, len: usize, index: usize) {
        if self.marks.is_empty() {
            self.marks = vec![false; len];
        }
        self.count += usize::from(!std::mem::replace(&mut self.marks[index], true));
        if self.surest.len() < FEW {
            self.surest.push(index);
        }
    }

    /// Adds each element that `are_outliers` says is one. There must be some outlier already.
    pub fn add_all(&mut self, are_outliers: impl Iterator<Item = bool>) {
        self.marks.iter_mut().zip(are_outliers).for_each(|(mark, is_outlier)| *mark |= is_outlier);
        self.count = self.marks.iter().map(|&mark| usize::from(mark)).sum();
    }

    /// Notes that an element passed only a closer test.
    pub fn clear(&mut self, index: usize) {
        if self.cleared.len() < FEW {
            self.cleared.push(index);
        }
    }

    /// The most suspicious few of those.
    pub fn cleared(&self) -> &[usize] {
        &self.cleared
    }

    /// What was not examined, in a sentence.
    pub fn unexamined_note(&self) -> Option<String> {
        (self.unexamined > 0).then(|| {
            format!(
                "The elements with the most suspicious errors were examined and cleared; {} less \
                 suspicious ones were not examined.",
                self.unexamined
            )
        })
    }

    pub fn holds(&self) -> bool {
        self.count == 0
    }

    /// The number of outliers.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The few surest outliers.
    pub fn surest(&self) -> &[usize] {
        &self.surest
    }

    /// Every outlier, in row-major order.
    pub fn outliers(&self) -> impl Iterator<Item = usize> {
        memchr::memchr_iter(1, bytemuck::cast_slice(&self.marks))
    }

    /// For each element, whether it is an outlier. Empty if none is.
    pub fn marks(&self) -> &[bool] {
        &self.marks
    }
}
