//! The statistics behind `compare --sound`, on seeded models.

use fpaudit::measure::{SoundSpread, SpreadStanding};
use fpaudit::number::Format::{self, Bf16, F32, F64};
use fpaudit::tensor::Tensor;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

type Flow = fn(&[f64], f64) -> Vec<f64>;

/// Lorenz's model of 1963, in which differences soon line up in one direction.
fn convection(x: &[f64], change: f64) -> Vec<f64> {
    let rho = 28.0 * (1.0 + change);
    vec![10.0 * (x[1] - x[0]), x[0] * (rho - x[2]) - x[1], x[0] * x[1] - 8.0 / 3.0 * x[2]]
}

/// His model of 1996, in which they grow in several.
fn ring(x: &[f64], change: f64) -> Vec<f64> {
    let at = |index: usize| x[index % x.len()];
    let slope = |i| (at(i + 1) - at(i - 2)) * at(i - 1) - at(i) + 8.0 * (1.0 + change);
    (x.len()..2 * x.len()).map(slope).collect()
}

/// 100 states, each 20 steps of the midpoint rule after the last, by when two runs are unrelated.
fn trajectory(flow: Flow, mut x: Vec<f64>, change: f64) -> Tensor {
    const STEP: f64 = 0.02;
    let moved = |x: &[f64], slope: Vec<f64>, time: f64| -> Vec<f64> {
        x.iter().zip(slope).map(|(x, slope)| x + time * slope).collect()
    };
    let mut states = Vec::new();
    for _ in 0..100 {
        states.extend(&x);
        for _ in 0..20 {
            x = moved(&x, flow(&moved(&x, flow(&x, change), STEP / 2.0), change), STEP);
        }
    }
    Tensor::from_values(&[100, x.len()], F64, &states)
}

fn noise(random: &mut ChaCha8Rng) -> f64 {
    (0..3).map(|_| random.random_range(-1.0..1.0)).sum()
}

fn jittered(values: &[f64], size: f64, random: &mut ChaCha8Rng) -> Vec<f64> {
    values.iter().map(|x| x * (1.0 + size * noise(random))).collect()
}

#[test]
fn three_runs_of_a_chaotic_model_raise_under_1_percent_of_false_alarms_and_catch_95_of_changes() {
    for (flow, width, starts) in [(convection as Flow, 3, 60), (ring, 8, 20)] {
        let (mut alarms, mut trials, mut caught) = (0, 0, 0);
        for seed in 0..starts {
            let random = &mut ChaCha8Rng::seed_from_u64(seed);
            let start: Vec<f64> = (0..width).map(|_| 5.0 + 3.0 * noise(random)).collect();
            let size = [1e-15, 1e-14, 1e-12, 1e-11][seed as usize % 4];
            let old = trajectory(flow, start.clone(), 0.0);
            let runs: Vec<Tensor> =
                (0..10).map(|_| trajectory(flow, jittered(&start, size, random), 0.0)).collect();
            let standing = |new: &Tensor, from: usize| {
                let sound = [1, 2, 3].map(|next| runs[(from + next) % runs.len()].clone());
                SoundSpread::of([new, &old], &sound, Some((0, "step".into()))).standing
            };
            for (at, run) in runs.iter().enumerate() {
                alarms += usize::from(standing(run, at) != SpreadStanding::Within);
                trials += 1;
            }
            caught +=
                u64::from(standing(&trajectory(flow, start, 1e-8), 0) == SpreadStanding::Beyond);
        }
        println!("{alarms} false alarms in {trials}; {caught} of {starts} changes caught");
        assert!(100 * alarms < trials && 100 * caught >= 95 * starts);
    }
}

/// Where `new` stands among `runs` runs that are 1e-5 from `old`.
fn standing(new: &[f64], old: &[f64], runs: usize, formats: [Format; 2]) -> SpreadStanding {
    let random = &mut ChaCha8Rng::seed_from_u64(1);
    let tensor = |x: &[f64], format| Tensor::from_values(&[x.len()], F64, x).to_format(format);
    let mut run = || {
        let kept = |(x, y): (f64, &f64)| if y.abs() == 1e20 { *y } else { x };
        let values: Vec<f64> = jittered(old, 1e-5, random).into_iter().zip(old).map(kept).collect();
        tensor(&values, formats[0])
    };
    let sound: Vec<Tensor> = (0..runs).map(|_| run()).collect();
    SoundSpread::of([&tensor(new, formats[0]), &tensor(old, formats[1])], &sound, None).standing
}

fn field(size: f64) -> Vec<f64> {
    (0..5000).map(|index| size * f64::from(index).sin()).collect()
}

#[test]
fn a_layer_is_held_to_a_few_times_the_spread_at_any_magnitude() {
    let random = &mut ChaCha8Rng::seed_from_u64(2);
    for old in [1.0, 1e-290, 1e300].map(field) {
        for (runs, size, expected) in [
            (1, 3e-5, SpreadStanding::Within),
            (1, 1e-4, SpreadStanding::Beyond),
            (2, 3e-5, SpreadStanding::Within),
            (2, 5e-5, SpreadStanding::Beyond),
        ] {
            assert_eq!(standing(&jittered(&old, size, random), &old, runs, [F64; 2]), expected);
        }
    }
}

#[test]
fn one_bad_element_is_found_and_fill_values_hide_nothing() {
    let mut old = field(1.0);
    old[7] = 1e20;
    for (value, expected) in [
        (old[9], SpreadStanding::Within),
        (old[9] + 1.5e-3, SpreadStanding::Beyond),
        (f64::NAN, SpreadStanding::Beyond),
    ] {
        let mut new = old.clone();
        new[9] = value;
        assert_eq!(standing(&new, &old, 3, [F32, F64]), expected, "{value}");
    }
    assert_eq!(standing(&old, &old, 1, [Bf16, F32]), SpreadStanding::Within);
}

#[test]
fn too_few_runs_leave_a_scalar_in_doubt() {
    assert_eq!(standing(&[1.002], &[1.0], 1, [F64; 2]), SpreadStanding::Doubtful);
    assert_eq!(standing(&[1.002], &[1.0], 3, [F64; 2]), SpreadStanding::Beyond);
}
