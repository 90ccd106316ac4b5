//! Which arithmetics to try, the most ordinary first, and how deeply to search the orders of each.
//!
//! A few orders show where an arithmetic's results lie. Only one that comes near the result is
//! searched further, so a faulty result costs little.

use crate::diagnose::hypothesis::input_roundings;
use crate::number::{Format, Rounding};
use crate::recipe::order::{BlockSizes, Running};
use crate::recipe::tensor_core::CoreUnit;
use crate::recipe::{
    Divide, Epilogue, InputRounding, Order, Prescale, Recipe, SampledTerms, Subnormals,
};
use crate::tensor::Product;

use super::catalogue::{self, Catalogue};
use super::kernels;
use super::screen::RecipeScreen;

/// Where the results of a few orders lie, against the wanted ones.
#[derive(Clone, Copy)]
pub struct Reach {
    /// The share of probes that some other order could well match.
    pub within: f64,
    /// The typical distance from a wanted value to the nearest of the orders' results.
    distance: f64,
}

/// Tries the most common orders.
pub fn survey(screen: &mut RecipeScreen, bases: &[Recipe]) -> Reach {
    let (mut low, mut high) =
        ([f64::INFINITY; SampledTerms::LIMIT], [f64::NEG_INFINITY; SampledTerms::LIMIT]);
    let (wanted, mut distances) = (screen.wanted.clone(), vec![f64::INFINITY; screen.wanted.len()]);
    let (product, is_long) = (screen.evidence.product, screen.evidence.is_long());
    let ((m, k, n), mut orders) = (product.sizes(), catalogue::common(screen.k(), is_long));
    let takes_pairs = |base: &Recipe| {
        base.round_inputs.map(|to| to.format).or(product.a.format()) == Some(Format::Bf16)
            && base.accumulate.is_none_or(|format| format == Format::F32)
            && base.rounding.is_none()
    };
    // A bf16 result hides the order so well that a wrong one would end the search before these.
    if product.b.is_some() && !is_long && bases.iter().any(takes_pairs) {
        orders.extend(kernels::bf16_pairs(k, m.min(n) == 1));
    }
    screen.attempt_orders(bases, orders, &mut |values| {
        for (at, distance) in distances.iter_mut().enumerate() {
            *distance = distance.min((values[at] - wanted[at]).abs());
            (low[at], high[at]) = (low[at].min(values[at]), high[at].max(values[at]));
        }
    });
    let (output, few) =
        (screen.evidence.result.format().unwrap_or(Format::F64), screen.wanted.len() < 8);
    let mut within = 0;
    for (at, &wanted) in screen.wanted.iter().enumerate() {
        let distance = (wanted - (low[at] + high[at]) / 2.0).abs();
        let spread = (high[at] - low[at]).max(if few { output.ulp(wanted) } else { 0.0 });
        within +=
            u32::from(distance <= 8.0 * spread || !wanted.is_finite() && !distance.is_finite());
    }
    distances.sort_unstable_by(f64::total_cmp);
    Reach {
        within: f64::from(within) / distances.len() as f64,
        distance: distances[distances.len() * 2 / 3],
    }
}

/// Searches the catalogue of orders, a tier at a time.
pub fn search_orders(
    screen: &mut RecipeScreen,
    bases: &[Recipe],
    catalogue: &Catalogue,
    share: f64,
) {
    screen.allow_amply(share * bases.len().min(3) as f64);
    for tier in catalogue.tiers() {
        if screen.is_settled_on(&bases[0]) || screen.is_spent() {
            return;
        }
        screen.attempt_orders(bases, tier(catalogue), &mut |_| {});
    }
}

/// `base` with each way in which the scales, the addend and the divisor can enter.
fn epilogues(screen: &RecipeScreen, base: &Recipe) -> Vec<Recipe> {
    use Epilogue::{Fused, FusedBeta, PerBlock, PerBlockFused, Start};
    let product = screen.evidence.product;
    let (scales, adds) = (product.alpha != 1.0, product.addend().is_some());
    let mut ways = vec![(None, None)];
    if scales {
        ways.extend([PerBlockFused, PerBlock].map(|epilogue| (Some(epilogue), None)));
        ways.extend(adds.then_some((Some(Fused), None)));
        for operand in [Prescale::A, Prescale::B] {
            ways.push((None, Some(operand)));
            ways.extend(adds.then_some((Some(Start), Some(operand))));
        }
    }
    ways.extend((adds && !scales).then_some((Some(Start), None)));
    ways.extend((adds && product.beta != 1.0).then_some((Some(FusedBeta), None)));
    let divisions =
        [None, Some(Divide::Reciprocal)].into_iter().take(1 + usize::from(product.divisor != 1.0));
    let each = |divide| {
        ways.iter().map(move |&(epilogue, prescale)| Recipe {
            epilogue,
            prescale,
            divide,
            ..base.clone()
        })
    };
    divisions.flat_map(each).collect()
}

/// Screens the candidates for a whole result.
pub fn explore(screen: &mut RecipeScreen) {
    let (evidence, base) = (screen.evidence, &screen.evidence.base);
    let (catalogue, ordinary) = (Catalogue::new(evidence.product, None), epilogues(screen, base));
    let is_long = evidence.is_long();
    if is_long && evidence.density() > 0.5 {
        // A dense library's own kernel is far likelier than the common orders, and quicker to try.
        // Over a few stored terms it would match by chance.
        screen.allow(2.0);
        screen.attempt_orders(&ordinary, catalogue.tiers()[0](&catalogue), &mut |_| {});
        screen.allow_amply(2.0);
    }
    let reach = survey(screen, &ordinary);
    if screen.is_settled() {
        return;
    }
    let accumulator = evidence.declared.accumulator();
    // Legitimate, and far enough from the common orders to be tried wherever those lie.
    screen.allow(0.5);
    if !is_long {
        let wide = Recipe { accumulate: Some(Format::F64), ..base.clone() };
        screen.attempt_all((accumulator != Format::F64).then_some(wide));
        screen.attempt_orders(&ordinary, vec![Order::Running(Running::Kahan)], &mut |_| {});
    }
    if evidence.declared.precision() < accumulator.precision() {
        tensor_cores(screen, base, accumulator, reach.within >= 0.25);
    }
    let changed = if reach.within < 0.9 || screen.sample.may_be_tiny(accumulator) {
        nearest_change(screen, reach)
    } else {
        None
    };
    if let Some(changed) = &changed {
        screen.allow(0.5);
        tensor_cores(screen, changed, Format::F32, true);
        search_orders(screen, &epilogues(screen, changed), &catalogue, 1.0);
        // A narrow output can pass for a narrow accumulator, but rounded inputs cannot.
        if screen.is_settled_on(changed) && screen.wanted.iter().any(|&x| !Format::Tf32.holds(x)) {
            return;
        }
    }
    if reach.within >= 0.25 {
        search_orders(screen, &ordinary, &catalogue, if changed.is_some() { 0.25 } else { 1.0 });
    }
    if screen.is_perfect() || screen.is_settled() {
        return;
    }
    // Among thousands of unusual candidates, one would match a lone element by chance.
    let is_telling = screen.distinct() >= 4 && !is_long;
    if is_telling || reach.within < 0.5 || evidence.declared.precision() < accumulator.precision() {
        narrow_sums(screen);
    }
    if is_telling && !screen.is_settled() {
        screen.allow(2.0);
        let directed = [Rounding::TowardZero, Rounding::Up, Rounding::Down, Rounding::NearestAway];
        survey(
            screen,
            &directed.map(|rounding| Recipe { rounding: Some(rounding), ..base.clone() }),
        );
    }
    if is_telling && changed.is_none() && reach.within >= 0.9 && !screen.is_settled() {
        let changed = nearest_change(screen, reach);
        changed
            .inspect(|changed| search_orders(screen, &epilogues(screen, changed), &catalogue, 0.5));
    }
    // Where terms cancel by symmetry, rounding the inputs moves nothing, and only truncation shows.
    if is_telling && reach.within >= 0.25 && evidence.declared == Format::F32 {
        for rounding in input_roundings(Format::F32).filter(|to| to.format.bytes() > 1) {
            screen.allow(0.25);
            let rounded = Recipe { round_inputs: Some(rounding), ..base.clone() };
            tensor_cores(screen, &rounded, Format::F32, false);
        }
    }
}

/// The formats narrower than `than` that arithmetic is quietly done in.
fn narrower(than: Format) -> impl Iterator<Item = Format> + Clone {
    [Format::F32, Format::Bf16, Format::F16]
        .into_iter()
        .filter(move |format| !format.contains(than))
}

/// Whether `format` holds the probes. Zeros and NaNs alone are not worth the cost of long sums.
fn seems_in(screen: &RecipeScreen, format: Format) -> bool {
    screen.wanted.iter().all(|&x| format.holds(x))
        && (!screen.evidence.is_long() || screen.wanted.iter().any(|x| x.abs() > 0.0))
}

/// Of the roundings of inputs and outputs and the ways of flushing, the one that comes nearest
/// the result, if that is clearly nearer than ordinary arithmetic.
fn nearest_change(screen: &mut RecipeScreen, ordinary: Reach) -> Option<Recipe> {
    let (evidence, base) = (screen.evidence, &screen.evidence.base);
    let (inputs, accumulator) = (evidence.product.a.format()?, evidence.declared.accumulator());
    let mut changes = Vec::new();
    if screen.sample.may_be_tiny(accumulator) {
        let modes = [Subnormals::Flush, Subnormals::FlushResults, Subnormals::FlushInputs];
        changes.extend(modes.map(|mode| Recipe { subnormals: Some(mode), ..base.clone() }));
    }
    let fitting = |format: &Format| seems_in(screen, *format);
    let outputs: Vec<Format> = narrower(evidence.result.format()?).filter(fitting).collect();
    changes.extend(outputs.iter().map(|&format| Recipe { output: Some(format), ..base.clone() }));
    // Rounding the inputs moves a result by about their own relative change, or more.
    let least = screen.wanted.iter().fold(f64::INFINITY, |least, x| least.min(x.abs()));
    let could_be = |format: Format| {
        !format.contains(inputs)
            && (!evidence.is_long() || outputs.contains(&format))
            && (format.precision() > 8 || ordinary.distance * 4096.0 >= least * format.epsilon())
    };
    for rounding in input_roundings(Format::F64).filter(|rounding| could_be(rounding.format)) {
        let (format, rounded) =
            (rounding.format, Recipe { round_inputs: Some(rounding), ..base.clone() });
        let accumulate = outputs.contains(&Format::F32).then_some(Format::F32);
        changes.push(Recipe { accumulate, ..rounded.clone() });
        if outputs.contains(&format) && format != Format::F32 {
            changes.push(Recipe { accumulate, output: Some(format), ..rounded });
        }
    }
    let mut nearest: Option<(Recipe, Reach)> = None;
    let limit = if ordinary.within < 0.25 { f64::INFINITY } else { ordinary.distance / 2.0 };
    for change in changes {
        screen.allow(1.5);
        let reach = survey(screen, &epilogues(screen, &change));
        let to_beat = nearest.as_ref().map_or(limit, |nearest| nearest.1.distance);
        if screen.is_settled() || screen.is_perfect() {
            return None;
        } else if reach.within >= 0.5 && reach.distance < to_beat {
            nearest = Some((change, reach));
        }
    }
    nearest.map(|nearest| nearest.0)
}

/// `base` on each different tensor core.
pub fn on_tensor_cores(product: &Product, base: &Recipe, accumulate: Format) -> Vec<Recipe> {
    let Some(inputs) = base.round_inputs.map(|to| to.format).or(product.a.format()) else {
        return Vec::new();
    };
    if product.b.is_none() || inputs.precision() > Format::Tf32.precision() {
        return Vec::new();
    }
    let on = |unit: CoreUnit| {
        let usual = CoreUnit::new(unit.generation(), None, inputs, accumulate)
            .is_ok_and(|usual| usual == unit);
        Recipe {
            tensor_core: Some(unit.generation()),
            instruction: (!usual).then(|| unit.instruction()),
            accumulate: Some(accumulate).filter(|&format| format != Format::F32),
            fma: None,
            ..base.clone()
        }
    };
    CoreUnit::distinct(inputs, accumulate).into_iter().map(on).collect()
}

/// Tries the tensor cores, and if `deeply`, their chains split along k and other epilogues.
fn tensor_cores(screen: &mut RecipeScreen, base: &Recipe, accumulate: Format, deeply: bool) {
    let (cores, k) = (on_tensor_cores(screen.evidence.product, base, accumulate), screen.k());
    screen.attempt_all(cores.clone());
    if !deeply || screen.is_settled() {
        return;
    }
    if screen.evidence.product.addend().is_some() {
        for epilogue in [Epilogue::Fused, Epilogue::Separate] {
            screen.attempt_all(
                cores.iter().map(|core| Recipe { epilogue: Some(epilogue), ..core.clone() }),
            );
        }
    }
    let splits = [2, 4, 8, 3, 16].map(|parts| k.div_ceil(parts).next_multiple_of(32));
    for size in splits.into_iter().chain([128]).filter(|&size| size < k) {
        let order = Some(catalogue::blocks(size));
        screen
            .attempt_all(cores.iter().map(|core| Recipe { order: order.clone(), ..core.clone() }));
    }
}

/// Tries narrow accumulators, and narrow partial sums.
fn narrow_sums(screen: &mut RecipeScreen) {
    let (evidence, k) = (screen.evidence, screen.k());
    let inputs = evidence.product.a.format().unwrap_or(Format::F64);
    let own_first = |format: &Format| *format != evidence.declared;
    let mut formats: Vec<Format> = narrower(evidence.declared.accumulator()).collect();
    formats.sort_by_key(own_first);
    // Arithmetic in one half-precision format on data in the other needs more than a lone element.
    if formats.contains(&evidence.declared) && screen.distinct() < 4 {
        formats.truncate(1);
    }
    for format in formats {
        let rounded = InputRounding { format, direction: Rounding::NearestEven };
        let roundings =
            [None].into_iter().chain((!format.contains(inputs)).then_some(Some(rounded)));
        let bases: Vec<Recipe> = roundings
            .map(|round_inputs| Recipe { round_inputs, ..evidence.base.clone() })
            .collect();
        let fits = seems_in(screen, format);
        if fits {
            let narrow: Vec<Recipe> = bases
                .iter()
                .map(|base| Recipe { accumulate: Some(format), ..base.clone() })
                .collect();
            screen.allow(1.0);
            survey(screen, &narrow);
            screen.allow(2.0);
            let groups =
                [2, 4, 8, 16, 32, 64, 128, 256].into_iter().filter(|&group| usize::from(group) < k);
            let orders = groups.map(|group| Some(Order::Running(Running::Fused(group))));
            screen.attempt_all(orders.flat_map(|order| {
                narrow.iter().map(move |base| Recipe { order: order.clone(), ..base.clone() })
            }));
            bases.iter().for_each(|base| tensor_cores(screen, base, format, false));
        }
        for base in bases.iter().rev().filter(|_| fits || !evidence.is_long()) {
            screen.allow(0.25);
            narrow_parts(screen, base, format, fits);
        }
    }
}

/// Tries parts that are summed in the usual accumulator and stored in `format`. Unless the result
/// `fits` that format, they were not added in it.
fn narrow_parts(screen: &mut RecipeScreen, base: &Recipe, format: Format, fits: bool) {
    let k = screen.k();
    let counts =
        [2, 4, 8, 3, 7, 16, 5, 6, 32, 9, 10, 12, 64].into_iter().filter(|&parts| parts <= k);
    let splits = counts.clone().map(|parts| BlockSizes::Split { parts, align: 1 });
    let sizes = [256, 128, 512, 64, 1024, 32]
        .into_iter()
        .filter(|&size| size < k)
        .map(|size| BlockSizes::Listed(vec![size]));
    let aligned = counts
        .filter(|parts| k.div_ceil(*parts) % 32 != 0 && k > 32)
        .map(|parts| BlockSizes::Split { parts, align: 32 });
    let joins = [
        (None, Order::SEQUENTIAL),
        (Some(format), Order::SEQUENTIAL),
        (Some(format), Order::Pairwise),
    ];
    let fma = screen.evidence.product.b.as_ref().map(|_| true);
    let candidates = splits.chain(sizes).chain(aligned).flat_map(|sizes| {
        joins.iter().take(if fits { 3 } else { 1 }).map(move |(combine_in, combine)| Recipe {
            order: Some(Order::blocks(sizes.clone(), Order::SEQUENTIAL, combine.clone())),
            fma,
            partials: Some(format),
            combine_in: *combine_in,
            ..base.clone()
        })
    });
    screen.attempt_all(candidates);
}

/// Recipes that differ from `recipe` in one thing, which few elements show.
pub fn siblings(screen: &RecipeScreen, recipe: &Recipe) -> Vec<Recipe> {
    let accumulator = screen.evidence.declared.accumulator();
    let mut siblings = epilogues(screen, recipe);
    siblings.extend(recipe.fma.map(|fma| Recipe { fma: Some(!fma), ..recipe.clone() }));
    if recipe.accumulate.is_none() {
        let combine_in = recipe.combine_in.or(recipe.partials.and(Some(accumulator)));
        siblings.push(Recipe { accumulate: Some(Format::F64), combine_in, ..recipe.clone() });
    }
    if screen.sample.may_be_tiny(recipe.accumulate.unwrap_or(accumulator)) {
        let modes = [
            None,
            Some(Subnormals::Flush),
            Some(Subnormals::FlushResults),
            Some(Subnormals::FlushInputs),
        ];
        siblings.extend(modes.map(|subnormals| Recipe { subnormals, ..recipe.clone() }));
    }
    let nearest = |format| InputRounding { format, direction: Rounding::NearestEven };
    let roundings = match recipe.round_inputs {
        Some(own) if own.format.precision() == Format::Tf32.precision() => {
            vec![
                nearest(Format::Tf32),
                InputRounding { format: Format::Tf32, direction: Rounding::NearestAway },
                nearest(Format::F16),
            ]
        }
        Some(_) => Vec::new(),
        None => recipe
            .partials
            .or(recipe.accumulate)
            .filter(|format| !format.contains(screen.evidence.declared))
            .map(nearest)
            .into_iter()
            .collect(),
    };
    siblings.extend(
        roundings
            .into_iter()
            .map(|rounding| Recipe { round_inputs: Some(rounding), ..recipe.clone() }),
    );
    let accumulate = recipe.accumulate.unwrap_or(Format::F32);
    let order =
        recipe.order.clone().filter(|_| recipe.tensor_core.is_some() || recipe.partials.is_some());
    siblings.extend(on_tensor_cores(
        screen.evidence.product,
        &Recipe { order, ..recipe.clone() },
        accumulate,
    ));
    let is_plain = recipe.tensor_core.is_none() && recipe.partials.is_none();
    if is_plain && recipe.fma.is_some() && !screen.evidence.is_long() {
        let fused = |order| Recipe { order: Some(order), fma: Some(true), ..recipe.clone() };
        siblings.extend(kernels::compiled_loops(screen.k()).into_iter().map(fused));
    }
    siblings.retain(|sibling| sibling != recipe);
    siblings
}
