//! MATLAB 7.3, whose arrays get the names and axes that they have in its earlier formats.

use std::collections::HashMap;

use hdf5_reader::group::Group;
use hdf5_reader::{Dataset, Datatype, reference};

use crate::error::Result;
use crate::files::matlab::sparse_matrix;
use crate::files::{Entry, named_type};
use crate::tensor::{Dtype, Tensor};
use crate::{bail, error};

use super::{Container, GroupWalk, dataset, explained, text, types};

/// The contents of cells lie in `#refs#`, and are known by their addresses.
#[derive(Default)]
struct Referents {
    groups: HashMap<u64, Group>,
    datasets: HashMap<u64, Dataset>,
}

pub fn visit(walk: &mut GroupWalk, root: &Group) -> Result<()> {
    let mut referents = Referents::default();
    if let Some(all) = root.groups().map_err(explained)?.iter().find(|it| it.name() == "#refs#") {
        let (groups, datasets) = all.members().map_err(explained)?;
        referents.groups.extend(groups.into_iter().map(|it| (it.address(), it)));
        referents.datasets.extend(datasets.into_iter().map(|it| (it.address(), it)));
    }
    referents.group(walk, root, "")
}

impl Referents {
    fn group(&self, walk: &mut GroupWalk, group: &Group, name: &str) -> Result<()> {
        if let Some(rows) = group.attribute("MATLAB_sparse").ok().and_then(types::numbers) {
            let (container, group) = (walk.container.clone(), group.clone());
            walk.entries.push(Entry::new(name, move || sparse(&container, &group, &rows)));
            return Ok(());
        }
        let below =
            |field: &str| if name.is_empty() { field.into() } else { format!("{name}.{field}") };
        walk.inside(group.address(), |walk| {
            let (groups, datasets) = group.members().map_err(explained)?;
            for dataset in &datasets {
                // A field of an array of structures is a list of references that has no class.
                let is_field = text(dataset, "MATLAB_class").is_empty() && !name.is_empty();
                match dataset.dtype() {
                    Datatype::Reference { .. } if is_field => {
                        self.cells(walk, dataset, &|at| below(&format!("{at}.{}", dataset.name())))?
                    }
                    _ => self.dataset(walk, dataset, &below(dataset.name()))?,
                }
            }
            let mut own = groups.iter().filter(|it| !it.name().starts_with('#'));
            own.try_for_each(|it| self.group(walk, it, &below(it.name())))
        })
    }

    fn dataset(&self, walk: &mut GroupWalk, dataset: &Dataset, name: &str) -> Result<()> {
        let class = match text(dataset, "MATLAB_class").as_str() {
            _ if matches!(dataset.dtype(), Datatype::Reference { .. }) => {
                return self.cells(walk, dataset, &|at| format!("{name}.{at}"));
            }
            "logical" => Some(Dtype::Bool),
            "double" | "canonical empty" => named_type("f64").ok(),
            "single" => named_type("f32").ok(),
            class if class.contains("int") => named_type(class).ok(),
            _ => None,
        };
        let (container, dataset) = (walk.container.clone(), dataset.clone());
        match class {
            Some(it) => {
                walk.entries.push(Entry::new(name, move || array(&container, &dataset, it)))
            }
            None => walk.others += 1,
        }
        Ok(())
    }

    fn cells(
        &self,
        walk: &mut GroupWalk,
        list: &Dataset,
        name: &dyn Fn(usize) -> String,
    ) -> Result<()> {
        crate::files::check_tensor_count(list.num_elements().map_err(explained)? as usize)?;
        let width = walk.container.file.superblock().offset_size;
        let addresses =
            list.read_raw_bytes().and_then(|all| reference::read_object_references(&all, width));
        walk.inside(list.address(), |walk| {
            for (address, at) in addresses.map_err(explained)?.iter().zip(1..) {
                match (self.groups.get(address), self.datasets.get(address)) {
                    (Some(group), _) => self.group(walk, group, &name(at))?,
                    (_, Some(dataset)) => self.dataset(walk, dataset, &name(at))?,
                    _ => bail!("corrupt MATLAB file: `{}` refers to nothing", name(at)),
                }
            }
            Ok(())
        })
    }
}

fn stored(container: &Container, dataset: &Dataset) -> Result<Tensor> {
    match &types::members(dataset).0[..] {
        [(_, field)] => dataset::stored(container, dataset, &field.clone()?),
        _ => bail!("corrupt MATLAB file: an array does not hold numbers"),
    }
}

fn array(container: &Container, dataset: &Dataset, class: Dtype) -> Result<Tensor> {
    let values = stored(container, dataset)?;
    // An empty array stores its shape in place of its elements.
    if dataset.attribute("MATLAB_empty").is_ok() {
        let shape = crate::files::sparse::indices::<usize>(&values, 1 << 56)?;
        if Tensor::checked_len(&shape)? > 0 {
            bail!("corrupt MATLAB file: an empty array has elements");
        }
        return Ok(Tensor::from_values(&shape, class, &[]));
    }
    let reversed: Vec<usize> = (0..values.value_shape().len()).rev().collect();
    let is_logical = class == Dtype::Bool && values.dtype().bytes() == 1;
    Ok(if is_logical { values.reinterpreted(class) } else { values }.permuted(&reversed))
}

fn sparse(container: &Container, group: &Group, rows: &Tensor) -> Result<Tensor> {
    let parts = group.datasets().map_err(explained)?;
    // A matrix of zeros has only its pointers.
    let part = |name: &str, dtype| match parts.iter().find(|part| part.name() == name) {
        Some(part) => stored(container, part),
        None => Ok(Tensor::from_values(&[0], dtype, &[])),
    };
    let corrupt = || error!("corrupt MATLAB file: a sparse matrix has no shape");
    let starts = part("jc", Dtype::INDEX)?;
    let columns = starts.len().checked_sub(1).filter(|_| rows.len() == 1).ok_or_else(corrupt)?;
    let (indices, data) = (part("ir", Dtype::INDEX)?, part("data", named_type("f64")?)?);
    // Its values are double or logical.
    let data = if data.dtype().bytes() == 1 { data.reinterpreted(Dtype::Bool) } else { data };
    sparse_matrix(&[rows.get(0) as usize, columns], [&starts, &indices, &data])
}
