//! Arrays that Python lends, and tensors that it is given. `_arrays.py` knows each library's side.

use std::sync::Arc;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyTuple};

use crate::error::Result;
use crate::files::{FP4_PAIRS, fp4_pairs, part_type, sparse};
use crate::number::Format;
use crate::tensor::{Dtype, Strided, Tensor};

use super::worker;

/// Memory that a Python object owns.
struct Loan {
    _owner: Py<PyAny>,
    address: usize,
    bytes: usize,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        if self.bytes == 0 {
            return &[];
        }
        // SAFETY: `_arrays.describe` gives host memory that lives as long as its owner, which is
        // held here. As with any library that releases the GIL, users must not write or resize an
        // array during a call, and the manual says so.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.bytes) }
    }
}

/// An array whose elements have not been read yet, which only the worker threads may do.
pub struct Lent {
    /// `dense`, or the name of a sparse layout.
    layout: String,
    shape: Vec<usize>,
    /// The index arrays, if any, and then the values.
    parts: Vec<Tensor>,
}

/// The owner, the address and size of its memory, the first element's offset in that, the type's
/// name, whether it is big-endian, the shape, and the strides in elements.
type View = (Py<PyAny>, usize, usize, usize, String, bool, Vec<usize>, Vec<usize>);

impl Lent {
    /// Borrows an array of any library.
    pub fn of(array: &Bound<PyAny>) -> PyResult<Self> {
        static DESCRIBE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let described = DESCRIBE.import(array.py(), "fpaudit._arrays", "describe")?.call1((array,));
        let (layout, shape, views): (_, _, Vec<View>) = described?.extract()?;
        let part = |(_owner, address, bytes, offset, dtype, big_endian, shape, strides): View| {
            let unsupported = |_| PyTypeError::new_err(format!("{dtype} arrays are not supported"));
            let (buffer, part) = (Arc::new(Loan { _owner, address, bytes }), part_type(&dtype));
            let (mut shape, mut strides) = (shape, strides);
            if part.is_some() {
                shape.push(2);
                strides = strides.iter().map(|stride| 2 * stride).chain([1]).collect();
            }
            let dense = Strided { buffer, offset, strides, big_endian };
            if dtype == FP4_PAIRS {
                return Ok(fp4_pairs(&Tensor::from_strided(&shape, Dtype::Uint(1), dense)?)?);
            }
            let dtype = part.map_or_else(|| dtype.parse().map_err(unsupported), Ok)?;
            Ok(Tensor::from_strided(&shape, dtype, dense)?.with_complex(part.is_some()))
        };
        Ok(Self { layout, shape, parts: views.into_iter().map(part).collect::<PyResult<_>>()? })
    }

    /// Borrows one array, or each of a tuple or list of them.
    pub fn each_of(arrays: &Bound<PyAny>) -> PyResult<Vec<Self>> {
        match arrays.is_instance_of::<PyTuple>() || arrays.is_instance_of::<PyList>() {
            true => arrays.try_iter()?.map(|array| Self::of(&array?)).collect(),
            false => Ok(vec![Self::of(arrays)?]),
        }
    }

    /// The tensor. A dense one shares the array's memory.
    pub fn tensor(self) -> Result<Tensor> {
        match (&*self.layout, &self.parts[..]) {
            ("dense", [values]) => Ok(values.clone()),
            ("coo", [axes @ .., values]) => sparse::from_coordinates(&self.shape, axes, values),
            (layout, [starts, others, values]) => {
                sparse::from_compressed(layout, &self.shape, [starts, others, values])
            }
            (layout, _) => unreachable!("{layout} arrays have other parts"),
        }
    }
}

/// A tensor that was made here.
#[pyclass(frozen, module = "fpaudit._native")]
pub struct OwnedArray(pub Tensor);

#[pymethods]
impl OwnedArray {
    #[getter]
    fn dtype(&self) -> String {
        match self.0.is_complex() {
            true => format!("c{}", 2 * self.0.dtype().bits()),
            false => self.0.dtype().to_string(),
        }
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.0.value_shape().to_vec()
    }

    /// Of a sparse tensor, the row-major index and the value of each entry.
    fn entries(&self, py: Python) -> PyResult<Option<(Self, Self)>> {
        let tensor = self.0.clone();
        worker::run(py, move |_| {
            Ok(tensor.sparse().map(|entries| {
                let indices: Vec<i64> = tensor.entries().map(|(index, _)| index as i64).collect();
                let values = Tensor::from_values(&[indices.len()], tensor.dtype(), entries.data());
                (Self(Tensor::from_stored(&[indices.len()], Dtype::INDEX, indices)), Self(values))
            }))
        })
    }

    /// The same values in f32, for a library that lacks their format.
    fn widened(&self, py: Python) -> PyResult<Self> {
        let tensor = self.0.clone();
        worker::run(py, move |_| Ok(Self(tensor.to_format(Format::F32))))
    }

    /// The elements' little-endian bytes in row-major order.
    fn bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, pyo3::types::PyByteArray>> {
        let tensor = self.0.clone();
        let tensor = worker::run(py, move |_| Ok(tensor.to_row_major()))?;
        let bytes = tensor.read_bytes(0, tensor.len());
        // Unlike `new`, this raises MemoryError.
        pyo3::types::PyByteArray::new_with(py, bytes.len(), |out| {
            out.copy_from_slice(&bytes);
            Ok(())
        })
    }
}
