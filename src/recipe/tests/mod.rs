mod executors;
mod meanings;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::number::Format;
use crate::tensor::Tensor;

use super::Recipe;

fn recipe(text: &str) -> Recipe {
    toml::from_str(&text.replace("; ", "\n")).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn random(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// Values of both signs and mixed sizes around `scale`.
fn draw(random: &mut ChaCha8Rng, shape: &[usize], format: Format, scale: f64) -> Tensor {
    let value = |_| {
        format.round(
            random.random_range(-1.0..1.0) * f64::from(1 << random.random_range(0..3)) * scale,
        )
    };
    Tensor::from_values(shape, format, &(0..shape.iter().product()).map(value).collect::<Vec<_>>())
}

fn bits(tensor: &Tensor) -> Vec<u64> {
    (0..tensor.len()).map(|index| tensor.bits(index)).collect()
}

const ORDERS: [&str; 36] = [
    "sequential",
    "unfused",
    "reversed",
    "reversed(4)",
    "pairwise",
    "fold",
    "kahan",
    "warp",
    "cascade",
    "cascade(2, levels=3)",
    "shuffle(3)",
    "fused(1)",
    "fused(5)",
    "wide(4)",
    "lanes(2)",
    "lanes(8, combine=fold, tail=after, unroll=2)",
    "lanes(3, inner=kahan, combine=reversed, tail=first)",
    "lanes(4, inner=lanes(2), combine=pairwise, tail=apart)",
    "lanes(8, inner=lanes(4, inner=cascade, tail=first), tail=before)",
    "lanes(5, inner=pairwise, combine=shuffle(1))",
    "blocks(2)",
    "blocks(16, inner=lanes(4), combine=kahan)",
    "blocks([7, 1, 12], combine=lanes(2, tail=before))",
    "blocks(10, balance=4)",
    "blocks(3, inner=reversed, combine=pairwise)",
    "split-k(3)",
    "split-k(4, align=8, combine=atomic(2))",
    "split-k(7, sizes=even, combine=fold)",
    "halves(16, align=8, inner=lanes(8, combine=pairwise, tail=after))",
    "chain(lanes(4, combine=fold), wide(32), multiple=8)",
    "chain(blocks(4, inner=tree(1+0+(3+2))), chain(unfused, lanes(2), first=1), multiple=4)",
    "unrolled(4, inner=tree(0+(1+2)+3))",
    "lanes(3, inner=reversed(2), unroll=2)",
    "lanes(4, take=2, inner=reversed(2), combine=fold)",
    "lanes(2, inner=lanes(4, take=2, inner=lanes(2), unroll=2))",
    "lanes(7, combine=lanes(2, take=3, inner=lanes(2, take=2), tail=after))",
];
