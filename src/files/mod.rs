//! Reading and writing tensors, with one file for each format.

mod archive;
mod bytes;
mod contents;
mod entry;
mod fields;
mod folder;
mod foreign;
mod fortran;
mod gguf;
mod guard;
mod hdf5;
mod kind;
mod mapping;
mod mask;
mod matlab;
mod netcdf;
mod npy;
mod npz;
mod options;
mod output;
mod packing;
mod raw;
mod room;
mod safetensors;
mod scipy;
pub(crate) mod sparse;
mod structured;
#[cfg(test)]
mod tests;
mod text;
mod torch;

use std::path::Path;

pub use contents::{ColumnNames, Contents, Labels, TextLine};
pub use entry::{Entry, natural_order};
pub use folder::{Links, Listing, OtherFile, files_in, is_ignored};
pub use guard::{Guard, is_same_file};
pub use mapping::{check_unchanged, with_file_mapped_at};
pub use options::{DecimalMark, ReadOptions};
pub use output::replace;
pub use packing::{FP4_PAIRS, fp4_pairs, unpacked_along};
pub use text::{Log, is_text};

use crate::error::{Error, Result};
use crate::number::Format;
use crate::tensor::{Dtype, Tensor};
use crate::{bail, error};

/// Reads one tensor: `FILE`, `FILE:NAME` in a file that holds several, or `-` for standard input.
pub fn read(spec: &str, options: &ReadOptions) -> Result<Tensor> {
    match &read_all(spec, options)?[..] {
        [only] => only.load(),
        several => {
            let separator = if split(spec).1.is_some() { '.' } else { ':' };
            Err(error!("{spec}: it holds {} tensors: {}", several.len(), listed(several))
                .help(format!("name one, as in {spec}{separator}{}", several[0].name)))
        }
    }
}

/// Finds the tensors of a file or a folder, at least one, in the natural order of their names.
///
/// `FILE:NAME` gives that tensor alone and unnamed, or else those under `NAME.`, less that prefix.
pub fn read_all(spec: &str, options: &ReadOptions) -> Result<Vec<Entry>> {
    match list(spec, options, &[])?.entries {
        none if none.is_empty() => Err(folder::no_tensors(spec)),
        entries => Ok(entries),
    }
}

/// Like [`read_all`], with the other files of a folder, less the `ignored` ones. It is never empty.
pub fn list(spec: &str, options: &ReadOptions, ignored: &[glob::Pattern]) -> Result<Listing> {
    let (file, address) = split(spec);
    let (name, own) = ReadOptions::split_from(address).map_err(|error| error.about(spec))?;
    let Some(own) = own else { return list_named(file, name, options, ignored) };
    let mut listing = list_named(file, name, &own, ignored)?;
    // Of several tensors, a flag may be meant for only some.
    if let [only] = &mut listing.entries[..] {
        *only = only.clone().then(move |contents| own.refuse_unapplied().map(|()| contents));
    }
    Ok(listing)
}

fn list_named(
    file: &str,
    name: Option<&str>,
    options: &ReadOptions,
    ignored: &[glob::Pattern],
) -> Result<Listing> {
    let mut listing = match is_folder(file) {
        true => folder::list(Path::new(file), options, ignored)?,
        false => Listing { entries: file_entries(Path::new(file), options)?, ..Listing::default() },
    };
    let entries = &mut listing.entries;
    entries.sort_by(|left, right| natural_order(&left.name, &right.name));
    if let Some(pair) = entries.windows(2).find(|pair| pair[0].name == pair[1].name) {
        bail!("{file}: two tensors have the name `{}`", pair[0].name);
    }
    if entries.is_empty() && (listing.others.is_empty() || name.is_some()) {
        let empty = error!("{file}: it holds no tensors");
        return Err(if is_folder(file) { folder::no_tensors(file) } else { empty });
    }
    let Some(name) = name else { return Ok(listing) };
    // A name within a file that could not be opened fails for that reason.
    let holds_it = |entry: &&Entry| {
        listing.unopened.contains(&entry.name)
            && name.strip_prefix(&entry.name).is_some_and(|rest| rest.starts_with([':', '/']))
    };
    listing.entries.iter().find(holds_it).map(Entry::load).transpose()?;
    let entries = select(&listing.entries, name).map_err(|error| error.about(file))?;
    let below = |path: &str| Some(path.strip_prefix(name)?.strip_prefix('/')?.to_string());
    let others = listing.others.into_iter().filter_map(|(path, it)| Some((below(&path)?, it)));
    listing.left_out.retain(|(_, path)| path.starts_with(name));
    let unopened = listing.unopened.iter().filter_map(|path| below(path)).collect();
    Ok(Listing { entries, others: others.collect(), unopened, left_out: listing.left_out })
}

/// Whether `FILE` or `FILE:NAME` has a folder for its file.
pub fn is_folder(spec: &str) -> bool {
    let file = split(spec).0;
    file != "-" && Path::new(file).is_dir()
}

/// Splits `FILE:NAME` at the last colon that follows something that exists.
pub fn split(spec: &str) -> (&str, Option<&str>) {
    let exists = |file: &str| file == "-" || Path::new(file).exists();
    let colon = spec.rmatch_indices(':').map(|found| found.0).find(|&at| exists(&spec[..at]));
    match colon {
        Some(at) if !exists(spec) => (&spec[..at], Some(&spec[at + 1..])),
        _ => (spec, None),
    }
}

fn file_entries(path: &Path, options: &ReadOptions) -> Result<Vec<Entry>> {
    let place =
        if path == Path::new("-") { "standard input".into() } else { path.to_string_lossy() };
    let entries = kind::open(path, options).map_err(|error| error.about(&place))?;
    Ok(entries.into_iter().map(|entry| entry.within(&place)).collect())
}

/// Refuses a file or a folder with too many tensors to report on.
fn check_tensor_count(count: usize) -> Result<()> {
    const MAX_TENSORS: usize = 1_000_000;
    if count > MAX_TENSORS {
        bail!("it is past the limit of {MAX_TENSORS} tensors or members");
    }
    Ok(())
}

fn select(entries: &[Entry], name: &str) -> Result<Vec<Entry>> {
    let renamed = |entry: &Entry, name: &str| {
        let mut entry = entry.clone();
        (entry.name, entry.members_passed_over, entry.attributes_passed_over) = (name.into(), 0, 0);
        entry
    };
    let is_known = |name: &str| entries.iter().any(|entry| entry.name.starts_with(name));
    // HDF5's tools write a path from the root.
    let name = name.strip_prefix('/').filter(|_| !is_known(name)).unwrap_or(name);
    if let Some(entry) = entries.iter().find(|entry| entry.name == name) {
        return Ok(vec![renamed(entry, "")]);
    }
    let (whole, part) = name.rsplit_once('.').unwrap_or(("", name));
    if let Some(part) = ["real", "imag"].iter().position(|own| *own == part)
        && let Some(entry) = entries.iter().find(|entry| entry.name == whole)
    {
        let picked = move |contents: Contents| Ok(contents.tensor.parts()[part].clone().into());
        return Ok(vec![renamed(entry, "").then(picked)]);
    }
    let below = |entry: &Entry| {
        Some(renamed(entry, entry.name.strip_prefix(name)?.strip_prefix(['.', ':', '/'])?))
    };
    let group: Vec<Entry> = entries.iter().filter_map(below).collect();
    match entries {
        _ if !group.is_empty() => Ok(group),
        [only] if only.is_unnamed() => {
            Err(error!("it holds one tensor, which has no name")
                .help(format!("leave out `:{name}`")))
        }
        _ => {
            let guess =
                Error::unknown("tensor", name, entries.iter().map(|entry| entry.name.as_str()));
            let error = error!("no tensor is named `{name}`; it holds {}", listed(entries));
            Err(Error { help: guess.help.filter(|help| help.ends_with('?')), ..error })
        }
    }
}

fn listed(entries: &[Entry]) -> String {
    const SHOWN: usize = 12;
    let names: Vec<&str> = entries.iter().take(SHOWN).map(|entry| entry.name.as_str()).collect();
    let rest = entries.len() - names.len();
    names.join(", ") + &if rest > 0 { format!(" and {rest} more") } else { String::new() }
}

/// Writes one tensor, in the format that the extension names, or as `.npy` if there is none.
///
/// NumPy's files hold the formats that it lacks as f32. In an archive it is called `tensor`.
pub fn write(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    let path = path.as_ref();
    if tensor.is_vast() && path.extension().is_some_and(|extension| extension == "npz") {
        return replace(path, |out| scipy::write(out, tensor));
    }
    tensor.require_dense().map_err(|error| {
        let error = error.about(format_args!("cannot write {}", path.display()));
        error.help("an .npz file would hold it in SciPy's sparse format")
    })?;
    if path.extension().is_none_or(|extension| extension == "npy") {
        return replace(path, |out| npy::write(out, tensor));
    }
    write_archive(path, &[("tensor", tensor)], ".npy, .npz or .safetensors")
}

/// Writes named tensors as `.npz` or `.safetensors`, by the extension.
pub fn write_all(path: impl AsRef<Path>, tensors: &[(impl AsRef<str>, Tensor)]) -> Result<()> {
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_ref(), tensor)).collect();
    write_archive(path.as_ref(), &tensors, ".npz or .safetensors, which hold several tensors")
}

/// Writes the elements alone: row-major, little-endian and in their own type.
pub fn write_raw(path: &Path, tensor: &Tensor) -> Result<()> {
    tensor.require_dense()?;
    replace(path, |out| output::write_elements(out, tensor, tensor.dtype()))
}

fn write_archive(path: &Path, tensors: &[(&str, &Tensor)], choices: &str) -> Result<()> {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("npz") => replace(path, |out| npz::write(out, tensors, &[])),
        Some("safetensors") => replace(path, |out| safetensors::write(out, tensors)),
        _ => Err(error!("cannot write {}: its extension names no suitable format", path.display())
            .help(format!("use {choices}"))),
    }
}

/// The start of some text from a file, made safe to show in a message.
pub(crate) fn excerpt(text: &str) -> String {
    const SHOWN: usize = 60;
    let mut characters = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = characters.by_ref().take(SHOWN).collect();
    if characters.next().is_some() { start + "..." } else { start }
}

/// The type of each part of the complex type that PyTorch or NumPy knows by this name.
pub(crate) fn part_type(name: &str) -> Option<Dtype> {
    Some(Dtype::Float(match name {
        "complex32" | "ComplexHalf" => Format::F16,
        "complex64" | "ComplexFloat" => Format::F32,
        "complex128" | "ComplexDouble" => Format::F64,
        _ => return None,
    }))
}

/// The type that PyTorch, NumPy or ml_dtypes knows by this name.
fn named_type(name: &str) -> Result<Dtype> {
    // ml_dtypes' float8_e4m3 has infinities, unlike the e4m3 of this program, its float8_e4m3fn.
    name.parse().ok().filter(|_| name != "float8_e4m3").ok_or_else(|| type_refusal(name))
}

fn type_refusal(name: &str) -> Error {
    error!("its element type `{}` is not supported", excerpt(name))
        .help("convert it to f32 before saving")
}
