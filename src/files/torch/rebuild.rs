//! Makes tensors from the calls that PyTorch and NumPy record in a pickle.

use crate::error::{Error, Result};
use crate::files::bytes::{ByteLayout, Bytes};
use crate::files::{
    Contents, FP4_PAIRS, ReadOptions, excerpt, fp4_pairs, mask, named_type, npy, packing,
    part_type, sparse,
};
use crate::tensor::{Dtype, Tensor, shape_text};
use crate::{bail, error};

use super::Checkpoint;
use super::pickle::{Pickle, PickleId, PickleValue};

/// A view can repeat its storage, so that a tiny file describes a tensor of any size.
const MAX_EXPANDED: usize = 1 << 32;

/// Enough for a subclass of a parameter that holds a sparse tensor.
const MAX_WRAPPERS: usize = 6;

/// Whether a value describes a tensor, even one of a kind that cannot be read.
pub fn is_tensor(pickle: &Pickle, id: PickleId) -> bool {
    match pickle.call(id) {
        Some((("torch._utils" | "torch._tensor" | "torch.tensor", name), _)) => {
            name.starts_with("_rebuild_")
        }
        Some(((module, "_mareconstruct"), _)) => module.starts_with("numpy"),
        Some(((module, "_reconstruct" | "_frombuffer"), arguments))
            if module.starts_with("numpy") =>
        {
            let dtype = pickle.state(id).map_or(arguments.get(1), |state| state.get(2));
            let code = dtype.and_then(|&dtype| pickle.text(*pickle.call(dtype)?.1.first()?));
            !code.is_some_and(|code| code.starts_with(['S', 'U']))
        }
        _ => false,
    }
}

pub fn corrupt() -> Error {
    error!("corrupt: the pickle's description of the tensor makes no sense")
}

impl Checkpoint {
    /// The tensor that a value describes, with its mask if it is one of NumPy's masked arrays.
    pub fn contents(&self, id: PickleId, options: &ReadOptions) -> Result<Contents> {
        let (Some(((_, "_mareconstruct"), _)), Some(&[_, shape, dtype, order, data, flags, _])) =
            (self.pickle.call(id), self.pickle.state(id))
        else {
            return self.tensor(id, options, 0).map(Contents::from);
        };
        let column_major = self.pickle.size(order) == Some(1);
        let values = self.array(shape, dtype, column_major, data, options)?;
        let shape = values.value_shape().to_vec();
        let layout = ByteLayout {
            shape,
            dtype: Dtype::Bool,
            big_endian: false,
            column_major,
            is_complex: false,
        };
        mask::masked(values, self.pickle.data(flags).ok_or_else(corrupt)?.packed(&layout)?)
    }

    /// The tensor that a value describes, inside `depth` other descriptions.
    pub fn tensor(&self, id: PickleId, options: &ReadOptions, depth: usize) -> Result<Tensor> {
        let Some((maker, arguments)) = self.pickle.call(id).filter(|_| is_tensor(&self.pickle, id))
        else {
            return Err(error!("it is the result of a call, and nothing in a pickle is ever run")
                .help("save plain tensors"));
        };
        match (maker, arguments, self.pickle.state(id)) {
            ((_, "_reconstruct"), _, Some(&[_, shape, dtype, column_major, data, ..])) => {
                self.array(shape, dtype, self.pickle.size(column_major) == Some(1), data, options)
            }
            ((_, "_frombuffer"), &[data, dtype, shape, order], _) => {
                self.array(shape, dtype, self.pickle.text(order) == Some("F"), data, options)
            }
            ((_, "_mareconstruct"), ..) => Err(corrupt()),
            // An array whose axes are stored in some other order.
            ((_, "_frombuffer"), &[data, dtype, shape, _, axes], _) => {
                let stored = self.array(shape, dtype, false, data, options)?;
                let axes = self.pickle.sizes(axes).ok_or_else(corrupt)?;
                let rank = stored.value_shape().len();
                let is_order = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
                if is_order { Ok(stored.permuted(&axes)) } else { Err(corrupt()) }
            }
            ((_, name), ..) => self.rebuilt(name, arguments, options, depth),
        }
    }

    fn rebuilt(
        &self,
        function: &str,
        arguments: &[PickleId],
        options: &ReadOptions,
        depth: usize,
    ) -> Result<Tensor> {
        let pickle = &self.pickle;
        match (function.strip_prefix("_rebuild_").unwrap_or(function), arguments) {
            _ if depth > MAX_WRAPPERS => Err(corrupt()),
            ("tensor" | "tensor_v2", _) => self.view(arguments, None, arguments.get(6), options),
            ("tensor_v3", &[_, _, _, _, _, _, dtype, ..]) => {
                let view = |dtype, options: &ReadOptions| {
                    self.view(arguments, Some((dtype, false)), arguments.get(7), options)
                };
                match pickle.global(dtype).ok_or_else(corrupt)?.1 {
                    FP4_PAIRS => fp4_pairs(&view(Dtype::Uint(1), &ReadOptions::default())?),
                    name if let Some(part) = part_type(name) => {
                        self.view(arguments, Some((part, true)), arguments.get(7), options)
                    }
                    name => view(named_type(name)?, options),
                }
            }
            ("parameter" | "parameter_with_state", &[data, ..]) => {
                self.tensor(data, options, depth + 1)
            }
            ("from_type" | "from_type_v2", &[function, _, arguments, ..]) => {
                let (function, arguments) =
                    pickle.global(function).zip(pickle.sequence(arguments)).ok_or_else(corrupt)?;
                self.rebuilt(function.1, arguments, options, depth + 1)
            }
            ("device_tensor_from_cpu_tensor" | "device_tensor_from_numpy", &[data, dtype, ..]) => {
                let dtype = named_type(pickle.global(dtype).ok_or_else(corrupt)?.1)?;
                let tensor = self.tensor(data, options, depth + 1)?;
                Ok(dtype.format().map_or(tensor.clone(), |format| tensor.to_format(format)))
            }
            ("sparse_tensor", &[layout, parts]) => self.sparse(layout, parts, depth + 1),
            ("qtensor", _) => Err(error!("it is a quantised tensor")
                .help("save its .dequantize() or its .int_repr()")),
            ("meta_tensor_no_storage", _) => bail!("it is a meta tensor, which has no values"),
            _ => Err(error!(
                "PyTorch's `{}` makes a kind of tensor that is not supported",
                excerpt(function)
            )
            .help("save a plain dense or sparse tensor")),
        }
    }

    fn view(
        &self,
        arguments: &[PickleId],
        element: Option<(Dtype, bool)>,
        flags: Option<&PickleId>,
        options: &ReadOptions,
    ) -> Result<Tensor> {
        let pickle = &self.pickle;
        let &[storage, offset, shape, strides, ..] = arguments else { return Err(corrupt()) };
        let (bytes, stored, holds_pairs) = self.storage(storage)?;
        let (dtype, is_complex) = element.unwrap_or((stored, holds_pairs));
        let dtype = options.viewed(dtype);
        let (shape, strides) =
            pickle.sizes(shape).zip(pickle.sizes(strides)).ok_or_else(corrupt)?;
        let count = Tensor::checked_len(&shape)?;
        if count > MAX_EXPANDED.max(bytes.len()) {
            bail!(
                "the shape {} repeats its storage past the limit of {MAX_EXPANDED} elements",
                shape_text(&shape)
            );
        }
        let offset = pickle
            .size(offset)
            .and_then(|offset| offset.checked_mul(dtype.bytes() << u8::from(is_complex)))
            .ok_or_else(corrupt)?;
        let (offset, strides) =
            if count == 0 { (0, vec![0; shape.len()]) } else { (offset, strides) };
        let big_endian = self.big_endian;
        let layout = ByteLayout { shape, dtype, big_endian, column_major: false, is_complex };
        let tensor = bytes.after(offset)?.spaced(&layout, strides)?;

        // A conjugate, and its imaginary part, are stored as they were, with a flag.
        let has = |flag: &str| {
            let is_set = |&[key, value]: &[PickleId; 2]| {
                pickle.text(key) == Some(flag) && pickle.size(value) == Some(1)
            };
            match flags.map(|&id| &pickle.values[id]) {
                Some(PickleValue::Mapping(pairs)) => pairs.as_chunks().0.iter().any(is_set),
                _ => false,
            }
        };
        if !has("neg") && !has("conj") {
            return options.unpack(tensor);
        }
        let Some(format) = dtype.format() else {
            bail!("a negated view of integers is not supported")
        };
        crate::tensor::memory::require(
            (2 * tensor.len() * dtype.bytes()) as f64,
            "negating the view",
        )?;
        let negated = |x: &Tensor| x.mapped(format, &|all| all.iter_mut().for_each(|x| *x = -*x));
        let tensor = if has("neg") { negated(&tensor) } else { tensor };
        let [real, imaginary] = tensor.parts();
        Ok(if has("conj") && is_complex {
            Tensor::from_parts([real, negated(&imaginary)])
        } else {
            tensor
        })
    }

    fn sparse(&self, layout: PickleId, parts: PickleId, depth: usize) -> Result<Tensor> {
        let pickle = &self.pickle;
        let name = pickle.call(layout).and_then(|(_, arguments)| pickle.text(*arguments.first()?));
        let array = |id| {
            let array = self.tensor(id, &ReadOptions::default(), depth)?;
            if array.sparse().is_some() { Err(corrupt()) } else { Ok(array) }
        };
        let sizes = |id| pickle.sizes(id).ok_or_else(corrupt);
        match (name.and_then(|name| name.strip_prefix("torch.sparse_")), pickle.sequence(parts)) {
            (Some("coo"), Some(&[indices, data, shape, ..])) => sparse::from_coordinates(
                &sizes(shape)?,
                &sparse::axes_of(&array(indices)?)?,
                &array(data)?,
            ),
            (
                Some(layout @ ("csr" | "csc" | "bsr" | "bsc")),
                Some(&[starts, others, data, shape]),
            ) => sparse::from_compressed(
                layout,
                &sizes(shape)?,
                [&array(starts)?, &array(others)?, &array(data)?],
            ),
            _ => Err(corrupt()),
        }
    }

    /// A NumPy array.
    fn array(
        &self,
        shape: PickleId,
        dtype: PickleId,
        column_major: bool,
        data: PickleId,
        options: &ReadOptions,
    ) -> Result<Tensor> {
        let pickle = &self.pickle;
        let code = *pickle.call(dtype).and_then(|call| call.1.first()).ok_or_else(corrupt)?;
        let order = pickle.state(dtype).and_then(|state| pickle.text(*state.get(1)?));
        let named = pickle.global(code);
        let dtype = match named {
            Some((_, name)) => named_type(name)?,
            None => npy::element_type(
                pickle.text(code).filter(|code| !code.starts_with('V')).unwrap_or("a structure"),
                options,
            )?,
        };
        let (shape, data): (_, Bytes) =
            pickle.sizes(shape).zip(pickle.data(data)).ok_or_else(corrupt)?;
        let (big_endian, is_complex) =
            (order == Some(">"), pickle.text(code).is_some_and(npy::is_complex));
        let tensor =
            data.packed(&ByteLayout { shape, dtype, big_endian, column_major, is_complex })?;
        if named.is_some() { packing::checked(tensor) } else { options.unpack(tensor) }
    }
}
