use clap::ValueEnum;

use crate::diagnose::{Basis, Diagnosis, Verdict};
use crate::error::Error;
use crate::number::Format;
use crate::report::{Case, Variant};
use crate::tensor::{Strided, Tensor};

use super::*;

fn space(shapes: &[&str], options: &FuzzOptions) -> Space {
    let input = |(name, shape): (char, &&str)| InputPattern {
        name: name.into(),
        shape: shape.split(' ').map(|length| length.parse().unwrap()).collect(),
        content: Content::Floats(Format::F32, None),
    };
    Space::new(('a'..).zip(shapes).map(input).collect(), options).unwrap()
}

/// Searches a product whose verdict `judge` gives. Tells whether it passed, and the failing trial.
fn searched(basis: Basis, judge: impl Fn(&FuzzTrial) -> Verdict) -> (bool, Option<FuzzTrial>) {
    let space = space(&["m k", "k n"], &FuzzOptions::default());
    let (cases, trial) = search::<Error>(&space, "kernel", FuzzTrial::to_string, |trial| {
        let (verdict, basis) = (Some(judge(trial)), Some(basis));
        let passed = judge(trial).passes(None);
        let diagnosis = Diagnosis { verdict, basis, ..Diagnosis::default() };
        let variants = vec![Variant { diagnosis, passed, ..Variant::default() }];
        let runs = vec![vec![Case { variants, passed, ..Case::default() }]];
        Ok(Observation::Judged { runs, is_stale: false })
    })
    .unwrap();
    (cases[0].passed, trial)
}

fn wrong_if(condition: bool) -> Verdict {
    if condition { Verdict::Wrong } else { Verdict::Rounding }
}

#[test]
fn every_seed_tries_each_size_at_one_and_past_a_large_tile_and_every_kind_of_input() {
    for seed in 0..50 {
        let space = space(&["m k", "k n"], &FuzzOptions { seed: Some(seed), ..Default::default() });
        let plan: Vec<_> = space.plan().collect();
        for size in 0..3 {
            assert!(plan.iter().any(|trial| trial.sizes[size] == 1), "{seed}");
            assert!(plan.iter().any(|trial| trial.sizes[size] > 1024), "{seed}");
        }
        for input in 0..2 {
            let has = |kind: &Filling| plan.iter().any(|trial| trial.values[input] == *kind);
            assert!(Filling::value_variants().iter().all(has), "{seed}");
            let has = |kind: &Strides| plan.iter().any(|trial| trial.layouts[input] == *kind);
            assert!(Strides::value_variants().iter().all(has), "{seed}");
        }
        assert!(plan.iter().all(|trial| trial.sizes.values().product::<usize>() <= 1 << 19));
        assert!(plan.iter().all(|it| FuzzTrial::parse(&it.to_string(), &space).as_ref() == Ok(it)));
    }
}

#[test]
fn a_failure_shrinks_to_the_least_that_shows_it() {
    let judge = |it: &FuzzTrial| {
        wrong_if(it.sizes["k"] > 32 && it.sizes["n"] > 1 && it.values[1] == Filling::Negative)
    };
    let trial = searched(Basis::Proven, judge).1.unwrap().to_string();
    assert!(trial.starts_with("m=1,k=33,n=2,values=normal+negative,seed="), "{trial}");
}

#[test]
fn one_statistical_alarm_must_recur_but_one_proof_is_enough() {
    assert!(searched(Basis::Statistical, |trial| wrong_if(trial.seed == 7)).0);
    assert!(!searched(Basis::Proven, |trial| wrong_if(trial.seed == 7)).0);
    assert!(!searched(Basis::Statistical, |trial| wrong_if(trial.sizes["m"] == 1)).0);
}

#[test]
fn a_kernel_that_is_mostly_undecided_does_not_pass() {
    let undecided_every = |period: u64| {
        move |it: &FuzzTrial| {
            if it.seed.is_multiple_of(period) { Verdict::Undecided } else { Verdict::Exact }
        }
    };
    assert!(searched(Basis::Statistical, undecided_every(20)).0);
    assert!(!searched(Basis::Statistical, undecided_every(2)).0);
}

#[test]
fn every_layout_holds_the_tensor_and_nan_everywhere_else() {
    for shape in [&[][..], &[5], &[3, 1], &[2, 3, 4]] {
        let tensor = Filling::Normal.draw(shape, Format::F64, 1, "x");
        for layout in Strides::value_variants() {
            let Placed { storage, offset, strides } = layout.place(&tensor);
            let buffer = std::sync::Arc::new(storage.read_bytes(0, storage.len()).into_owned());
            let dense = Strided { buffer, offset: 8 * offset, strides, big_endian: false };
            let view = Tensor::from_strided(shape, tensor.dtype(), dense).unwrap();
            assert_eq!(view.to_f64(), tensor.to_f64());
            assert_eq!(storage.to_f64().iter().filter(|x| !x.is_nan()).count(), tensor.len());
        }
    }
}

#[test]
fn only_the_kinds_meant_to_hold_values_that_are_not_finite_do() {
    for (format, kind) in Format::ALL
        .into_iter()
        .flat_map(|it| Filling::value_variants().iter().map(move |kind| (it, kind)))
    {
        let is_finite = kind.draw(&[40, 50], format, 1, "x").to_f64().iter().all(|x| x.is_finite());
        let is_special = [Filling::Masked, Filling::Special].contains(kind);
        assert!(is_finite || is_special, "{format} {kind:?}");
        assert!(format != Format::F32 || is_finite != is_special, "{kind:?}");
    }
}
