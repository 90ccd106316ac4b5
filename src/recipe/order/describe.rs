//! Orders in words.

use super::{BlockSizes, Order, Running, Tail};

impl Order {
    /// A short phrase, such as "blocks of 192 along k". The text of the order has the details.
    pub fn describe(&self) -> String {
        match self {
            Self::Running(Running::Plain | Running::Unfused) => {
                "one running sum in index order".into()
            }
            Self::Running(Running::Kahan) => "Kahan's compensated sum".into(),
            Self::Running(Running::Fused(1) | Running::Wide(1)) => "one term at a time".into(),
            Self::Running(Running::Fused(group) | Running::Wide(group)) => {
                format!("{group} terms at a time")
            }
            Self::Reversed(None) => "one running sum in reverse order".into(),
            Self::Reversed(Some(group)) => {
                format!("one running sum, reversed in groups of {group}")
            }
            Self::Pairwise => "a pairwise tree".into(),
            Self::Fold => "a tree that folds the upper half onto the lower".into(),
            Self::Warp => "a warp of 32 lanes".into(),
            Self::Cascade { .. } => "a cascade of running sums".into(),
            Self::Shuffle(seed) => format!("one running sum in shuffled order (seed {seed})"),
            Self::Atomic(seed) => format!("atomic additions in a simulated order (seed {seed})"),
            Self::Lanes(lanes) if lanes.take > 1 => {
                format!("{} lanes that take {} terms at a time", lanes.count, lanes.take)
            }
            Self::Lanes(lanes) => match &lanes.inner {
                Self::Lanes(inner) => format!(
                    "{} vectors of {} lanes{}",
                    inner.count,
                    lanes.count,
                    inner.inner.within()
                ),
                inner => {
                    let tail = if lanes.tail == Tail::Wrap { "" } else { " with a scalar tail" };
                    format!(
                        "{} lanes{}{}{tail}",
                        lanes.count,
                        inner.within(),
                        lanes.combine.joining()
                    )
                }
            },
            Self::Blocks(blocks) => {
                let sizes = match &blocks.sizes {
                    BlockSizes::Listed(sizes) if sizes.len() > 4 => "uneven blocks along k".into(),
                    BlockSizes::Listed(sizes) => {
                        let sizes: Vec<String> = sizes.iter().map(usize::to_string).collect();
                        format!("blocks of {} along k", sizes.join(", then "))
                    }
                    BlockSizes::Balanced { size, .. } => {
                        format!("blocks of {size} along k, the last two evened out")
                    }
                    BlockSizes::Split { parts, .. } | BlockSizes::Even(parts) => {
                        format!("k split {parts} ways")
                    }
                };
                format!("{sizes}{}{}", blocks.inner.within(), blocks.combine.joining())
            }
            Self::Halves { leaf, inner, .. } => {
                format!("recursive halving down to {leaf} terms{}", inner.within())
            }
            Self::Chain(super::Cut::Multiple(_), both) => {
                format!("{}, then the leftover terms", both[0].describe())
            }
            Self::Chain(_, both) => format!("a few leading terms, then {}", both[1].describe()),
            Self::Unrolled(group, _) => format!("a loop unrolled {group} times"),
            Self::Tree(tree) => format!("an explicit tree of {} terms", tree.terms()),
        }
    }

    fn within(&self) -> String {
        if *self == Self::SEQUENTIAL {
            String::new()
        } else {
            format!(" (each {})", self.describe())
        }
    }

    fn joining(&self) -> &'static str {
        match self {
            Self::Running(Running::Kahan) => " added with compensation",
            Self::Running(_) => "",
            Self::Reversed(_) => " added in reverse",
            Self::Pairwise => " added pairwise",
            Self::Fold => " folded in halves",
            Self::Shuffle(_) | Self::Atomic(_) => " added in a seeded order",
            _ => " added in a tree",
        }
    }
}
