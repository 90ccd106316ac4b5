//! A port of a model against its original: a case for each module, from the tensors that it made.

use indexmap::IndexMap;
use rayon::prelude::*;

use crate::error::Result;
use crate::files::{Entry, Listing};
use crate::measure::SoundSpread;
use crate::report::Case;
use crate::tensor::Tensor;

use super::{ComparisonPlan, Criteria};

/// A tensor that a module's own code made: an output, or an argument for another module.
pub struct ModuleTensor {
    /// The module's name.
    pub module: String,
    /// Which of its tensors this is, as a phrase.
    pub role: String,
    /// The port's tensor, the original's, and then those of the sound runs.
    pub runs: Vec<Tensor>,
}

/// Takes checkpoints in the order of execution. A module's case is that of its first one to leave
/// the spread, and stands where that does; or else of the one nearest its limit.
pub fn compare_modules(checkpoints: &[ModuleTensor]) -> Result<Vec<Case>> {
    let excess = |it: &ModuleTensor| match &it.runs[..] {
        [port, original, sound @ ..] if port.shape() == original.shape() => {
            SoundSpread::of([port, original], sound, None).deciding.excess()
        }
        _ => f64::INFINITY,
    };
    let excesses: Vec<f64> = checkpoints.par_iter().map(excess).collect();
    let mut chosen = IndexMap::<&str, usize>::new();
    for (at, checkpoint) in checkpoints.iter().enumerate() {
        let earlier = chosen.get(&*checkpoint.module).copied();
        if earlier.is_none_or(|earlier| excesses[earlier] <= 1.0) {
            chosen.shift_remove(&*checkpoint.module);
            let worst = earlier.filter(|&earlier| excesses[earlier] > excesses[at]).unwrap_or(at);
            chosen.insert(&checkpoint.module, worst);
        }
    }
    let chosen: Vec<&ModuleTensor> = chosen.values().map(|&at| &checkpoints[at]).collect();
    let runs = chosen.iter().map(|it| it.runs.len()).max().unwrap_or(0).max(2);
    let listing = |run: usize| {
        // Names that are numbers keep their order.
        let entry = |(at, checkpoint): (usize, &&ModuleTensor)| {
            let tensor = checkpoint.runs.get(run)?.clone();
            Some(Entry::new(at.to_string(), move || Ok(tensor.clone())))
        };
        let entries = chosen.iter().enumerate().filter_map(entry).collect();
        Listing { entries, ..Listing::default() }
    };
    let criteria = Criteria { sound: vec!["a sound run".into(); runs - 2], ..Criteria::default() };
    let plan =
        ComparisonPlan::over((0..runs).map(listing).collect(), &["port", "original"], criteria)?;
    let mut cases = plan.run(|| ())?.cases;
    for (case, checkpoint) in cases.iter_mut().zip(chosen) {
        case.name.clone_from(&checkpoint.module);
        let sides = "Left is the port's, and right the original's from the same inputs.";
        case.notes.push(format!("This is {}. {sides}", checkpoint.role));
    }
    Ok(cases)
}
