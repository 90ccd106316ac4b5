//! Orders written as text, leaving out every default.

use std::fmt::{self, Display};

use super::{BlockSizes, Cut, Order, Running, Tail, Tree};

impl Tail {
    pub(super) const ALL: [Self; 5] =
        [Self::Wrap, Self::First, Self::After, Self::Before, Self::Apart];

    pub(super) fn name(self) -> &'static str {
        ["wrap", "first", "after", "before", "apart"][self as usize]
    }
}

fn option<T: Display + PartialEq>(
    f: &mut fmt::Formatter<'_>,
    key: &str,
    value: T,
    default: T,
) -> fmt::Result {
    if value == default { Ok(()) } else { write!(f, ", {key}={value}") }
}

impl Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running(Running::Plain) => return f.write_str("sequential"),
            Self::Running(Running::Unfused) => return f.write_str("unfused"),
            Self::Running(Running::Kahan) => return f.write_str("kahan"),
            Self::Reversed(None) => return f.write_str("reversed"),
            Self::Pairwise => return f.write_str("pairwise"),
            Self::Fold => return f.write_str("fold"),
            Self::Warp => return f.write_str("warp"),
            Self::Cascade { step: None, .. } => return f.write_str("cascade"),
            Self::Cascade { step: Some(step), levels } => {
                write!(f, "cascade({step}")?;
                option(f, "levels", *levels, 4)?;
            }
            Self::Running(Running::Fused(group)) => write!(f, "fused({group}")?,
            Self::Running(Running::Wide(group)) => write!(f, "wide({group}")?,
            Self::Reversed(Some(group)) => write!(f, "reversed({group}")?,
            Self::Shuffle(seed) => write!(f, "shuffle({seed}")?,
            Self::Atomic(seed) => write!(f, "atomic({seed}")?,
            Self::Lanes(lanes) => {
                write!(f, "lanes({}", lanes.count)?;
                option(f, "take", lanes.take, 1)?;
                option(f, "inner", &lanes.inner, &Self::SEQUENTIAL)?;
                option(f, "combine", &lanes.combine, &Self::SEQUENTIAL)?;
                option(f, "tail", lanes.tail.name(), Tail::Wrap.name())?;
                option(f, "unroll", lanes.unroll, 1)?;
            }
            Self::Blocks(blocks) => {
                match &blocks.sizes {
                    BlockSizes::Listed(sizes) if sizes.len() == 1 => {
                        write!(f, "blocks({}", sizes[0])?
                    }
                    BlockSizes::Listed(sizes) => write!(f, "blocks({sizes:?}")?,
                    BlockSizes::Balanced { size, align } => {
                        write!(f, "blocks({size}, balance={align}")?
                    }
                    BlockSizes::Even(parts) => write!(f, "split-k({parts}, sizes=even")?,
                    BlockSizes::Split { parts, align } => {
                        write!(f, "split-k({parts}")?;
                        option(f, "align", *align, 1)?;
                    }
                }
                option(f, "inner", &blocks.inner, &Self::SEQUENTIAL)?;
                option(f, "combine", &blocks.combine, &Self::SEQUENTIAL)?;
            }
            Self::Halves { leaf, align, inner } => {
                write!(f, "halves({leaf}")?;
                option(f, "align", *align, 1)?;
                option(f, "inner", &**inner, &Self::SEQUENTIAL)?;
            }
            Self::Chain(cut, both) => {
                write!(f, "chain({}, {}, ", both[0], both[1])?;
                match cut {
                    Cut::Multiple(size) => write!(f, "multiple={size}")?,
                    Cut::Remainder(size) => write!(f, "remainder={size}")?,
                    Cut::First(size) => write!(f, "first={size}")?,
                }
            }
            Self::Unrolled(group, inner) => {
                write!(f, "unrolled({group}")?;
                option(f, "inner", &**inner, &Self::SEQUENTIAL)?;
            }
            Self::Tree(tree) => write!(f, "tree({tree}")?,
        }
        f.write_str(")")
    }
}

impl Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, operand) in self.operands().iter().enumerate() {
            f.write_str(if at == 0 { "" } else { "+" })?;
            match operand {
                Self::Term(index) => write!(f, "{index}")?,
                sum => write!(f, "({sum})")?,
            }
        }
        Ok(())
    }
}
