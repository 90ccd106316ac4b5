//! Tensors whose elements are computed a page at a time, as they are read.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use crate::number::Format;

use super::cache::{Page, PageCache};
use super::{CHUNK, Dtype, Storage, Tensor, row_major_strides};

struct PageSource {
    /// Where each page starts, and then where the last ends.
    edges: Vec<usize>,
    compute: Box<dyn Fn(usize) -> Page + Send + Sync>,
    cache: Arc<PageCache>,
}

/// A strided view of computed elements.
#[derive(Clone)]
pub(super) struct Paged {
    source: Arc<PageSource>,
    /// Which of each page's tensors it views.
    part: usize,
    /// The first element's position, in elements.
    offset: usize,
    pub strides: Vec<usize>,
    /// Long runs of a view that cuts across the pages, since each run takes a pass over them all.
    bands: Option<Arc<PageCache>>,
}

impl Tensor {
    /// A tensor that is computed as it is read, of which only a few recent pages are held.
    ///
    /// `page(i)` gives the little-endian stored bytes of the elements in row-major order from
    /// `starts[i]` to `starts[i + 1]` (the last page runs to the end). It may be called more than
    /// once, from any thread, and may use rayon.
    ///
    /// Views, readers and [`Self::to_format`] stream. [`Self::to_row_major`], [`Self::mapped`] and
    /// [`Self::to_f64`] make the whole.
    pub fn paged(
        shape: &[usize],
        dtype: Dtype,
        starts: Vec<usize>,
        page: impl Fn(usize) -> Vec<u8> + Send + Sync + 'static,
    ) -> Tensor {
        let [tensor] = Self::paged_together(shape, [dtype], starts, move |index| {
            let bytes = page(index);
            [Self::from_stored(&[bytes.len() / dtype.bytes()], dtype, bytes)]
        });
        tensor
    }

    /// Like [`Self::paged`], for several tensors whose pages come from one computation.
    pub fn paged_together<const N: usize>(
        shape: &[usize],
        dtypes: [Dtype; N],
        starts: Vec<usize>,
        page: impl Fn(usize) -> [Tensor; N] + Send + Sync + 'static,
    ) -> [Tensor; N] {
        let mut edges = starts;
        edges.push(shape.iter().product());
        assert!(edges[0] == 0 && edges.is_sorted(), "pages start at 0 and ascend");
        let compute = Box::new(move |index| {
            let parts = page(index).map(|part| part.to_row_major());
            assert_eq!(parts.each_ref().map(Tensor::dtype), dtypes);
            Page::from(parts)
        });
        let source = Arc::new(PageSource { edges, compute, cache: Arc::default() });
        std::array::from_fn(|part| {
            let (source, strides) = (source.clone(), row_major_strides(shape));
            let storage = Storage::Paged(Paged { source, part, offset: 0, strides, bands: None });
            Self {
                shape: shape.to_vec(),
                dtype: dtypes[part],
                storage,
                last_places: None,
                field: Default::default(),
            }
        })
    }

    /// Like [`Self::paged`], where `read` can give the bytes of a range of elements that starts at
    /// a multiple of [`CHUNK`].
    pub fn paged_by_range(
        shape: &[usize],
        dtype: Dtype,
        read: impl Fn(Range<usize>) -> Vec<u8> + Send + Sync + 'static,
    ) -> Tensor {
        Self::paged_in_steps(shape, dtype, CHUNK, read)
    }

    /// The same for ranges that start at a multiple of `step`.
    pub fn paged_in_steps(
        shape: &[usize],
        dtype: Dtype,
        step: usize,
        read: impl Fn(Range<usize>) -> Vec<u8> + Send + Sync + 'static,
    ) -> Tensor {
        let len: usize = shape.iter().product();
        // A broadcast can be of any length, and its list of pages must stay small.
        let step = step * len.div_ceil(step << 20).max(1);
        let page = move |index: usize| read(index * step..len.min((index + 1) * step));
        Self::paged(shape, dtype, (0..len).step_by(step).collect(), page)
    }

    /// Like [`Self::from_chunks`], but `fill` runs as the elements are read.
    pub fn paged_from_chunks(
        shape: &[usize],
        format: Format,
        fill: impl Fn(usize, &mut [f64]) + Send + Sync + 'static,
    ) -> Tensor {
        Self::paged_by_range(shape, format.into(), move |range| {
            let mut values = vec![0.0; range.len()];
            let mut bytes = vec![0; range.len() * format.bytes()];
            fill(range.start, &mut values);
            Dtype::from(format).encode_all(&values, &mut bytes);
            bytes
        })
    }

    /// Whether the elements are computed as they are read.
    pub fn is_paged(&self) -> bool {
        matches!(self.storage, Storage::Paged(_) | Storage::Converted(_))
    }
}

/// One axis of a box of elements: its length, and its stride in the pages and in the output.
#[derive(Clone, Copy)]
struct BoxAxis {
    len: usize,
    from: usize,
    to: usize,
}

/// The distance in the pages from a box's first element to its last.
fn reach(axes: &[BoxAxis]) -> usize {
    axes.iter().map(|axis| (axis.len - 1) * axis.from).sum()
}

impl Paged {
    /// Another view of the same pages, which starts `skip` elements further on.
    pub fn restrided(&self, shape: &[usize], skip: usize, strides: Vec<usize>) -> Self {
        let moving = shape.iter().zip(&strides).filter(|axis| *axis.0 > 1 && *axis.1 > 0);
        let cuts_across = !moving.map(|axis| Reverse(axis.1)).is_sorted();
        let (offset, bands) = (self.offset + skip, cuts_across.then(Arc::default));
        Self { source: self.source.clone(), part: self.part, offset, strides, bands }
    }

    /// Fills `out` with the bytes of the elements of `tensor`, which this stores, from `start` on.
    pub fn read(&self, tensor: &Tensor, start: usize, out: &mut [u8]) {
        /// As many elements as each thread can be left to hold twice.
        const BAND: usize = 1 << 21;
        let (size, len) = (tensor.dtype.bytes(), tensor.len());
        let count = out.len() / size;
        let Some(bands) = self.bands.as_ref().filter(|_| (2..BAND).contains(&count)) else {
            return self.gather(tensor, start, out);
        };
        for band in start / BAND..(start + count).div_ceil(BAND) {
            let held = band * BAND..len.min((band + 1) * BAND);
            let page = bands.get(band, || {
                let mut bytes = vec![0; held.len() * size];
                self.gather(tensor, held.start, &mut bytes);
                Page::from([Tensor::from_stored(&[held.len()], tensor.dtype, bytes)])
            });
            let part = start.max(held.start)..held.end.min(start + count);
            let out = &mut out[(part.start - start) * size..(part.end - start) * size];
            out.copy_from_slice(&page[0].read_bytes(part.start - held.start, part.len()));
        }
    }

    /// Reads the pages in turn, so that each is needed once.
    fn gather(&self, tensor: &Tensor, start: usize, out: &mut [u8]) {
        let size = tensor.dtype.bytes();
        let boxes = self.boxes(tensor, start..start + out.len() / size);
        let first = boxes.iter().map(|(from, ..)| *from).min();
        let last = boxes.iter().map(|(from, _, axes)| from + reach(axes)).max();
        let (Some(first), Some(last)) = (first, last) else { return };
        let PageSource { edges, compute, cache } = &*self.source;
        let page_of = |position: usize| edges.partition_point(|&edge| edge <= position) - 1;
        for index in page_of(first)..=page_of(last) {
            let held = edges[index]..edges[index + 1];
            let page = LazyCell::new(|| cache.get(index, || compute(index)));
            let mut copy = |from: usize, to: usize, run: BoxAxis| {
                let bytes = page[self.part].contiguous_bytes().expect("pages are row-major");
                assert_eq!(bytes.len(), held.len() * size, "the length of page {index}");
                let (bytes, out) = (&bytes[(from - held.start) * size..], &mut out[to * size..]);
                match size {
                    1 => copy_run::<1>(bytes, out, run),
                    2 => copy_run::<2>(bytes, out, run),
                    4 => copy_run::<4>(bytes, out, run),
                    _ => copy_run::<8>(bytes, out, run),
                }
            };
            for (from, to, axes) in &boxes {
                for_each_run(axes, *from, *to, &held, &mut copy);
            }
        }
    }

    /// Cuts a row-major range into boxes: where each starts in the pages and in the output, and its
    /// axes in the order of the pages.
    fn boxes(&self, tensor: &Tensor, range: Range<usize>) -> Vec<(usize, usize, Vec<BoxAxis>)> {
        if range.is_empty() {
            return Vec::new();
        }
        if tensor.is_row_major() {
            let run = BoxAxis { len: range.len(), from: 1, to: 1 };
            return vec![(self.offset + range.start, 0, vec![run])];
        }
        let whole = tensor.shape.iter().zip(&self.strides).zip(row_major_strides(&tensor.shape));
        let whole = whole.map(|((&len, &from), to)| BoxAxis { len, from, to });
        let whole: Vec<_> = whole.filter(|axis| axis.len > 1).collect();
        let (mut boxes, mut at) = (Vec::new(), range.start);
        while at < range.end {
            let fits = |axis: &BoxAxis| at.is_multiple_of(axis.to) && axis.to <= range.end - at;
            let place = |axis: &BoxAxis| at / axis.to % axis.len;
            let mut axes: Vec<_> = whole.iter().copied().filter(fits).collect();
            axes[0].len = (axes[0].len - place(&axes[0])).min((range.end - at) / axes[0].to);
            let count = axes[0].len * axes[0].to;
            // What repeats goes outermost, unless it is a run to fill.
            axes.sort_by_key(|axis| (axis.from > 0 || axis.to == 1, Reverse(axis.from)));
            let from: usize = whole.iter().map(|axis| place(axis) * axis.from).sum();
            boxes.push((self.offset + from, at - range.start, axes));
            at += count;
        }
        boxes
    }
}

/// Visits the runs along the last axis of the part of a box that lies in `held`.
fn for_each_run(
    axes: &[BoxAxis],
    from: usize,
    to: usize,
    held: &Range<usize>,
    visit: &mut impl FnMut(usize, usize, BoxAxis),
) {
    let (axis, inner) = (axes[0], &axes[1..]);
    let steps_to = |edge: usize, from: usize| match edge.saturating_sub(from) {
        0 => 0,
        _ if axis.from == 0 => axis.len,
        distance => distance.div_ceil(axis.from).min(axis.len),
    };
    let steps = steps_to(held.start, from + reach(inner))..steps_to(held.end, from);
    for step in steps.clone() {
        let (from, to) = (from + step * axis.from, to + step * axis.to);
        if inner.is_empty() {
            return visit(from, to, BoxAxis { len: steps.len(), ..axis });
        }
        for_each_run(inner, from, to, held, visit);
    }
}

fn copy_run<const SIZE: usize>(bytes: &[u8], out: &mut [u8], run: BoxAxis) {
    let (words, out) = (bytes.as_chunks::<SIZE>().0, out.as_chunks_mut::<SIZE>().0);
    match (run.from, run.to) {
        (1, 1) => out[..run.len].copy_from_slice(&words[..run.len]),
        (0, 1) => out[..run.len].fill(words[0]),
        (from, to) => (0..run.len).for_each(|at| out[at * to] = words[at * from]),
    }
}
