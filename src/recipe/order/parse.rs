//! Reads the text of an order.

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::{bail, error};

use super::{BlockSizes, Cut, Lanes, Order, Running, Tail, Tree};

const MAX_NESTING: usize = 12;
const MAX_TREE_NESTING: usize = 200;
const MAX_LISTED_SIZES: usize = 256;
const MAX_GROUP: usize = 4096;
const MAX_SIZE: usize = 1 << 31;

/// Each order's name, its options, and an example.
const FORMS: [(&str, &[&str], &str); 19] = [
    ("sequential", &[], "sequential"),
    ("reversed", &[], "reversed"),
    ("pairwise", &[], "pairwise"),
    ("fold", &[], "fold"),
    ("kahan", &[], "kahan"),
    ("unfused", &[], "unfused"),
    ("warp", &[], "warp"),
    ("cascade", &["levels"], "cascade(16, levels=4)"),
    ("shuffle", &[], "shuffle(1)"),
    ("atomic", &[], "atomic(1)"),
    ("fused", &[], "fused(16)"),
    ("wide", &[], "wide(32)"),
    (
        "lanes",
        &["inner", "combine", "tail", "unroll", "take"],
        "lanes(8)` or `lanes(8, combine=fold, tail=after)",
    ),
    (
        "blocks",
        &["inner", "combine", "balance"],
        "blocks(256)` or `blocks([256, 122], inner=lanes(2))",
    ),
    (
        "split-k",
        &["inner", "combine", "align", "sizes"],
        "split-k(4)` or `split-k(4, combine=pairwise)",
    ),
    ("halves", &["inner", "align"], "halves(128, align=8, inner=lanes(8))"),
    ("unrolled", &["inner"], "unrolled(4, inner=tree(0+(1+2)+3))"),
    ("chain", &["multiple", "remainder", "first"], "chain(lanes(8), unfused, multiple=8)"),
    ("tree", &[], "tree((0+1)+(2+3)+4)"),
];

struct OrderParser<'a> {
    rest: &'a str,
}

impl FromStr for Order {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = OrderParser { rest: text };
        let order = parser.order(0)?;
        if !parser.rest.trim().is_empty() {
            return Err(parser.expected("the end of the order"));
        }
        Ok(order)
    }
}

impl<'a> OrderParser<'a> {
    fn expected(&self, what: &str) -> Error {
        match self.rest.trim().chars().take(20).collect::<String>() {
            next if next.is_empty() => error!("expected {what}, but the order ends"),
            next => error!("expected {what} at `{next}`"),
        }
    }

    fn accept(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<()> {
        if self.accept(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn word(&mut self, what: &str) -> Result<&'a str> {
        let text = self.rest.trim_start();
        let end =
            text.find(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).unwrap_or(text.len());
        if end == 0 {
            return Err(self.expected(what));
        }
        self.rest = &text[end..];
        Ok(&text[..end])
    }

    fn number(&mut self) -> Result<u64> {
        let word = self.word("a whole number")?;
        word.parse().map_err(|_| error!("expected a whole number, not `{word}`"))
    }

    fn size(&mut self, limit: usize) -> Result<usize> {
        match self.number()? {
            size if (1..=limit as u64).contains(&size) => Ok(size as usize),
            size => bail!("{size} is not from 1 to {limit}"),
        }
    }

    fn order(&mut self, depth: usize) -> Result<Order> {
        if depth == MAX_NESTING {
            bail!("orders nest at most {MAX_NESTING} deep");
        }
        let word = self.word("the name of an order")?;
        let spelt = word.to_lowercase().replace('_', "-");
        let Some(&(name, options, example)) = FORMS.iter().find(|form| form.0 == spelt) else {
            return Err(Error::unknown("order", word, FORMS.map(|form| form.0)));
        };
        let order =
            if self.accept('(') { self.call(name, options, depth) } else { Self::bare(name) };
        order.map_err(|error| match error.help {
            Some(_) => error,
            None => error.help(format!("write it like `{example}`")),
        })
    }

    fn bare(name: &str) -> Result<Order> {
        Ok(match name {
            "sequential" => Order::SEQUENTIAL,
            "unfused" => Order::Running(Running::Unfused),
            "kahan" => Order::Running(Running::Kahan),
            "reversed" => Order::Reversed(None),
            "pairwise" => Order::Pairwise,
            "fold" => Order::Fold,
            "warp" => Order::Warp,
            "cascade" => Order::Cascade { step: None, levels: 4 },
            "shuffle" | "atomic" => bail!("the order `{name}` needs a seed"),
            "lanes" | "split-k" => bail!("the order `{name}` needs a count"),
            "chain" | "tree" => bail!("the order `{name}` needs its parts"),
            _ => bail!("the order `{name}` needs a size"),
        })
    }

    fn call(&mut self, name: &str, options: &[&str], depth: usize) -> Result<Order> {
        let blocks = |sizes| Order::blocks(sizes, Order::SEQUENTIAL, Order::SEQUENTIAL);
        let mut order = match name {
            "reversed" => Order::Reversed(Some(self.size(MAX_SIZE)?)),
            "cascade" => Order::Cascade { step: Some(self.size(MAX_SIZE)?), levels: 4 },
            "shuffle" => Order::Shuffle(self.number()?),
            "atomic" => Order::Atomic(self.number()?),
            "fused" => Order::Running(Running::Fused(self.size(MAX_GROUP)? as u16)),
            "wide" => Order::Running(Running::Wide(self.size(MAX_GROUP)? as u16)),
            "lanes" => {
                Order::lanes(self.size(MAX_SIZE)?, Order::SEQUENTIAL, Order::SEQUENTIAL, Tail::Wrap)
            }
            "blocks" => blocks(BlockSizes::Listed(self.sizes()?)),
            "split-k" => blocks(BlockSizes::Split { parts: self.size(MAX_SIZE)?, align: 1 }),
            "halves" => {
                Order::Halves { leaf: self.size(MAX_SIZE)?, align: 1, inner: Box::default() }
            }
            "unrolled" => Order::Unrolled(self.size(MAX_SIZE)?, Box::default()),
            "chain" => {
                let first = self.order(depth + 1)?;
                self.expect(',')?;
                Order::chain(Cut::First(0), first, self.order(depth + 1)?)
            }
            "tree" => Order::Tree(self.whole_tree()?),
            _ => bail!("the order `{name}` takes no arguments"),
        };
        let mut seen = Vec::new();
        while self.accept(',') {
            let key = self.word("an option")?;
            if !options.contains(&key) {
                return Err(Error::unknown(
                    &format!("`{name}` option"),
                    key,
                    options.iter().copied(),
                ));
            }
            if seen.contains(&key) {
                bail!("`{key}` is given twice");
            }
            seen.push(key);
            self.expect('=')?;
            self.option(&mut order, key, depth)?;
        }
        self.expect(')')?;
        match &order {
            Order::Chain(..) if seen.len() != 1 => {
                bail!("a chain takes one of multiple, remainder and first")
            }
            // Lanes ask for what they continue midway through their work, when it is out of reach.
            Order::Unrolled(_, inner)
                if inner
                    .any(&|order| matches!(order, Order::Lanes(_) | Order::Fold | Order::Warp)) =>
            {
                Err(error!("the body of `unrolled` cannot have lanes")
                    .help("write it as a `tree`, or use `blocks`"))
            }
            _ if seen.contains(&"sizes") && seen.contains(&"align") => {
                bail!("even sizes cannot be aligned")
            }
            _ => Ok(order),
        }
    }

    fn option(&mut self, order: &mut Order, key: &str, depth: usize) -> Result<()> {
        match (order, key) {
            (Order::Cascade { levels, .. }, _) => *levels = self.size(32)?,
            (Order::Lanes(lanes), _) => self.lanes_option(lanes, key, depth)?,
            (Order::Blocks(blocks), "inner") => blocks.inner = self.order(depth + 1)?,
            (Order::Blocks(blocks), "combine") => blocks.combine = self.combination(depth)?,
            (Order::Blocks(blocks), _) => blocks.sizes = self.resized(&blocks.sizes, key)?,
            (Order::Halves { inner, .. } | Order::Unrolled(_, inner), "inner") => {
                **inner = self.order(depth + 1)?
            }
            (Order::Halves { align, .. }, _) => *align = self.size(MAX_SIZE)?,
            (Order::Chain(cut, _), "multiple") => *cut = Cut::Multiple(self.size(MAX_SIZE)?),
            (Order::Chain(cut, _), "remainder") => *cut = Cut::Remainder(self.size(MAX_SIZE)?),
            (Order::Chain(cut, _), _) => *cut = Cut::First(self.size(MAX_SIZE)?),
            _ => unreachable!("no other order has options"),
        }
        Ok(())
    }

    fn lanes_option(&mut self, lanes: &mut Lanes, key: &str, depth: usize) -> Result<()> {
        match key {
            "inner" => lanes.inner = self.order(depth + 1)?,
            "combine" => lanes.combine = self.combination(depth)?,
            "take" => lanes.take = self.size(MAX_GROUP)?,
            "unroll" => lanes.unroll = self.size(MAX_SIZE)?,
            _ => {
                let word = self.word("a kind of tail")?;
                let tail = Tail::ALL.into_iter().find(|tail| tail.name() == word);
                lanes.tail =
                    tail.ok_or_else(|| Error::unknown("tail", word, Tail::ALL.map(Tail::name)))?;
            }
        }
        Ok(())
    }

    fn resized(&mut self, sizes: &BlockSizes, key: &str) -> Result<BlockSizes> {
        Ok(match (sizes, key) {
            (BlockSizes::Listed(sizes), _) if sizes.len() == 1 => {
                BlockSizes::Balanced { size: sizes[0], align: self.size(MAX_SIZE)? }
            }
            (&BlockSizes::Split { parts, .. }, "align") => {
                BlockSizes::Split { parts, align: self.size(MAX_SIZE)? }
            }
            (&BlockSizes::Split { parts, .. }, _) => match self.word("`even`")? {
                "even" => BlockSizes::Even(parts),
                word => return Err(Error::unknown("sizes", word, ["even"])),
            },
            _ => bail!("`{key}` does not go with these sizes"),
        })
    }

    fn combination(&mut self, depth: usize) -> Result<Order> {
        let order = self.order(depth + 1)?;
        if order.widens() {
            return Err(error!("`fused` and `wide` take terms, and cannot combine partial sums")
                .help("to add the parts in a wider format, set `combine_in`"));
        }
        Ok(order)
    }

    fn sizes(&mut self) -> Result<Vec<usize>> {
        let listed = self.accept('[');
        let mut sizes = vec![self.size(MAX_SIZE)?];
        while listed && !self.accept(']') {
            if sizes.len() == MAX_LISTED_SIZES {
                bail!("at most {MAX_LISTED_SIZES} sizes can be listed; the last one repeats");
            }
            self.expect(',')?;
            sizes.push(self.size(MAX_SIZE)?);
        }
        Ok(sizes)
    }

    fn whole_tree(&mut self) -> Result<Tree> {
        let mut indices = Vec::new();
        let tree = self.tree(0, &mut indices)?;
        indices.sort_unstable();
        match indices.iter().zip(0..).find(|(index, expected)| **index != *expected) {
            Some((&index, expected)) if index < expected => {
                bail!("the tree has term {index} twice")
            }
            Some((_, expected)) => bail!("the tree lacks term {expected}"),
            None => Ok(tree),
        }
    }

    fn tree(&mut self, depth: usize, indices: &mut Vec<usize>) -> Result<Tree> {
        if depth == MAX_TREE_NESTING {
            return Err(error!("a tree nests at most {MAX_TREE_NESTING} deep")
                .help("`0+1+2` adds from left to right, with no brackets"));
        }
        let mut operands = Vec::new();
        while operands.is_empty() || self.accept('+') {
            if self.accept('(') {
                operands.push(self.tree(depth + 1, indices)?);
                self.expect(')')?;
            } else {
                indices.push(self.number()? as usize);
                operands.push(Tree::Term(indices[indices.len() - 1]));
            }
        }
        Ok(Tree::Sum(operands))
    }
}
