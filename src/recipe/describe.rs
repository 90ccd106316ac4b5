//! Recipes in words.

use crate::number::Rounding;

use super::order::Running;
use super::{Divide, Epilogue, NanPolicy, Order, Prescale, Recipe, Subnormals, Ties, Unstored};

impl Recipe {
    /// A short phrase for the recipe of a sum, such as "blocks of 192 along k, FMA".
    pub fn describe(&self) -> String {
        [self.summation(), self.describe_options()].concat().join(", ")
    }

    fn fusing(&self) -> &'static str {
        match (self.fma, self.order.as_ref().unwrap_or(&Order::SEQUENTIAL)) {
            (None | Some(false), _) | (_, Order::Running(Running::Unfused)) => "no FMA",
            (_, order) if order.declines_fma() => "FMA for some terms",
            _ => "FMA",
        }
    }

    /// For each thing that a recipe decides, its name and whether `other` decides it otherwise. A
    /// recipe without `fma` agrees with any in that, as a search leaves out what it cannot tell.
    pub fn contrast(&self, other: &Self) -> [(&'static str, bool); 15] {
        macro_rules! differs {
            ($($key:ident)*) => { $(self.$key != other.$key)||* };
        }
        macro_rules! differs_in_effect {
            ($key:ident) => {
                self.$key.unwrap_or_default() != other.$key.unwrap_or_default()
            };
        }
        let additions = |recipe: &Self| {
            (recipe.order.clone().unwrap_or_default().fusible(), recipe.regions.clone())
        };
        let epilogue = |recipe: &Self| recipe.epilogue.filter(|it| *it != Epilogue::Separate);
        let knows_fma =
            self.fma.and(other.fma).is_some() && self.tensor_core.or(other.tensor_core).is_none();
        [
            ("the formula", differs!(formula tile)),
            ("the rounding of the inputs", differs!(round_inputs)),
            ("tensor cores", differs!(tensor_core instruction)),
            ("FMA", knows_fma && self.fusing() != other.fusing()),
            ("the order of the sum", additions(self) != additions(other)),
            ("the format of the arithmetic", differs!(accumulate)),
            ("the format of intermediate values", differs!(partials combine_in intermediate)),
            ("the format of the result", differs!(output)),
            ("the direction of rounding", differs_in_effect!(rounding)),
            ("the flushing of subnormals", differs_in_effect!(subnormals)),
            ("the epilogue", epilogue(self) != epilogue(other) || differs!(prescale)),
            ("the division", differs_in_effect!(divide)),
            ("the skipping of unstored zeros", differs_in_effect!(unstored)),
            ("the treatment of NaN", differs_in_effect!(nan)),
            ("the breaking of ties", differs_in_effect!(ties)),
        ]
    }

    fn summation(&self) -> Vec<String> {
        let order = self.order.as_ref().unwrap_or(&Order::SEQUENTIAL);
        let mut phrases = match (self.tensor_core, order) {
            (Some(generation), _) => {
                let instruction =
                    self.instruction.map(|name| format!(" ({name})")).unwrap_or_default();
                let cores = format!(
                    "emulated {} tensor cores{instruction}",
                    generation.name().to_uppercase()
                );
                [cores]
                    .into_iter()
                    .chain((*order != Order::SEQUENTIAL).then(|| order.describe()))
                    .collect()
            }
            (_, Order::Running(Running::Fused(_) | Running::Wide(_))) => vec![order.describe()],
            _ => vec![order.fusible().describe(), self.fusing().into()],
        };
        if self.regions.as_ref().is_some_and(|regions| !regions.is_empty()) {
            phrases.push("another order in some tiles".into());
        }
        phrases
    }

    /// A phrase for each key that is set, other than those of the order of summation.
    pub fn describe_options(&self) -> Vec<String> {
        let worded =
            |words: Option<&str>| words.filter(|words| !words.is_empty()).map(String::from);
        let phrases = [
            self.formula.as_ref().map(|formula| format!("the {formula} formula")),
            self.tile.map(|tile| format!("tiles of {tile}")),
            self.round_inputs.map(|inputs| match inputs.direction {
                Rounding::NearestEven => format!("inputs rounded to {}", inputs.format),
                Rounding::TowardZero => format!("inputs truncated to {}", inputs.format),
                other => format!("inputs rounded to {} ({})", inputs.format, direction(other)),
            }),
            self.accumulate.map(|format| format!("accumulating in {format}")),
            self.partials.map(|format| format!("partial sums stored in {format}")),
            self.combine_in.map(|format| format!("partial sums added in {format}")),
            self.intermediate.map(|format| format!("intermediates in {format}")),
            self.output.map(|format| format!("output in {format}")),
            self.rounding.map(|rounding| format!("rounding {}", direction(rounding))),
            worded(self.subnormals.map(|subnormals| match subnormals {
                Subnormals::Keep => "",
                Subnormals::Flush => "subnormals flushed",
                Subnormals::FlushInputs => "subnormal inputs flushed",
                Subnormals::FlushResults => "subnormal results flushed",
            })),
            worded(self.prescale.map(|operand| match operand {
                Prescale::A => "alpha applied to a",
                Prescale::B => "alpha applied to b",
            })),
            worded(self.epilogue.map(|epilogue| match epilogue {
                Epilogue::Separate => "",
                Epilogue::Fused | Epilogue::FusedBeta => "a fused epilogue",
                Epilogue::Start => "starting from c",
                Epilogue::PerBlock | Epilogue::PerBlockFused => "each block added to c",
            })),
            worded((self.divide == Some(Divide::Reciprocal)).then_some("times the reciprocal")),
            worded((self.unstored == Some(Unstored::Skip)).then_some("unstored zeros skipped")),
            worded(self.nan.map(|policy| match policy {
                NanPolicy::Propagate => "NaN propagated",
                NanPolicy::Ignore => "NaN ignored",
                NanPolicy::Largest => "NaN as largest",
                NanPolicy::Smallest => "NaN as smallest",
            })),
            worded(self.ties.map(|ties| match ties {
                Ties::First => "ties to the first",
                Ties::Last => "ties to the last",
            })),
        ];
        phrases.into_iter().flatten().collect()
    }
}

fn direction(rounding: Rounding) -> &'static str {
    match rounding {
        Rounding::NearestEven => "to nearest even",
        Rounding::NearestAway => "ties away",
        Rounding::TowardZero => "toward zero",
        Rounding::Up => "up",
        Rounding::Down => "down",
    }
}
