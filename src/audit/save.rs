//! Writes a case's tensors under `--save`.

use std::borrow::Borrow;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::files::{self, Guard};
use crate::op::Output;
use crate::scenario::CaseSpec;
use crate::tensor::Tensor;

/// The folder of one case.
pub struct Folder(PathBuf);

/// What follows the name of a result in that of an output's file: nothing for values, or for an
/// operation's only output.
fn suffixes(outputs: &[Output]) -> impl Iterator<Item = &[&'static str]> + Clone {
    outputs.iter().map(|it| match it.name == "values" || outputs.len() == 1 {
        true => &[],
        false => std::slice::from_ref(&it.name),
    })
}

impl Folder {
    pub fn of(root: &Path, case: &str) -> Self {
        Self(root.join(file_name(case, ".")))
    }

    pub fn create(root: &Path, case: &str) -> Result<Self> {
        let folder = Self::of(root, case);
        std::fs::create_dir_all(&folder.0).about(folder.0.display())?;
        Ok(folder)
    }

    /// Fails if `guard` refuses a file that the case may write. Making a case reads its inputs, so
    /// `case` is called only where the folder holds something to spare.
    pub fn check<C: Borrow<CaseSpec>>(
        &self,
        guard: &mut Guard,
        case: impl FnOnce() -> Option<C>,
    ) -> Result<()> {
        let Some(case) = guard.has_any_in(&self.0).then(case).flatten() else { return Ok(()) };
        let case = case.borrow();
        let mut shared: Vec<_> = case.inputs.iter().map(|(input, _)| vec![input.name]).collect();
        let outputs = case.outputs()?;
        shared.extend(suffixes(&outputs).map(|suffix| [&["exact"], suffix].concat()));
        let own = shared.iter().map(Vec::as_slice).chain(suffixes(&outputs));
        let own = case.variants.iter().flat_map(|variant| {
            own.clone().map(|parts| [&[variant.name.as_str()], parts].concat())
        });
        for parts in own.chain(shared.clone()) {
            for is_vast in [false, true] {
                guard.check("--save", &self.path(&parts, is_vast))?;
            }
        }
        Ok(())
    }

    /// The path of a file in it.
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(file_name(name, "."))
    }

    /// The file whose name is `parts` joined by dots.
    fn path(&self, parts: &[&str], is_vast: bool) -> PathBuf {
        let name: Vec<String> = parts.iter().map(|part| file_name(part, "")).collect();
        self.0.join(name.join(".") + if is_vast { ".npz" } else { ".npy" })
    }

    /// Writes a tensor under `parts`.
    pub fn write(&self, parts: &[&str], tensor: &Tensor) -> Result<()> {
        files::write(self.path(parts, tensor.is_vast()), tensor)
    }

    /// Writes the tensors of a result under `parts`.
    pub fn write_outputs<'a>(
        &self,
        parts: &[&str],
        outputs: &[Output],
        tensors: impl IntoIterator<Item = &'a Tensor>,
    ) -> Result<()> {
        tensors
            .into_iter()
            .zip(suffixes(outputs))
            .try_for_each(|(tensor, suffix)| self.write(&[parts, suffix].concat(), tensor))
    }
}

/// A name made safe as one component of a path. Different names stay different.
fn file_name(name: &str, also_kept: &str) -> String {
    const LONGEST: usize = 120;
    let mut safe = String::new();
    for (position, c) in name.char_indices() {
        if c.is_alphanumeric() || "-_=,+@ []()".contains(c) || position > 0 && also_kept.contains(c)
        {
            safe.push(c);
        } else {
            safe.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    if safe.is_empty() || safe.len() > LONGEST {
        safe.truncate(safe.floor_char_boundary(LONGEST - 17));
        safe += &format!("~{:016x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes()));
    }
    safe
}
