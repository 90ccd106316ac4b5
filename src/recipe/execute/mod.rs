//! Executes a recipe on a product, vectorised and threaded. Every path gives the bits of the
//! scalar machine.

mod adder;
mod batched;
mod dense;
mod emulated;
mod lines;
mod parts;
mod sample;
mod select;
mod sparse;
mod stored;
mod sums;
mod tiles;
mod unread;

use indexmap::IndexMap;

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Product, Tensor, memory};
use crate::vectorized;

use super::{Recipe, Region, ResolvedRecipe};
use adder::Carrier;
pub use sample::SampledTerms;
pub use stored::needs_only_stored_terms;
pub(super) use sums::product_bits;
use sums::sums;

/// The product as the recipe computes it: the same bits on every machine, with one NaN for all.
pub fn product(product: &Product, recipe: &Recipe, declared: Format) -> Result<Tensor> {
    let settled = recipe.settle_regions(product, declared)?;
    let size: f64 = product.shape().iter().map(|&length| length as f64).product();
    let bytes = if settled[0].marks_parts { 32 } else { 8 + settled[0].output.bytes() };
    memory::require(size * bytes as f64, "the result")?;

    match recipe.regions.as_deref() {
        Some(regions @ [_, ..]) if size > 0.0 => by_regions(product, regions, &settled),
        _ => uniformly(product, &settled[0]),
    }
}

/// The product that gives these ascending rows and columns of each matrix of another.
pub fn submatrix(product: &Product, rows: &[usize], columns: &[usize]) -> Product {
    Product {
        a: select::rows(&product.a, rows),
        b: product.b.as_ref().map(|b| select::columns(b, columns)),
        c: product.addend().map(|c| select::columns(&select::rows(c, rows), columns)),
        ..*product
    }
}

/// The product with one order throughout.
fn uniformly(product: &Product, settled: &ResolvedRecipe) -> Result<Tensor> {
    let (shape, k) = (product.shape(), product.sizes().1);
    let product = &settled.factors(product);
    let start = settled.starting.as_ref().map(|stage| match (product.addend(), stage.0.last()) {
        (Some(c), Some(last)) => {
            c.to_dense().mapped(last.unit.format(), &|values| stage.apply_all(values, &[]))
        }
        _ => Tensor::from_values(&[], Format::F32, &[0.0]).broadcast_to(&shape),
    });
    let sums = if settled.marks_parts && k > 0 {
        let start = start.map(|start| start.to_f64().into_owned());
        let (ready, len) =
            (parts::small_blocks(product, settled)?, shape.iter().product::<usize>());
        let total = parts::combine(settled, k, start, &mut |part, order, terms| {
            if let Some(ready) = &ready {
                return Ok(ready[part * len..][..len].to_vec());
            }
            let part = select::terms(product, terms);
            Ok(sums(&part, &settled.bare(order, false))?.to_f64().into_owned())
        })?;
        Tensor::from_stored(&shape, Format::F64, total)
    } else {
        let bare = settled.bare(&settled.order, start.is_some());
        sums(
            &Product { b: product.b.clone(), c: start, ..Product::row_sums(product.a.clone()) },
            &bare,
        )?
    };
    let is_final = settled.finishing.0.is_empty() && !settled.marks_parts && k > 0;
    if is_final && sums.format() == Some(settled.output) && settled.tensor_core.is_none() {
        return Ok(sums);
    }
    let addend = product.addend().filter(|_| settled.starting.is_none());
    Ok(Tensor::from_chunks(&shape, settled.output, |first, out| {
        let mut addends = vec![0.0; addend.map_or(0, |_| out.len())];
        addend.inspect(|c| c.read_f64(first, &mut addends));
        sums.read_f64(first, out);
        settled.finishing.apply_all(out, &addends);
        vectorized!(out.iter_mut().for_each(|x| *x = x.canonical()));
    }))
}

/// The product in pieces: the rows that lie in the same regions, by the columns of each of those.
fn by_regions(product: &Product, regions: &[Region], settled: &[ResolvedRecipe]) -> Result<Tensor> {
    let (m, _, n) = product.sizes();
    let members = |holds: &dyn Fn(&Region) -> bool| {
        regions.iter().rev().fold(0u64, |set, region| set << 1 | u64::from(holds(region)))
    };
    let of_columns: Vec<u64> =
        (0..n).map(|column| members(&|region| region.has_column(column))).collect();
    let mut bands: IndexMap<u64, Vec<usize>> = IndexMap::new();
    (0..m)
        .for_each(|row| bands.entry(members(&|region| region.has_row(row))).or_default().push(row));
    let (output, size) = (settled[0].output, settled[0].output.bytes());
    let mut bytes = vec![0u8; product.batches() * m * n * size];
    for (of_rows, rows) in bands {
        let mut pieces = vec![Vec::new(); settled.len()];
        for (column, of_column) in of_columns.iter().enumerate() {
            pieces[(u64::BITS - (of_rows & of_column).leading_zeros()) as usize].push(column);
        }
        let (a, c) =
            (select::rows(&product.a, &rows), product.addend().map(|c| select::rows(c, &rows)));
        for (columns, settled) in
            pieces.iter().zip(settled).filter(|(columns, _)| !columns.is_empty())
        {
            let [b, c] = [&product.b, &c]
                .map(|whole| whole.as_ref().map(|whole| select::columns(whole, columns)));
            let piece = uniformly(&Product { a: a.clone(), b, c, ..*product }, settled)?;
            let runs: Vec<&[usize]> = columns.chunk_by(|left, right| left + 1 == *right).collect();
            for (at, mut line) in
                piece.read_bytes(0, piece.len()).chunks(columns.len() * size).enumerate()
            {
                let row = at / rows.len() * m + rows[at % rows.len()];
                for run in &runs {
                    let words =
                        line.split_off(..run.len() * size).expect("the runs make up the line");
                    bytes[(row * n + run[0]) * size..][..words.len()].copy_from_slice(words);
                }
            }
        }
    }
    Ok(Tensor::from_stored(&product.shape(), output, bytes))
}
