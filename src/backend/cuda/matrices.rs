//! Dense operands as a GPU takes them: whole matrices, by rows or by columns, evenly spaced.

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Product, Tensor, memory};

/// A batch of matrices, ready to upload.
pub struct Matrices {
    /// The elements, in the order of memory.
    pub stored: Tensor,
    /// Whether each matrix lies column by column.
    pub by_columns: bool,
    /// The elements from the start of one row, or column, to the next.
    pub leading: usize,
    /// The elements from one matrix to the next: zero if one serves the whole batch.
    pub batch_stride: usize,
}

impl Matrices {
    /// `tensor` widened to `format`. A transposed layout is kept, as it can change a library's
    /// bits.
    pub fn new(tensor: &Tensor, format: Format) -> Result<Self> {
        let (shape, batch_axes) = (tensor.shape(), tensor.shape().len() - 2);
        let repeats =
            |strides: &[usize]| (0..batch_axes).all(|at| strides[at] == 0 || shape[at] == 1);
        let is_shared = !tensor.is_empty() && tensor.strides().is_some_and(repeats);
        let distinct = if is_shared { tensor.matrix(0) } else { tensor.clone() };
        memory::require(
            distinct.len() as f64 * 2.0 * format.bytes() as f64,
            "an operand for the GPU",
        )?;
        let by_columns = distinct.is_column_major();
        let stored = if by_columns { distinct.transposed() } else { distinct };
        let [.., lines, leading] = *stored.shape() else { unreachable!("operands have two axes") };
        let batch_stride = if is_shared { 0 } else { lines * leading };
        Ok(Self {
            stored: stored.to_format(format).to_row_major(),
            by_columns,
            leading: leading.max(1),
            batch_stride,
        })
    }

    /// The elements between neighbouring matrices, rows and columns.
    pub fn strides(&self) -> [usize; 3] {
        let (row, column) = if self.by_columns { (1, self.leading) } else { (self.leading, 1) };
        [self.batch_stride, row, column]
    }
}

/// What a library's result holds before the call: the addend, if there is one.
pub fn initial_result(product: &Product, format: Format) -> Result<Option<Tensor>> {
    let elements: f64 = product.shape().iter().map(|&length| length as f64).product();
    memory::require(elements * 2.0 * format.bytes() as f64, "the GPU's result")?;
    Ok(product.addend().map(|c| c.to_format(format).to_row_major()))
}

/// `alpha` and `beta` in `format`, each at the start of its word, as libraries read them.
pub fn scales(product: &Product, format: Format) -> [u64; 2] {
    let beta = if product.addend().is_some() { product.beta } else { 0.0 };
    [product.alpha, beta].map(|scale| format.encode(format.round(scale)))
}

/// A size as the 32-bit integer that libraries take.
pub fn narrow_size(size: usize) -> Result<i32> {
    size.try_into()
        .map_err(|_| crate::error!("a size of {size} is past the library's limit of {}", i32::MAX))
}
