//! HDF5, with the conventions that NetCDF-4 and MATLAB 7.3 lay over it.

mod dataset;
mod matlab;
mod storage;
mod types;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use hdf5_reader::error::Error as LibraryError;
use hdf5_reader::group::Group;
use hdf5_reader::{Attribute, Dataset, ExternalLinkResolver, Hdf5File, OpenOptions};

use crate::error::{Error, Result};
use crate::tensor::Tensor;
use crate::{bail, error};

use super::bytes::Bytes;
use super::{Entry, check_tensor_count, excerpt, mask};

/// How deep groups, and MATLAB's cells, may nest.
const MAX_DEPTH: usize = 100;

/// The signature is at the start, or after a user block of 512 bytes times a power of two.
pub fn recognises(bytes: &[u8]) -> bool {
    let starts = [0].into_iter().chain((9..32).map(|power| 1usize << power));
    starts.map_while(|at| bytes.get(at..)).any(|rest| rest.starts_with(b"\x89HDF\r\n\x1a\n"))
}

/// An open file.
struct Container {
    bytes: Bytes,
    file: Hdf5File,
    /// Known once every group has been visited.
    scales: OnceLock<DimensionScales>,
}

/// The dimensions of a file, by the address of the dataset that stands for each.
#[derive(Default)]
struct DimensionScales {
    names: HashMap<u64, String>,
    /// The greatest length that any dataset has along it.
    lengths: HashMap<u64, u64>,
    is_netcdf: bool,
}

/// Notes the files that links lead to, and opens none.
#[derive(Default)]
struct LinkedFiles(Mutex<Vec<String>>);

impl ExternalLinkResolver for LinkedFiles {
    fn resolve_external_link(&self, file: &str) -> hdf5_reader::error::Result<Option<Hdf5File>> {
        self.0.lock().expect("no holder panics").push(file.into());
        Ok(None)
    }
}

/// The datasets of numbers, named by their paths.
pub fn entries(bytes: &Bytes) -> Result<Vec<Entry>> {
    let linked = Arc::new(LinkedFiles::default());
    // Each chunk is read once, so a cache of them would only take memory.
    let options = OpenOptions::default().with_chunk_cache_bytes(0);
    let options = options.with_external_link_resolver(linked.clone());
    let file = Hdf5File::from_owner(bytes.clone(), options).map_err(explained)?;
    if file.superblock().eof_address > bytes.len() as u64 {
        let promised = file.superblock().eof_address;
        bail!("truncated: the HDF5 file should have {promised} bytes, and has {}", bytes.len());
    }
    let root = file.root_group().map_err(explained)?;
    let container = Arc::new(Container { bytes: bytes.clone(), file, scales: OnceLock::new() });
    let mut tree = GroupWalk {
        container: container.clone(),
        entries: Vec::new(),
        scales: DimensionScales::default(),
        above: Vec::new(),
        visits: 0,
        others: 0,
        attributes: 0,
    };
    match super::matlab::recognises(bytes) {
        true => matlab::visit(&mut tree, &root)?,
        false => tree.group(&root, "")?,
    }
    let GroupWalk { mut entries, scales, others, attributes, .. } = tree;
    container.scales.get_or_init(|| scales);
    let mut linked = linked.0.lock().expect("no holder panics").clone();
    linked.sort();
    linked.dedup();
    entries.extend(linked.iter().map(|file| {
        let refusal = error!("links to other files are not followed")
            .help("name the linked file itself, or pick from this one with FILE:NAME");
        Entry::new(format!("link to {}", excerpt(file)), move || Err::<Tensor, _>(refusal.clone()))
    }));
    Ok(Entry::beside_attributes(Entry::beside_others(entries, others), attributes))
}

struct GroupWalk {
    container: Arc<Container>,
    entries: Vec<Entry>,
    scales: DimensionScales,
    /// The addresses of the objects that are being visited.
    above: Vec<u64>,
    visits: usize,
    /// The members that hold no numbers.
    others: usize,
    attributes: usize,
}

impl GroupWalk {
    /// Visits what an object holds, unless a link has led back to it.
    fn inside(&mut self, address: u64, visit: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.visits += 1;
        check_tensor_count(self.visits.max(self.entries.len()))?;
        if self.above.len() > MAX_DEPTH {
            bail!("its groups nest past the limit of {MAX_DEPTH}");
        }
        if !self.above.contains(&address) {
            self.above.push(address);
            visit(self)?;
            self.above.pop();
        }
        Ok(())
    }

    fn group(&mut self, group: &Group, prefix: &str) -> Result<()> {
        self.inside(group.address(), |walk| {
            walk.note(&group.attributes().map_err(explained)?);
            let (groups, datasets) = group.members().map_err(explained)?;
            datasets.into_iter().try_for_each(|dataset| walk.dataset(dataset, prefix))?;
            groups.iter().try_for_each(|it| walk.group(it, &format!("{prefix}{}/", it.name())))
        })
    }

    fn note(&mut self, attributes: &[Attribute]) {
        const NETCDF: [&str; 4] =
            ["_NCProperties", "_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict"];
        self.scales.is_netcdf |= attributes.iter().any(|it| NETCDF.contains(&it.name.as_str()));
        self.attributes += attributes.iter().filter(|it| mask::is_unread(&it.name)).count();
    }

    fn dataset(&mut self, dataset: Dataset, prefix: &str) -> Result<()> {
        self.note(&dataset.attributes());
        // NetCDF renames a variable that has a dimension's name without being its coordinate.
        let name = dataset.name().trim_start_matches("_nc4_non_coord_").to_string();
        if dataset::is_scale(&dataset) {
            self.scales.names.insert(dataset.address(), name.clone());
            if text(&dataset, "NAME").starts_with("This is a netCDF dimension but not") {
                return Ok(());
            }
        }
        let scales = dataset::scale_addresses(&self.container, &dataset);
        for (scale, &length) in scales.into_iter().zip(dataset.shape()) {
            let longest = self.scales.lengths.entry(scale.unwrap_or(u64::MAX)).or_default();
            *longest = length.max(*longest);
        }
        let (members, others) = types::members(&dataset);
        self.others += others;
        for (path, member) in members {
            let (container, dataset) = (self.container.clone(), dataset.clone());
            let read = move || dataset::read(&container, &dataset, &member.clone()?);
            self.entries.push(Entry::new(format!("{prefix}{name}{path}"), read));
        }
        Ok(())
    }
}

/// The text of an attribute, which is empty if there is none.
fn text(dataset: &Dataset, attribute: &str) -> String {
    dataset.attribute(attribute).and_then(|it| it.read_string()).unwrap_or_default()
}

/// Tells what the library lacks from what is damaged.
fn explained(cause: LibraryError) -> Error {
    match cause {
        LibraryError::Context { path, source } => explained(*source).about(excerpt(&path)),
        LibraryError::UnsupportedLayoutClass(3) => {
            error!("it is a virtual dataset, and links to other datasets are not followed")
                .help("name the files that hold the data")
        }
        LibraryError::UnsupportedDatatypeClass(11) => {
            error!("HDF5 2.0's own complex type is not supported")
                .help("store complex numbers as a compound of `r` and `i`, as h5py does")
        }
        LibraryError::UnsupportedEncoding(_) | LibraryError::ResourceLimit(_) => error!("{cause}"),
        _ => error!("truncated or corrupt HDF5 file: {cause}"),
    }
}
