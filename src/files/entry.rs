//! A tensor that has been found but not yet read.

use std::cmp::Ordering;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::Result;
use crate::tensor::Tensor;

use super::Contents;

/// One tensor of a file, an archive or a folder.
#[derive(Clone)]
pub struct Entry {
    /// Its name. That is empty for the lone tensor of a file that has no names.
    pub name: String,
    /// The file of a folder that it is all of, if such a file may well hold no tensor, as text may.
    pub doubtful_file: Option<PathBuf>,
    /// Of an archive's first entry, how many of the archive's members are no tensors.
    pub members_passed_over: usize,
    /// Of a file's first entry, how many attributes the file has that nothing reads.
    pub attributes_passed_over: usize,
    /// What errors call it: `FILE` or `FILE:NAME`.
    place: String,
    loader: Arc<dyn Fn() -> Result<Contents> + Send + Sync>,
}

impl Entry {
    pub(crate) fn new<T: Into<Contents>>(
        name: impl Into<String>,
        load: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            doubtful_file: None,
            members_passed_over: 0,
            attributes_passed_over: 0,
            place: String::new(),
            loader: Arc::new(move || load().map(Into::into)),
        }
    }

    /// An archive's entries, with a count of its other members.
    pub(super) fn beside_others(mut entries: Vec<Self>, others: usize) -> Vec<Self> {
        entries.first_mut().into_iter().for_each(|first| first.members_passed_over = others);
        entries
    }

    /// A file's entries, with a count of its attributes.
    pub(super) fn beside_attributes(mut entries: Vec<Self>, count: usize) -> Vec<Self> {
        entries.first_mut().into_iter().for_each(|first| first.attributes_passed_over = count);
        entries
    }

    /// Adds a step to the reading.
    pub(super) fn then(
        self,
        step: impl Fn(Contents) -> Result<Contents> + Send + Sync + 'static,
    ) -> Self {
        let load = self.loader.clone();
        Self { loader: Arc::new(move || step(load()?)), ..self }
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
        self.read().map(|contents| contents.tensor)
    }

    /// Reads the tensor with its labels.
    pub fn read(&self) -> Result<Contents> {
        self.read_unplaced().map_err(|error| error.about(&self.place))
    }

    /// Reads them, with errors that do not name the file.
    pub(super) fn read_unplaced(&self) -> Result<Contents> {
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
