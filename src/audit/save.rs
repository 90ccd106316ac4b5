//! Writes a case's tensors under `--save`.

use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::files;
use crate::tensor::Tensor;

/// The folder of one case.
pub struct Folder(PathBuf);

impl Folder {
    pub fn create(root: &Path, case: &str) -> Result<Self> {
        let folder = root.join(file_name(case, "."));
        std::fs::create_dir_all(&folder).about(folder.display())?;
        Ok(Self(folder))
    }

    /// Writes a file whose name is `parts` joined by dots.
    pub fn write(&self, parts: &[&str], tensor: &Tensor) -> Result<()> {
        let name: Vec<String> = parts.iter().map(|part| file_name(part, "")).collect();
        let extension = if tensor.is_vast() { ".npz" } else { ".npy" };
        files::write(self.0.join(name.join(".") + extension), tensor)
    }

    /// Writes the first output under `parts`, and any indices beside it.
    pub fn write_outputs<'a>(
        &self,
        parts: &[&str],
        outputs: impl IntoIterator<Item = &'a Tensor>,
    ) -> Result<()> {
        let suffixes: [&[&str]; 2] = [&[], &["indices"]];
        outputs
            .into_iter()
            .zip(suffixes)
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
