//! `fpaudit fuzz`.

use std::path::PathBuf;

use crate::audit;
use crate::audit::fuzz::{Campaign, FuzzOptions, FuzzTrial};
use crate::error::{Error, Result};
use crate::files::Guard;
use crate::report::Report;
use crate::report::text::printable;
use crate::scenario::{Assignment, Sweep};

use super::mistakes;
use super::output::{ExitOutcome, OutputArgs, progress};

/// Try a scenario's variants on the shapes and values that break kernels, and shrink what fails
///
/// The sizes that the scenario names are varied, or if it names none, the lengths of its random
/// inputs. Its limits are left aside, since they were set for its own inputs.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fpaudit fuzz sparse-vs-dense --trials 5 --values normal,negative"
)]
pub struct FuzzArgs {
    /// A scenario file, a folder of them, or a built-in name
    scenario: String,
    #[command(flatten)]
    options: FuzzOptions,
    /// Hold a size to these lengths, as in k=16,32,48
    #[arg(long, value_name = "NAME=N,N", value_parser = lengths)]
    size: Vec<(String, Vec<usize>)>,
    /// Fuzz only the variant, or the CASE.VARIANT, of this name
    #[arg(long, value_name = "NAME")]
    variant: Vec<String>,
    /// Replace a value of the scenario, as in dtype=f16
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Assignment>,
    /// Write the inputs, result and exact result of each failure as .npy files under DIR
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Let the scenario run the commands, libraries and interpreters that it names
    #[arg(long)]
    allow_exec: bool,
}

fn lengths(text: &str) -> std::result::Result<(String, Vec<usize>), &'static str> {
    let read = |(name, list): (&str, &str)| {
        let lengths = list.split(',').map(|length| length.trim().parse().ok());
        Some((name.into(), lengths.collect::<Option<_>>()?))
    };
    text.split_once('=').and_then(read).ok_or("write a name and whole numbers, as in k=16,32,48")
}

impl FuzzArgs {
    pub fn execute(self, output: &OutputArgs) -> Result<ExitOutcome> {
        let mut guard = Guard::default();
        let campaigns = self.campaigns(&mut guard)?;
        let gates = output.gates(&mut guard)?;
        if let Some(root) = &self.save {
            guard.claim("--save", root)?;
            campaigns.iter().try_for_each(|(_, it)| it.check_saved(root, &mut guard))?;
        }
        let (mut environment, mut cases) = (audit::environment(), Vec::new());
        let bar = progress(campaigns.len());
        for (address, campaign) in bar.wrap_iter(campaigns.into_iter()) {
            let name = campaign.case().name.clone();
            cases.extend(campaign.run(
                self.save.as_deref(),
                &mut environment,
                |trial| self.rerun(&address, &name, trial),
                |trial| bar.set_message(printable(&format!("{name} {trial}"))),
            )?);
        }
        drop(bar);
        let mut report = Report::new(environment, cases);
        gates.apply(&mut report, &|_| self.variant.is_empty());
        gates.show(report)
    }

    /// Each variant to fuzz, with what names its scenario on the command line.
    fn campaigns(&self, guard: &mut Guard) -> Result<Vec<(String, Campaign)>> {
        let sizes = self.size.iter().cloned().collect();
        let (options, mut all) = (FuzzOptions { sizes, ..self.options.clone() }, Vec::new());
        for scenario in mistakes::scenarios(&self.scenario)? {
            let sweep = Sweep::new(scenario, &self.set)?;
            sweep.protect_inputs(guard);
            let campaigns = Campaign::all(&sweep, &options)?.into_iter();
            all.extend(campaigns.map(|campaign| (sweep.scenario.address.clone(), campaign)));
        }
        let names = |(_, campaign): &(String, Campaign)| {
            [campaign.case().variants[0].name.clone(), campaign.case().name.clone()]
        };
        let known: Vec<String> = all.iter().flat_map(names).collect();
        if let Some(name) = self.variant.iter().find(|name| !known.contains(name)) {
            return Err(Error::unknown(
                "variant",
                name,
                known.iter().step_by(2).map(String::as_str),
            ));
        }
        all.retain(|it| {
            self.variant.is_empty() || names(it).iter().any(|name| self.variant.contains(name))
        });
        for (_, campaign) in &all {
            campaign.check(self.allow_exec)?;
        }
        Ok(all)
    }

    fn rerun(&self, address: &str, name: &str, trial: &FuzzTrial) -> String {
        let path = if address.starts_with('-') { format!("./{address}") } else { address.into() };
        let mut words = vec!["fpaudit".into(), "fuzz".into(), path];
        words.extend(["--variant".into(), name.into(), "--trial".into(), trial.to_string()]);
        words.extend(self.set.iter().flat_map(|given| ["--set".into(), given.text.clone()]));
        words.extend(self.allow_exec.then(|| "--allow-exec".into()));
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }
}
