//! Views and chunked reads, against ndarray's indexing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ndarray::{ArrayD, Axis, IxDyn, Slice};
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use rayon::prelude::*;

use crate::number::Format;
use crate::number::vector::at_each_width;

use super::{CHUNK, Dtype, Strided, Tensor, broadcast_shapes};

fn assert_reads_as(tensor: &Tensor, plain: &ArrayD<f64>, random: &mut ChaCha8Rng) {
    let expected: Vec<f64> = plain.iter().copied().collect();
    assert_eq!(tensor.shape(), plain.shape());
    assert_eq!(tensor.to_f64(), expected);
    assert_eq!(tensor.to_row_major().to_f64(), expected);
    assert_eq!(tensor.to_format(Format::F64).to_f64(), expected);
    for _ in 0..3 {
        let start = random.random_range(0..=expected.len());
        let part = &expected[start..random.random_range(start..=expected.len())];
        let (mut singles, mut bits) = (vec![f32::NAN; part.len()], vec![0; part.len()]);
        tensor.read_f32(start, &mut singles);
        tensor.read_bits(start, &mut bits);
        assert!(singles.into_iter().map(f64::from).eq(part.iter().copied()));
        assert!(bits.into_iter().eq(part.iter().map(|&x| tensor.dtype().encode(x))));
        assert!(part.first().is_none_or(|&x| tensor.get(start) == x));
    }
}

/// Small integers, which every type holds, stored in one of several ways.
fn random_tensor(random: &mut ChaCha8Rng) -> (Tensor, ArrayD<f64>) {
    let lengths = [0, 1, 1, 2, 2, 3, 3, 5, 5, 19, 19];
    let length = |_| lengths[random.random_range(0..lengths.len())];
    let shape: Vec<usize> = (0..3).map(length).collect();
    let shape = &shape[random.random_range(0..=3)..];
    let plain = ArrayD::from_shape_simple_fn(shape, || f64::from(random.random_range(-7..=7)));
    let mut dtypes = Format::ALL.map(Dtype::from).to_vec();
    dtypes.extend([Dtype::Int(1), Dtype::Int(8)]);
    let dtype = dtypes[random.random_range(0..dtypes.len())];
    let tensor = Tensor::from_values(shape, dtype, plain.as_slice().unwrap());
    let tensor = match random.random_range(0..5) {
        0 => tensor,
        3 | 4 => {
            let (len, cuts) = (tensor.len(), random.random_range(0..12));
            let mut edges: Vec<_> = (0..cuts).map(|_| random.random_range(0..=len)).collect();
            edges.extend([0, len]);
            edges.sort();
            Tensor::paged(shape, dtype, edges[..edges.len() - 1].to_vec(), move |page| {
                tensor.read_bytes(edges[page], edges[page + 1] - edges[page]).into_owned()
            })
        }
        1 => tensor.to_sparse(),
        _ => {
            let (big_endian, mut bytes) = (random.random(), vec![0u8]);
            bytes.extend(tensor.contiguous_bytes().unwrap());
            if big_endian {
                bytes[1..].chunks_mut(dtype.bytes()).for_each(<[u8]>::reverse);
            }
            let unaligned = Strided { big_endian, ..Strided::row_major(Arc::new(bytes), 1, shape) };
            Tensor::from_strided(shape, dtype, unaligned).unwrap()
        }
    };
    let is_converted = tensor.is_paged() && random.random();
    (if is_converted { tensor.to_format(Format::Bf16) } else { tensor }, plain)
}

fn random_view(
    tensor: &Tensor,
    plain: ArrayD<f64>,
    random: &mut ChaCha8Rng,
) -> (Tensor, ArrayD<f64>) {
    let mut shape = plain.shape().to_vec();
    match random.random_range(0..5) {
        0 => {
            let mut axes: Vec<usize> = (0..shape.len()).collect();
            axes.shuffle(random);
            (tensor.permuted(&axes), plain.permuted_axes(axes))
        }
        1 if !shape.is_empty() => {
            let axis = random.random_range(0..shape.len());
            let start = random.random_range(0..=shape[axis] / 2);
            let range = start..random.random_range(start..=shape[axis]);
            let part = plain.slice_axis(Axis(axis), Slice::from(range.clone())).to_owned();
            (tensor.sliced(axis, range), part)
        }
        2 if plain.len() < 500 => {
            shape.insert(0, 1);
            for length in shape.iter_mut().filter(|length| **length == 1) {
                *length = random.random_range(1..3);
            }
            (tensor.broadcast_to(&shape), plain.broadcast(IxDyn(&shape)).unwrap().to_owned())
        }
        3 if shape.len() >= 2 && !plain.is_empty() => {
            let last_two = &shape[shape.len() - 2..];
            let size = last_two[0] * last_two[1];
            let index = random.random_range(0..plain.len() / size);
            let values = plain.iter().copied().skip(index * size).take(size).collect();
            (tensor.matrix(index), ArrayD::from_shape_vec(last_two, values).unwrap())
        }
        _ => {
            if random.random() {
                shape.shuffle(random);
            }
            shape.insert(random.random_range(0..=shape.len()), 1);
            let values = plain.iter().copied().collect();
            (tensor.reshaped(&shape), ArrayD::from_shape_vec(&shape[..], values).unwrap())
        }
    }
}

#[test]
fn text_stands_for_an_f32_whichever_way_its_printer_breaks_a_tie() {
    // 1.09765625 is an f32, and lies midway between the first two.
    for (printed, is_held) in [(1.0976562, true), (1.0976563, true), (1.09765621, false)] {
        let text = Tensor::from_values(&[1], Format::F64, &[printed]).printed(vec![-8]);
        assert_eq!(text.first_not_held_by(Format::F32).is_none(), is_held, "{printed}");
    }
}

#[test]
fn views_of_a_sparse_tensor_stay_sparse_and_equal_those_of_the_dense_one() {
    let values: Vec<f64> =
        (0..120).map(|at| if at % 7 < 2 { f64::from(at) } else { 0.0 }).collect();
    let dense = Tensor::from_values(&[2, 1, 5, 12], Format::F32, &values);
    let views: [fn(&Tensor) -> Tensor; 7] = [
        |x| x.permuted(&[3, 1, 0, 2]),
        |x| x.transposed(),
        |x| x.reshaped(&[40, 3]),
        |x| x.reshaped(&[120]),
        |x| x.sliced(3, 2..9),
        |x| x.sliced(2, 1..1),
        |x| x.broadcast_to(&[2, 2, 3, 5, 12]),
    ];
    for view in views {
        let (found, expected) = (view(&dense.to_sparse()), view(&dense));
        assert!(found.sparse().is_some(), "{found:?}");
        assert_eq!((found.shape(), found.to_f64()), (expected.shape(), expected.to_f64()));
    }
}

#[test]
fn any_chain_of_views_reads_as_plain_indexing_does() {
    at_each_width(|| {
        let random = &mut ChaCha8Rng::seed_from_u64(1);
        for _ in 0..600 {
            let (mut tensor, mut plain) = random_tensor(random);
            for _ in 0..4 {
                assert_reads_as(&tensor, &plain, random);
                (tensor, plain) = random_view(&tensor, plain, random);
            }
        }
    });
}

#[test]
fn a_transposed_matrix_of_several_chunks_reads_as_plain_indexing_does() {
    let shape = [CHUNK / 100, 211];
    let plain = ArrayD::from_shape_fn(&shape[..], |at| (at[0] * 211 + at[1]) as f64);
    let tensor = Tensor::from_values(&shape, Format::F32, plain.as_slice().unwrap());
    let (random, plain) = (&mut ChaCha8Rng::seed_from_u64(2), plain.reversed_axes());
    assert_reads_as(&tensor.transposed(), &plain, random);
    assert_reads_as(&tensor.to_sparse().transposed(), &plain, random);
    assert!(tensor.transposed().to_format(Format::F64).is_column_major());
    assert!(tensor.to_sparse().transposed().sparse().is_some());
}

#[test]
fn a_view_that_reaches_past_its_buffer_is_refused() {
    let view = |strides: Vec<usize>| {
        let dense = Strided { strides, ..Strided::row_major(Arc::new(vec![0u8; 24]), 0, &[]) };
        Tensor::from_strided(&[2, 3], Format::F32.into(), dense)
    };
    assert!(view(vec![3, 1]).is_ok());
    assert!(view(vec![4, 1]).unwrap_err().message.contains("needs 28 bytes"));
    assert!(view(vec![usize::MAX, usize::MAX]).is_err());
    assert!(view(vec![1]).is_err());
}

#[test]
fn shapes_broadcast_as_in_numpy() {
    assert_eq!(broadcast_shapes(&[8, 1, 6, 1], &[7, 1, 5]).unwrap(), [8, 7, 6, 5]);
    assert_eq!(broadcast_shapes(&[1], &[2, 0]).unwrap(), [2, 0]);
    assert!(broadcast_shapes(&[2, 1], &[8, 4, 3]).is_err());
}

/// Each element is its own index. Also gives the number of pages that have been computed.
fn counted_pages(shape: &[usize], step: usize) -> (Tensor, Arc<AtomicUsize>) {
    let (len, calls) = (shape.iter().product::<usize>(), Arc::new(AtomicUsize::new(0)));
    let (starts, counter) = ((0..len).step_by(step).collect(), calls.clone());
    let tensor = Tensor::paged(shape, Dtype::INDEX, starts, move |page| {
        counter.fetch_add(1, Relaxed);
        let indices = (page * step..len.min((page + 1) * step)).into_par_iter();
        bytemuck::cast_slice(&indices.map(|index| index as i64).collect::<Vec<_>>()).to_vec()
    });
    (tensor, calls)
}

#[test]
fn views_of_a_paged_tensor_compute_only_the_pages_that_are_read() {
    let (tensor, calls) = counted_pages(&[1 << 12, 1 << 8, 1 << 8], 1 << 12);
    let view = tensor.reshaped(&[1 << 20, 1 << 8]).sliced(0, 1000..1002).transposed();
    let view = view.broadcast_to(&[3, 256, 2]).reshaped(&[6, 256]).to_format(Format::F32);
    assert_eq!(calls.load(Relaxed), 0);
    assert_eq!(view.to_f64()[512..516], [256_000.0, 256_256.0, 256_001.0, 256_257.0]);
    assert_eq!(calls.load(Relaxed), 1);
}

#[test]
fn pages_that_use_rayon_can_be_read_under_it_and_old_ones_are_dropped() {
    let pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    let (tensor, _) = counted_pages(&[200_000], 5_000);
    let is_right = |index: usize| tensor.get(index) == index as f64;
    assert!(pool(6).install(|| (0..200_000).into_par_iter().step_by(500).all(is_right)));

    let (tensor, calls) = counted_pages(&[20 * CHUNK], CHUNK);
    let pages = (0..20).chain([19, 0]);
    pool(1).install(|| pages.for_each(|page| assert!(tensor.get(page * CHUNK) >= 0.0)));
    assert_eq!(calls.load(Relaxed), 21);
}
