//! Reads lines of text in parallel, a few pieces at a time.

use std::ops::Range;

use rayon::prelude::*;

use crate::error::Result;

/// What is gathered from lines of text, in their order.
pub trait Gather: Send + Sized {
    /// One that holds nothing yet, and reads as this one does.
    fn fresh(&self) -> Self;

    /// Reads whole lines.
    fn gather(&mut self, text: &str, lines: Range<usize>) -> Result<()>;

    /// Takes what was gathered from the lines that follow, and leaves `later` empty.
    fn append(&mut self, later: &mut Self) -> Result<()>;
}

/// The position after the end of the line that `at` lies in.
pub fn next_line(text: &str, at: usize) -> usize {
    let rest = text.as_bytes().get(at..).unwrap_or_default();
    memchr::memchr2(b'\n', b'\r', rest).map_or(text.len(), |length| at + length + 1)
}

/// Reads the lines from `start` on. Fails at the first fault, without reading far past it.
pub fn gather_all<G: Gather>(all: &mut G, text: &str, mut start: usize) -> Result<()> {
    const PIECE: usize = 1 << 19;
    let mut helpers: Vec<G> = Vec::new();
    while start < text.len() {
        let mut next_piece = || {
            let piece = start..next_line(text, start + PIECE);
            start = piece.end;
            Some(piece).filter(|piece| !piece.is_empty())
        };
        let own = next_piece().unwrap_or_default();
        if own.end == text.len() {
            return all.gather(text, own);
        }
        let others: Vec<_> =
            (1..rayon::current_num_threads()).map_while(|_| next_piece()).collect();
        helpers.resize_with(others.len(), || all.fresh());
        let help = |(helper, piece): (&mut G, _)| helper.gather(text, piece);
        let (first, rest): (_, Vec<_>) = rayon::join(
            || all.gather(text, own),
            || helpers.par_iter_mut().zip(others).map(help).collect(),
        );
        [first].into_iter().chain(rest).collect::<Result<()>>()?;
        helpers.iter_mut().try_for_each(|helper| all.append(helper))?;
    }
    Ok(())
}
