//! Gets a dataset's bytes: in place if they are contiguous, or else unpacked a tile at a time.

use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::filter_pipeline::FilterDescription;
use hdf5_reader::messages::layout::{ChunkIndexing, DataLayout};
use hdf5_reader::{ByteOrder, Dataset, Datatype, H5Type, SliceInfo, SliceInfoElem};
use rayon::prelude::*;

use crate::error::Result;
use crate::files::bytes::{Assembly, Bytes, Limit};
use crate::files::excerpt;
use crate::tensor::{Tensor, memory, row_major_strides, unravel};
use crate::{bail, error};

use super::{Container, explained};

/// Small chunks are read together up to this size, which stays in a core's cache.
const TILE_BYTES: usize = 1 << 20;

/// What the tiles being unpacked may take together. Each is held up to four times over.
const BYTES_IN_FLIGHT: usize = 24 << 20;

/// All the elements, of `size` bytes each, in row-major order.
pub fn elements(
    container: &Container,
    dataset: &Dataset,
    shape: &[usize],
    size: usize,
) -> Result<Bytes> {
    let total = Tensor::checked_len(shape)?.saturating_mul(size);
    let header = container.file.get_or_parse_header(dataset.address()).map_err(explained)?;
    let mut contiguous = None;
    for message in &header.messages {
        match message {
            HdfMessage::ExternalFiles(_) => {
                return Err(error!("its data lie in other files, which are not followed")
                    .help("name those files as raw data"));
            }
            HdfMessage::FilterPipeline(all) => all.filters.iter().try_for_each(check_filter)?,
            HdfMessage::DataLayout(message) => match &message.layout {
                &DataLayout::Contiguous { address, size } => contiguous = Some((address, size)),
                DataLayout::Chunked { chunk_indexing, .. } => check_index(dataset, chunk_indexing)?,
                DataLayout::Compact { .. } => {}
            },
            _ => {}
        }
    }
    // Data that were never written have no address, and read as the fill value.
    if let Some((address, held)) = contiguous.filter(|&(address, _)| address != u64::MAX)
        && held == total as u64
    {
        let start = container.file.superblock().base_address.saturating_add(address);
        return container.bytes.part(start as usize, total);
    }
    Limit::unpacked().check(total as u64)?;
    // One damaged length could otherwise fill TMPDIR. Deflate alone shrinks by at most 1,032 times.
    if total > (256 << 20).max(4096 * container.bytes.len()) {
        bail!("corrupt, or mostly unwritten: it is past the limit of 4,096 times its file's size");
    }
    match (size, dataset.chunks().filter(|chunk| !shape.is_empty() && chunk.len() == shape.len())) {
        (1, Some(chunk)) => unpacked::<1>(dataset, shape, &chunk),
        (2, Some(chunk)) => unpacked::<2>(dataset, shape, &chunk),
        (4, Some(chunk)) => unpacked::<4>(dataset, shape, &chunk),
        (8, Some(chunk)) => unpacked::<8>(dataset, shape, &chunk),
        _ => {
            memory::require(2.0 * total as f64, "reading it")?;
            dataset.read_raw_bytes().map(Bytes::new).map_err(explained)
        }
    }
}

/// The numbers are those of The HDF Group's registry of filters.
fn check_filter(filter: &FilterDescription) -> Result<()> {
    let name = match filter.id {
        1..=6 | 32004 => return Ok(()),
        307 => "bzip2",
        32000 => "lzf",
        32001 | 32026 => "blosc",
        32008 => "bitshuffle",
        32013 => "zfp",
        32015 => "zstd",
        _ => filter.name.as_deref().unwrap_or("unnamed"),
    };
    Err(error!("its filter `{}` (number {}) is not supported", excerpt(name), filter.id)
        .help("rewrite the file with gzip: h5repack -f GZIP=1, or nccopy -d 1"))
}

/// These indices number the chunks of the greatest shape, but the library counts those of the
/// present one, and would give the wrong chunks where the two differ.
fn check_index(dataset: &Dataset, index: &Option<ChunkIndexing>) -> Result<()> {
    let (Some(ChunkIndexing::FixedArray { .. } | ChunkIndexing::Implicit), Some(most), Some(chunk)) =
        (index, dataset.max_dims(), dataset.chunks())
    else {
        return Ok(());
    };
    let mut axes = dataset.shape().iter().zip(most).zip(chunk).skip(1);
    if axes.any(|((own, most), chunk)| {
        own.div_ceil(chunk.max(1).into()) != most.div_ceil(chunk.max(1).into())
    }) {
        return Err(error!("a chunk index with room for a later axis to grow is not supported")
            .help("copy the dataset to one whose maxshape is its shape, or is unlimited"));
    }
    Ok(())
}

/// An element's bytes, in the order of its file.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Verbatim<const SIZE: usize>([u8; SIZE]);

impl<const SIZE: usize> H5Type for Verbatim<SIZE> {
    fn hdf5_type() -> Datatype {
        Datatype::Bitfield { size: SIZE as u8, byte_order: ByteOrder::LittleEndian }
    }

    fn from_bytes(bytes: &[u8], _: &Datatype) -> hdf5_reader::error::Result<Self> {
        let wrong_size = |_| hdf5_reader::error::Error::InvalidData("an element's size".into());
        bytes.try_into().map(Self).map_err(wrong_size)
    }

    fn element_size(_: &Datatype) -> usize {
        SIZE
    }

    fn native_copy_compatible(_: &Datatype) -> bool {
        true
    }
}

/// Unpacks every chunk once, now, so that a damaged one is an error and later passes cost nothing.
fn unpacked<const SIZE: usize>(dataset: &Dataset, shape: &[usize], chunk: &[u32]) -> Result<Bytes> {
    if chunk.contains(&0) {
        bail!("corrupt HDF5 file: its chunks are empty");
    }
    let tile = tile_shape(shape, chunk, SIZE);
    let tile_bytes = tile.iter().product::<usize>() * SIZE;
    memory::require(4.0 * tile_bytes as f64, "unpacking a chunk")?;
    let grid: Vec<usize> = shape.iter().zip(&tile).map(|(all, one)| all.div_ceil(*one)).collect();
    let strides = row_major_strides(shape);
    let whole = Assembly::new(shape.iter().product::<usize>() * SIZE)?;
    let place = |number: usize| {
        let corner = unravel(number, &grid).into_iter().zip(&tile).map(|(at, step)| at * step);
        let corner: Vec<usize> = corner.collect();
        let own: Vec<usize> =
            (0..shape.len()).map(|axis| tile[axis].min(shape[axis] - corner[axis])).collect();
        let range = |(&start, &length): (&usize, &usize)| SliceInfoElem::Slice {
            start: start as u64,
            end: (start + length) as u64,
            step: 1,
        };
        let selection = SliceInfo { selections: corner.iter().zip(&own).map(range).collect() };
        let values = dataset.read_slice::<Verbatim<SIZE>>(&selection).map_err(explained)?;
        let values: Vec<_> =
            values.into_raw_vec_and_offset().0.into_iter().map(|it| it.0).collect();
        // The tile is contiguous in the whole from its last partial axis on.
        let cut = (0..shape.len()).rfind(|&axis| own[axis] < shape[axis]).unwrap_or(0);
        for (row, run) in values.chunks(own[cut..].iter().product()).enumerate() {
            let within = unravel(row, &own[..cut]).into_iter().chain(std::iter::repeat(0));
            let steps = within.zip(&corner).zip(&strides);
            let start: usize = steps.map(|((at, corner), stride)| (at + corner) * stride).sum();
            whole.put(start * SIZE, run.as_flattened())?;
        }
        Ok(())
    };
    let (count, together) = (grid.iter().product(), (BYTES_IN_FLIGHT / tile_bytes).max(1));
    for first in (0..count).step_by(together) {
        let tiles = (first..usize::min(count, first + together)).into_par_iter();
        tiles.map(place).collect::<Vec<Result<()>>>().into_iter().collect::<Result<()>>()?;
    }
    whole.finish()
}

/// A box of whole chunks, grown along the last axes first so that its runs are long.
fn tile_shape(shape: &[usize], chunk: &[u32], size: usize) -> Vec<usize> {
    let mut tile: Vec<usize> =
        shape.iter().zip(chunk).map(|(&all, &one)| all.min(one as usize)).collect();
    for axis in (0..shape.len()).rev() {
        let times = (TILE_BYTES / (size * tile.iter().product::<usize>())).max(1);
        tile[axis] = shape[axis].min(tile[axis] * times);
    }
    tile
}
