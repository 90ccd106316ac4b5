//! Families of orders that vectorised and unrolled loops have.

use crate::recipe::Order;
use crate::recipe::order::{BlockSizes, Cut, Lanes, Running, Tail, Tree};

use super::catalogue::{blocks, cut};

const SEQUENTIAL: Order = Order::SEQUENTIAL;
const UNFUSED: Order = Order::Running(Running::Unfused);

/// What a compiler makes of `a*b + c*d + e*f`: it rounds the second product and fuses the others.
const CONTRACTED: Order = Order::Reversed(Some(2));

fn wrapping(count: usize, inner: Order, combine: Order) -> Order {
    Order::lanes(count, inner, combine, Tail::Wrap)
}

fn parsed<T: AsRef<str>>(text: T) -> Order {
    text.as_ref().parse().expect("the text is valid")
}

/// `order` on its own, added to what it would otherwise continue.
fn apart(order: Order) -> Order {
    cut(BlockSizes::Split { parts: 1, align: 1 }, order)
}

/// `body` on the greatest multiple of `size` among `k` terms, and each of `tails` on the rest.
fn with_tails(k: usize, size: usize, body: &Order, tails: &[Order]) -> Vec<Order> {
    match k % size {
        0 => vec![body.clone()],
        _ => tails
            .iter()
            .map(|tail| Order::chain(Cut::Multiple(size), body.clone(), tail.clone()))
            .collect(),
    }
}

/// The ways to add the lanes of a vector: in turn, by horizontal additions, or by halves.
fn combinations(count: usize) -> Vec<Order> {
    let mut ways = vec![SEQUENTIAL];
    if count > 3 {
        ways.extend([Order::Pairwise, Order::Fold]);
    }
    if count > 4 {
        ways.extend([Order::Pairwise, SEQUENTIAL].map(|last| wrapping(4, Order::Fold, last)));
    }
    if count == 16 {
        ways.push(wrapping(8, SEQUENTIAL, Order::Pairwise));
    }
    ways
}

/// Up to `most` lanes, with every kind of tail that makes a difference at one of these lengths.
pub fn lanes(lengths: &[usize], most: usize) -> Vec<Order> {
    let mut orders = Vec::new();
    let counts = [2, 4, 8, 16, 32, 64, 3, 128].into_iter();
    for count in
        counts.filter(|&count| count <= most && lengths.iter().any(|&length| count < length))
    {
        let mut tails = vec![(Tail::Wrap, 1)];
        for unroll in [1, 2, 4, 8].into_iter().filter(|unroll| count * unroll <= 32.max(count)) {
            let leftover = |size: usize| lengths.iter().map(move |length| length % size);
            let before = leftover(if unroll == 1 { 1 } else { count * unroll / 2 });
            if leftover(count * unroll).ne(before) {
                tails.extend([Tail::First, Tail::After, Tail::Apart].map(|tail| (tail, unroll)));
            }
        }
        for combine in combinations(count) {
            let order = |&(tail, unroll)| Lanes {
                count,
                take: 1,
                inner: SEQUENTIAL,
                combine: combine.clone(),
                tail,
                unroll,
            };
            orders.extend(tails.iter().map(|choice| Order::Lanes(Box::new(order(choice)))));
        }
    }
    orders
}

/// Several vector accumulators, which are added to one another before their lanes are.
pub fn vectors_of_lanes(k: usize) -> Vec<Order> {
    let mut orders = Vec::new();
    for (vectors, count) in
        [4, 2, 8].into_iter().flat_map(|vectors| [8, 4, 16, 2].map(|count| (vectors, count)))
    {
        let kinds = |ragged: bool, all: &'static [Tail]| &all[..if ragged { all.len() } else { 1 }];
        let inner_tails =
            kinds(!k.is_multiple_of(count * vectors), &[Tail::Wrap, Tail::First, Tail::After]);
        let outer_tails =
            kinds(!k.is_multiple_of(count), &[Tail::Wrap, Tail::After, Tail::First, Tail::Apart]);
        for (joining, combine) in combinations(vectors).iter().take(3).flat_map(|joining| {
            combinations(count).into_iter().map(move |combine| (joining, combine))
        }) {
            for &inner_tail in inner_tails.iter().filter(|_| count * vectors <= k) {
                let inner = Order::lanes(vectors, SEQUENTIAL, joining.clone(), inner_tail);
                let order = |tail, unroll| {
                    Order::Lanes(Box::new(Lanes {
                        count,
                        take: 1,
                        inner: inner.clone(),
                        combine: combine.clone(),
                        tail,
                        unroll,
                    }))
                };
                orders.extend(outer_tails.iter().map(|&tail| order(tail, 1)));
                if inner_tail == Tail::Wrap && k % (count * vectors) >= count {
                    orders.push(order(Tail::After, vectors));
                }
            }
        }
    }
    // Terms peeled off until the data is aligned.
    for (count, peeled) in
        [4, 8].into_iter().flat_map(|count| (1..count).map(move |peeled| (count, peeled)))
    {
        let bodies = [Order::Pairwise, Order::Fold]
            .map(|combine| Order::lanes(count, SEQUENTIAL, combine, Tail::After));
        orders.extend(
            bodies
                .into_iter()
                .filter(|_| count < k)
                .map(|body| Order::chain(Cut::First(peeled), SEQUENTIAL, body)),
        );
    }
    orders
}

/// What GCC makes of a plain loop whose vectors leave terms over. It fuses those, even where it
/// does not fuse the vectors' products.
pub fn compiled_loops(k: usize) -> Vec<Order> {
    let (mut in_order, mut reordered) = (Vec::new(), Vec::new());
    for width in [2, 4, 8, 16].into_iter().filter(|&width| width < k && !k.is_multiple_of(width)) {
        let is_half_left = k % width >= width / 2;
        // Otherwise narrower vectors leave the same terms.
        if is_half_left {
            in_order.push(Order::chain(Cut::Multiple(width), UNFUSED, SEQUENTIAL));
        }
        // Under `-ffast-math` there are lanes, and one vector of half the width may follow them.
        let folded = |count, inner| Order::lanes(count, inner, Order::Fold, Tail::After);
        for body in [SEQUENTIAL, UNFUSED] {
            reordered.push(folded(width, body.clone()));
            if is_half_left && width > 2 {
                reordered.push(folded(width / 2, Order::lanes(2, body, SEQUENTIAL, Tail::After)));
            }
        }
    }
    [in_order, reordered].concat()
}

/// oneDNN's loops around `vdpbf16ps`, which adds two products to each lane, the odd one first.
pub fn bf16_pairs(k: usize, is_vector: bool) -> Vec<Order> {
    let pairs = Order::Reversed(Some(2));
    let size = if k > 1024 { 1024 } else { 512 };
    let mut orders =
        Vec::from_iter((size < k).then(|| cut(BlockSizes::Listed(vec![size]), pairs.clone())));
    orders.extend((k > 2).then_some(pairs));
    orders.extend((is_vector && k > 2).then(|| {
        parsed(
            "lanes(16, take=2, inner=reversed(2), combine=lanes(4, inner=fold, combine=pairwise))",
        )
    }));
    orders
}

/// The trees over four terms, each pair in both orders, since FMA tells them apart.
fn trees_of_four() -> Vec<Tree> {
    let sum = |terms: &[usize]| terms.iter().copied().map(Tree::Term).collect::<Vec<_>>();
    let (mut pairs, mut chains) = (Vec::new(), Vec::new());
    for code in 0..256 {
        let [a, b, c, d] = [6, 4, 2, 0].map(|shift| code >> shift & 3);
        if 1 << a | 1 << b | 1 << c | 1 << d == 15 {
            chains.push(Tree::Sum(sum(&[a, b, c, d])));
            if a == 0 || b == 0 {
                pairs.push(Tree::Sum([sum(&[a, b]), vec![Tree::Sum(sum(&[c, d]))]].concat()));
            }
        }
    }
    [pairs, chains].concat()
}

/// The loops that MKL has for small matrices and for the edges of large ones. Its leftover terms
/// go forward or backward.
pub fn edges() -> Vec<Order> {
    let backward = |body: &str| format!("chain({body}, reversed, multiple=4)");
    let texts = [
        "lanes(2, tail=after)".into(),
        "lanes(4, combine=fold, tail=after)".into(),
        "chain(blocks(4, inner=pairwise), sequential, multiple=4)".into(),
        "chain(blocks(4, inner=fold), sequential, multiple=4)".into(),
        "chain(blocks(4, inner=tree(0+3+(1+2))), sequential, multiple=4)".into(),
        backward("unrolled(4, inner=tree(0+(1+2)+3))"),
        backward("blocks(8, inner=fold)"),
        "blocks(8)".into(),
    ];
    texts.map(parsed::<String>).into()
}

/// Scalar loops, unrolled: each few terms are summed, and then added to the total.
pub fn groups(k: usize) -> Vec<Order> {
    if k < 4 {
        return vec![CONTRACTED];
    }
    let mut orders = Vec::new();
    for tree in trees_of_four() {
        orders.extend(with_tails(
            k,
            4,
            &cut(BlockSizes::Listed(vec![4]), Order::Tree(tree)),
            &[SEQUENTIAL],
        ));
    }
    for body in ["0+(1+2)+3", "0+(2+1)+3", "(0+1)+2+3", "0+1+(2+3)", "0+(1+2+3)"] {
        orders.push(parsed(format!("unrolled(4, inner=tree({body}))")));
    }
    // Groups of 8 give way to one of 4, perhaps one of 2, and single terms.
    let pairs =
        |inner, last| Order::chain(Cut::Multiple(2), cut(BlockSizes::Listed(vec![2]), inner), last);
    let mut singles = vec![SEQUENTIAL, UNFUSED];
    if k % 4 > 1 {
        singles.extend([
            Order::Reversed(None),
            pairs(UNFUSED, UNFUSED),
            pairs(SEQUENTIAL, SEQUENTIAL),
            pairs(CONTRACTED, SEQUENTIAL),
        ]);
        singles.extend([SEQUENTIAL, CONTRACTED, UNFUSED].map(apart));
    }
    let two_sums = |inner| wrapping(2, inner, SEQUENTIAL);
    for inner in [
        SEQUENTIAL,
        two_sums(SEQUENTIAL),
        UNFUSED,
        two_sums(UNFUSED),
        Order::Fold,
        Order::Pairwise,
        two_sums(Order::Pairwise),
    ] {
        let group = |size, inner: &Order| cut(BlockSizes::Listed(vec![size]), inner.clone());
        orders.extend(with_tails(k, 4, &group(4, &inner), &singles));
        let mut rests = with_tails(k, 4, &group(4, &inner), &singles[..singles.len().min(4)]);
        rests.extend(with_tails(k, 4, &blocks(4), &singles[..2]));
        rests.push(SEQUENTIAL);
        orders.extend(with_tails(k, 8, &group(8, &inner), &rests));
    }
    orders
}

/// The sums of NumPy, PyTorch, ndarray and XLA.
pub fn library_sums(k: usize) -> Vec<Order> {
    let leaf = Order::lanes(8, SEQUENTIAL, Order::Pairwise, Tail::After);
    let numpy = Order::Halves { leaf: 128, align: 8, inner: Box::new(leaf) };
    let cascade = Order::Cascade { step: None, levels: 4 };
    let four_cascades = Order::lanes(4, cascade.clone(), SEQUENTIAL, Tail::First);
    let mut orders = vec![numpy.clone()];
    orders.extend(
        [8, 4, 16]
            .map(|count| Order::lanes(count, four_cascades.clone(), SEQUENTIAL, Tail::Before)),
    );
    orders.extend([
        cascade,
        four_cascades,
        ndarray(),
        Order::Cascade { step: Some(32), levels: 8 },
    ]);
    orders.extend((k > 8192).then(|| cut(BlockSizes::Listed(vec![8192]), numpy.clone())));
    // A reduction that starts from its first element.
    orders.push(cut(BlockSizes::Listed(vec![1, k]), numpy));
    orders
}

fn ndarray() -> Order {
    Order::lanes(8, SEQUENTIAL, wrapping(4, SEQUENTIAL, SEQUENTIAL), Tail::After)
}

/// The dot products of OpenBLAS, MKL, ndarray and `numpy.einsum`.
pub fn library_dots(k: usize) -> Vec<Order> {
    let vectors = |count, joining, tail| Order::lanes(count, SEQUENTIAL, joining, tail);
    // OpenBLAS adds the last few f32 products in f64.
    let scalar = [Order::Running(Running::Wide(64)), SEQUENTIAL];
    let pairwise = |count, accumulators| {
        wrapping(count, vectors(accumulators, Order::Pairwise, Tail::Wrap), Order::Pairwise)
    };
    let mut orders = with_tails(k, 32, &pairwise(4, 8), &scalar[..1]);
    orders.extend(with_tails(k, 16, &pairwise(2, 8), &scalar[1..]));
    let four = vectors(4, SEQUENTIAL, Tail::First);
    orders.extend([4, 2].map(|count| Order::lanes(count, four.clone(), Order::Fold, Tail::First)));
    // With AVX-512, four accumulators are each halved and then added in turn.
    let halved = vectors(8, blocks(2), Tail::Wrap);
    // In f32, a last 32 terms go into the halved accumulators.
    let continued = match k % 64 {
        32.. => parsed("lanes(4, take=2, inner=lanes(2), unroll=2)"),
        _ => halved.clone(),
    };
    orders.extend(with_tails(
        k,
        32,
        &wrapping(8, continued, wrapping(4, SEQUENTIAL, Order::Pairwise)),
        &scalar[..1],
    ));
    orders.extend(with_tails(k, 16, &wrapping(4, halved, Order::Fold), &scalar[1..]));
    orders.extend(with_tails(k, 16, &pairwise(2, 8), &[UNFUSED]));
    orders.extend(with_tails(k, 32, &pairwise(4, 4), &scalar));
    orders.extend(with_tails(k, 16, &pairwise(2, 4), &scalar[1..]));
    orders.push(ndarray());
    for count in [4, 2] {
        let lanes = Lanes {
            count,
            take: 1,
            inner: Order::Reversed(Some(4)),
            combine: Order::Pairwise,
            tail: Tail::Wrap,
            unroll: 4,
        };
        let einsum = Order::Lanes(Box::new(lanes));
        orders.push(einsum.clone());
        orders.extend((k > 8192).then(|| cut(BlockSizes::Listed(vec![8192]), einsum)));
    }
    orders.extend([2, 4].map(|count| {
        Order::lanes(2, vectors(count, SEQUENTIAL, Tail::After), SEQUENTIAL, Tail::After)
    }));
    orders
}

/// OpenBLAS's products of a matrix and a vector that run along the rows: lanes over a multiple of
/// four terms, in long blocks, with the last few terms in one expression.
pub fn library_matrix_vectors(k: usize) -> Vec<Order> {
    let mut bodies = Vec::new();
    for inner in [SEQUENTIAL, UNFUSED] {
        let two_vectors =
            Order::chain(Cut::Remainder(2), inner.clone(), wrapping(2, inner.clone(), SEQUENTIAL));
        bodies.extend([
            wrapping(4, two_vectors, Order::Pairwise),
            wrapping(4, inner.clone(), Order::Fold),
            wrapping(4, inner.clone(), Order::Pairwise),
            wrapping(2, inner, SEQUENTIAL),
        ]);
    }
    bodies.extend([SEQUENTIAL, CONTRACTED].map(|inner| cut(BlockSizes::Listed(vec![4]), inner)));
    let tails = [if k % 4 == 1 { SEQUENTIAL } else { apart(CONTRACTED) }, apart(UNFUSED)];
    let mut orders = Vec::new();
    for size in [4096, 2048, k].into_iter().filter(|&size| size <= k && k >= 4) {
        for body in &bodies {
            let body = if size < k {
                cut(BlockSizes::Listed(vec![size]), body.clone())
            } else {
                body.clone()
            };
            orders.extend(with_tails(k, 4, &body, &tails));
        }
    }
    orders
}

/// BLIS's products of a matrix and a vector, with the other loops that its last few outputs have.
pub fn blis_matrix_vectors(k: usize) -> Vec<Order> {
    let mut orders = Vec::new();
    for count in [8, 4] {
        let four_vectors = wrapping(count, wrapping(4, SEQUENTIAL, SEQUENTIAL), SEQUENTIAL);
        orders.extend(with_tails(
            k,
            count,
            &wrapping(count, SEQUENTIAL, Order::Pairwise),
            &[UNFUSED],
        ));
        orders.extend(with_tails(k, 4 * count, &four_vectors, &[UNFUSED]));
    }
    let texts = [
        "chain(wide(5), sequential, multiple=5)",
        // Its portable kernels, as GCC regroups them.
        "unrolled(8, inner=tree((4+5)+((0+1)+(2+3))+(6+7)))",
        "unrolled(8, inner=tree(0+(1+2)+(3+4+5)+(6+7)))",
        "chain(lanes(4, combine=fold), chain(blocks(2), sequential, multiple=2), multiple=4)",
    ];
    orders.extend(texts.into_iter().filter(|_| k >= 5).map(parsed));
    orders
}
