//! Reads one dataset, with its mask and the names of its dimensions.

use hdf5_reader::{Dataset, reference};

use crate::error::Result;
use crate::files::Contents;
use crate::files::fields::RecordField;
use crate::files::mask::{self, Conventions};
use crate::tensor::Tensor;

use super::{Container, explained, storage, text, types};

/// The greatest length of an axis that can grow without end.
const UNLIMITED: u64 = u64::MAX;

pub fn is_scale(dataset: &Dataset) -> bool {
    text(dataset, "CLASS") == "DIMENSION_SCALE"
}

/// For each axis, the address of the first dimension scale that is attached to it.
pub fn scale_addresses(container: &Container, dataset: &Dataset) -> Vec<Option<u64>> {
    let width = container.file.superblock().offset_size;
    let list = dataset.attribute("DIMENSION_LIST").map(|it| it.raw_data).unwrap_or_default();
    let mut lists = list.chunks_exact(dataset.vlen_reference_size());
    let address = |axis| {
        let attached = lists.next().and_then(|list| {
            let scales = dataset.resolve_vlen_reference_bytes(list, width.into()).ok()?;
            reference::resolve_object_reference(&scales, width).ok()
        });
        attached.or((axis == 0 && is_scale(dataset)).then(|| dataset.address()))
    };
    (0..dataset.ndim()).map(address).collect()
}

/// One member of a dataset, just as it is stored.
pub fn stored(container: &Container, dataset: &Dataset, field: &RecordField) -> Result<Tensor> {
    let shape: Vec<usize> = dataset.shape().iter().map(|&length| length as usize).collect();
    let stride = dataset.raw_element_size().map_err(explained)?;
    if dataset.num_elements().map_err(explained)? == 0 {
        // A null dataspace has no axes, like a scalar, but no element either.
        return field.of(&container.bytes, if shape.is_empty() { &[0] } else { &shape }, stride);
    }
    field.of(&storage::elements(container, dataset, &shape, stride)?, &shape, stride)
}

pub fn read(container: &Container, dataset: &Dataset, field: &RecordField) -> Result<Contents> {
    let scales = container.scales.get().expect("the file has been listed");
    let addresses = scale_addresses(container, dataset);
    let is_unlimited =
        |axis: &usize| dataset.max_dims().and_then(|all| all.get(*axis)) == Some(&UNLIMITED);
    // NetCDF's variables share the length of an unlimited dimension, however far each was written.
    let length = |(axis, &own): (usize, &u64)| match addresses[axis] {
        Some(scale) if scales.is_netcdf && is_unlimited(&axis) => scales.lengths[&scale],
        _ => own,
    };
    let shape: Vec<u64> = dataset.shape().iter().enumerate().map(length).collect();
    let padded = dataset.clone().with_padded_shape(&shape).map_err(explained)?;
    let values = stored(container, &padded, field)?;

    // The attributes of a compound say nothing of any one field.
    let is_plain = dataset.raw_element_size().ok() == Some(values.dtype().bytes());
    let attribute = |name: &str| types::numbers(dataset.attribute(name).ok().filter(|_| is_plain)?);
    let conventions = Conventions {
        is_netcdf: scales.is_netcdf && is_plain,
        is_unsigned: text(dataset, "_Unsigned").eq_ignore_ascii_case("true"),
    };
    let mut contents = mask::decoded(values, &attribute, conventions)?;

    let labels = dataset.attribute("DIMENSION_LABELS").and_then(|it| it.read_strings());
    let labels = labels.unwrap_or_default();
    let name = |axis: usize| {
        let scale = || scales.names.get(&(*addresses.get(axis)?)?);
        labels.get(axis).filter(|it| !it.is_empty()).or_else(scale).cloned().unwrap_or_default()
    };
    let names: Vec<String> = (0..contents.tensor.value_shape().len()).map(name).collect();
    if names.iter().any(|name| !name.is_empty()) {
        contents.labels.dimensions = names;
    }
    contents.labels.unlimited = (0..dataset.ndim()).find(is_unlimited);
    Ok(contents)
}
