use crate::error::Result;
use crate::keys;
use crate::number::Format;
use crate::recipe::{self, Order, Recipe};
use crate::tensor::{Product, Tensor};

use super::tree::SumTree;
use super::*;

fn recipe(keys: &str) -> Recipe {
    keys::parse(keys.replace(';', "\n").parse::<toml::Table>().unwrap()).unwrap()
}

fn revealed(
    sizes: (usize, usize, usize),
    declared: Format,
    mut call: impl FnMut(&Product) -> Result<Tensor>,
) -> (Cause, Revelation) {
    reveal(BlackBox { sizes, multiplies: true, declared, call: &mut call }).unwrap()
}

fn of_recipe(
    sizes: (usize, usize, usize),
    declared: Format,
    truth: &Recipe,
) -> (Cause, Revelation) {
    revealed(sizes, declared, |product| recipe::product(product, truth, declared))
}

#[test]
fn trees_are_given_their_names() {
    let orders = [
        ("sequential", 50),
        ("reversed", 50),
        ("pairwise", 77),
        ("fold", 77),
        ("lanes(8)", 77),
        ("lanes(5, combine=pairwise, tail=after)", 77),
        ("lanes(4, inner=reversed, combine=fold)", 77),
        ("blocks(24)", 100),
        ("blocks(24, inner=lanes(2), combine=pairwise)", 110),
        ("blocks(32, balance=4)", 140),
        ("blocks([7, 30, 11])", 70),
        ("halves(128, align=8, inner=lanes(8, combine=pairwise, tail=after))", 1003),
        ("chain(lanes(8, combine=fold), blocks(13, inner=lanes(4)), multiple=16)", 77),
    ];
    for (text, k) in orders {
        for fma in [false, true] {
            let tree = SumTree::of(&text.parse().unwrap(), k, fma).unwrap();
            let named = naming::name(&tree);
            assert!(named.to_string().len() <= text.len(), "{text} became {named}");
            assert_eq!(SumTree::of(&named, k, fma).unwrap().fingerprint(), tree.fingerprint());
        }
    }
}

#[test]
fn each_part_of_the_arithmetic_is_found() {
    let recipes = [
        (Format::F32, "order='lanes(3)'; fma=true"),
        (Format::F64, "order='reversed'; fma=false; subnormals='flush'"),
        (Format::F32, "order='lanes(3)'; fma=true; rounding='toward-zero'"),
        (Format::F32, "order='blocks(7)'; fma=false; rounding='up'; subnormals='flush-results'"),
        (Format::F32, "order='blocks(7)'; round_inputs='tf32-truncate'"),
        (Format::F32, "order='lanes(3)'; fma=true; accumulate='f16'"),
        (Format::F32, "order='lanes(3)'; accumulate='f64'"),
        (Format::F16, "order='blocks(7)'"),
        (Format::Bf16, "order='lanes(3)'; output='f32'"),
    ];
    for (declared, keys) in recipes {
        let (cause, _) = of_recipe((12, 20, 22), declared, &recipe(keys));
        assert_eq!((cause.recipe, cause.matched), (Some(recipe(keys)), 1.0), "{keys}");
    }
}

#[test]
fn an_order_of_no_family_is_recovered_in_its_own_region() {
    let truth = recipe(
        "order='shuffle(987654)'; fma=true; \
         regions=[{rows='15..', columns='16..', \
         order='tree((9+2+(5)+7)+((1+0)+(3+11))+4+(10+8+6))'}]",
    );
    let (cause, revelation) = of_recipe((16, 12, 17), Format::F32, &truth);
    assert_eq!(cause.matched, 1.0);
    let found = revelation.orders.iter().map(|used| (&used.order, used.elements));
    let corner = truth.regions.as_ref().unwrap()[0].order.as_ref().unwrap();
    let print = |(order, elements): (&Order, usize)| {
        (SumTree::of(order, 12, true).unwrap().fingerprint(), elements)
    };
    let expected = [(truth.order.as_ref().unwrap(), 271), (corner, 1)];
    assert_eq!(found.map(print).collect::<Vec<_>>(), expected.map(print));
}

#[test]
fn a_lone_output_takes_far_fewer_probes_than_it_has_terms() {
    let truth = recipe("order='blocks([1201, 333, 700], inner=lanes(2))'; fma=true");
    let mut call = |product: &Product| recipe::product(product, &truth, Format::F32);
    let subject =
        BlackBox { sizes: (1, 3000, 1), multiplies: true, declared: Format::F32, call: &mut call };
    let mut bench = Bench::new(subject);
    let lines = bench::ProbeOutputs { in_rows: true, outputs: vec![(0, 0)] };
    let probed = Probed::measure(&mut bench, &lines, Format::F32).unwrap();
    let tree = masks::measure(&mut bench, &lines, &probed, true).unwrap().unwrap();
    assert_eq!(Some(naming::name(&tree)), truth.order);
    assert!(bench.calls < 400, "{} calls", bench.calls);
}

#[test]
fn an_order_that_varies_gets_no_recipe() {
    let mut seeds = 0..;
    let (cause, revelation) = revealed((16, 20, 16), Format::F32, |product| {
        let order = seeds.next().map(Order::Shuffle);
        recipe::product(product, &Recipe { order, ..Recipe::default() }, Format::F32)
    });
    assert!(revelation.varies && cause.recipe.is_none());
}

#[test]
fn a_recipe_that_fits_the_probes_but_not_the_data_says_its_share() {
    // The order depends on the data: rows that start with a negative value are summed backwards.
    let (cause, _) = revealed((32, 20, 8), Format::F32, |product| {
        let [forward, backward] = ["", "order='reversed'"]
            .map(|keys| recipe::product(product, &recipe(keys), Format::F32).unwrap());
        let pick = |at| if product.a.get(at / 8 * 20) < 0.0 { &backward } else { &forward }.get(at);
        Ok(Tensor::from_values(&[32, 8], Format::F32, &(0..256).map(pick).collect::<Vec<_>>()))
    });
    assert!(cause.matched < 0.9, "{cause:?}");
}

#[test]
fn a_drawing_shows_the_lanes_and_the_tail() {
    let lines = drawing::draw(&"lanes(2, tail=after, unroll=2)".parse().unwrap(), 19, false);
    let expected = [
        "+",
        "├─ t0 + t2 + t4 + ... + t14  (8 terms)",
        "├─ t1 + t3 + t5 + ... + t15  (8 terms)",
        "└─ then, one by one, t16, t17, t18",
    ];
    assert_eq!(lines, expected);
    let lines = drawing::draw(&"lanes(3, tail=first)".parse().unwrap(), 26, false);
    assert_eq!(lines[1], "├─ t0 + t3 + t6 + ... + t24 + t25  (10 terms)");
}

#[test]
fn a_format_whose_sums_are_exact_gives_only_a_witness() {
    let truth = recipe("order='fold'; accumulate='f64'");
    let (cause, _) = of_recipe((16, 12, 16), Format::E4m3, &truth);
    assert!(cause.matched == 1.0 && cause.witness, "{cause:?}");
}
