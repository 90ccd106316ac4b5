//! A tensor that has been found but not yet read.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::error::Result;
use crate::tensor::Tensor;

/// One tensor of a file, an archive or a folder.
#[derive(Clone)]
pub struct Entry {
    /// Its name. That is empty for the lone tensor of a file that has no names.
    pub name: String,
    /// What errors call it: `FILE` or `FILE:NAME`.
    place: String,
    loader: Arc<dyn Fn() -> Result<Tensor> + Send + Sync>,
}

impl Entry {
    pub(crate) fn new(
        name: impl Into<String>,
        load: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), place: String::new(), loader: Arc::new(load) }
    }

    /// Makes errors name the file that the entry lies in.
    pub(super) fn within(self, file: &str) -> Self {
        let place = if self.is_unnamed() { file.into() } else { format!("{file}:{}", self.name) };
        Self { place, ..self }
    }

    /// Whether this is the lone tensor of a file with no names, or the one picked by `FILE:NAME`.
    pub fn is_unnamed(&self) -> bool {
        self.name.is_empty()
    }

    /// Reads the tensor, afresh each time. Binary data is mapped, not copied.
    pub fn load(&self) -> Result<Tensor> {
        self.load_unplaced().map_err(|error| error.about(&self.place))
    }

    /// Reads the tensor, with errors that do not name it.
    pub(super) fn load_unplaced(&self) -> Result<Tensor> {
        (self.loader)()
    }
}

impl std::fmt::Debug for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.place)
    }
}

/// Orders names with their numbers by value, so that `layer2` comes before `layer10`.
pub fn natural_order(left: &str, right: &str) -> Ordering {
    fn runs(name: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
            let digits = &run[run.iter().take_while(|&&byte| byte == b'0').count()..];
            (if run[0].is_ascii_digit() { b'0' } else { run[0] }, digits.len(), digits)
        })
    }
    // What the two share before any number that they differ in cannot decide.
    let shared = left.bytes().zip(right.bytes()).take_while(|(a, b)| a == b).count();
    let before = left.as_bytes()[..shared].iter().rposition(|byte| !byte.is_ascii_digit());
    let [a, b] = [left, right].map(|name| runs(&name.as_bytes()[before.unwrap_or(0)..]));
    a.cmp(b).then_with(|| left.cmp(right))
}
