//! Tensors that are another's values, changed as they are read, where a copy would be too large.

use std::sync::Arc;

use crate::number::Format;

use super::{Dtype, Storage, Tensor};

/// A copy of more bytes is not made. Below this, the copy is quicker to read again and again.
pub const LARGEST_COPY: usize = 1 << 27;

type ElementChange = Arc<dyn Fn(&mut [f64]) + Send + Sync>;

/// A change of each element alone commutes with every view, so views apply to the source.
#[derive(Clone)]
pub(super) struct Converted {
    pub source: Arc<Tensor>,
    pub format: Format,
    change: ElementChange,
}

impl Converted {
    pub fn read(&self, start: usize, out: &mut [f64]) {
        self.source.read_f64(start, out);
        (self.change)(out);
    }

    pub fn copy_bytes(&self, start: usize, out: &mut [u8]) {
        /// Enough rows of a transposed source to use the cache lines that it loads.
        const BLOCK: usize = 1 << 15;
        let size = self.format.bytes();
        let mut values = vec![0.0; BLOCK.min(out.len() / size)];
        for (start, out) in (start..).step_by(BLOCK).zip(out.chunks_mut(BLOCK * size)) {
            let values = &mut values[..out.len() / size];
            self.read(start, values);
            Dtype::from(self.format).encode_all(values, out);
        }
    }
}

impl Tensor {
    /// The same tensor with its elements in memory if it is paged, keeping a transposed layout.
    pub fn to_held(&self) -> Self {
        match self.is_paged() && self.sparse_parts().is_none() {
            false => self.clone(),
            true if self.is_column_major() => self.transposed().to_row_major().transposed(),
            true => self.to_row_major(),
        }
    }

    /// Like [`Self::mapped`], but a large or paged tensor is changed as it is read, not copied.
    pub fn converted(
        &self,
        format: Format,
        change: impl Fn(&mut [f64]) + Send + Sync + 'static,
    ) -> Self {
        if self.sparse_parts().is_some() {
            return self.mapped(format, &change);
        }
        let is_large = self.sparse().is_none() && self.len() * format.bytes() > LARGEST_COPY;
        if !is_large && !self.is_paged() {
            return self.mapped(format, &change);
        }
        let source = Arc::new(self.clone());
        let storage = Storage::Converted(Converted { source, format, change: Arc::new(change) });
        Self { dtype: format.into(), storage, last_places: None, ..self.clone() }
    }
}
