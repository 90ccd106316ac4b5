//! The members of a zip archive, viewed in place where they are stored whole.

use std::io::{Cursor, Read};
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;
use zip::{CompressionMethod, ZipArchive, ZipReadOptions};

use crate::error::{Context, Result};
use crate::{bail, error};

use super::bytes::{Bytes, Limit};
use super::check_tensor_count;

const CORRUPT: &str = "truncated or corrupt zip archive";

pub struct Archive {
    bytes: Bytes,
    zip: ZipArchive<Cursor<Bytes>>,
    /// Many tensors may view one member, which is checked only once.
    checked: Vec<AtomicBool>,
}

impl Archive {
    pub fn open(bytes: &Bytes) -> Result<Self> {
        let mut zip = ZipArchive::new(Cursor::new(bytes.clone())).about(CORRUPT)?;
        if zip.has_duplicate_names() {
            bail!("the archive has two members of one name");
        }
        check_tensor_count(zip.len())?;
        // Members that share their bytes could unpack to any multiple of the archive's size.
        if zip.has_overlapping_files().about(CORRUPT)? {
            bail!("{CORRUPT}: its members overlap");
        }
        let checked = (0..zip.len()).map(|_| AtomicBool::new(false)).collect();
        Ok(Self { bytes: bytes.clone(), zip, checked })
    }

    pub fn names(&self) -> Result<Vec<String>> {
        self.zip.file_names().map(|name| name.map(String::from).about(CORRUPT)).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.zip.index_for_name(name).is_some()
    }

    fn index(&self, name: &str) -> Result<usize> {
        self.zip
            .index_for_name(name)
            .ok_or_else(|| error!("the archive has no member `{}`", super::excerpt(name)))
    }

    /// The size that a member claims to unpack to.
    pub fn size(&self, name: &str) -> Result<u64> {
        Ok(self.zip.by_index_data(self.index(name)?).about(CORRUPT)?.size())
    }

    /// The first `count` bytes of a member, unchecked.
    pub fn head(&self, name: &str, count: usize) -> Result<Vec<u8>> {
        let (mut zip, mut head) = (self.zip.clone(), Vec::with_capacity(count));
        let unchecked = ZipReadOptions::new().ignore_crc32(true);
        let member = zip.by_index_with_options(self.index(name)?, unchecked).about(CORRUPT)?;
        member.take(count as u64).read_to_end(&mut head).about(CORRUPT)?;
        Ok(head)
    }

    /// A member's bytes, checked against its checksum.
    pub fn member(&self, name: &str) -> Result<Bytes> {
        /// No deflate stream expands by more.
        const MAX_RATIO: u64 = 1032;
        let (mut zip, index) = (self.zip.clone(), self.index(name)?);
        let member = zip.by_index(index).about(CORRUPT)?;
        let (size, expected) = (member.size(), member.crc32());
        let start = member.data_start().ok_or_else(|| error!("{CORRUPT}"))?;
        let stored = self.bytes.part(start as usize, member.compressed_size() as usize)?;
        if member.compression() != CompressionMethod::Stored {
            if size / MAX_RATIO > stored.len() as u64 {
                bail!(
                    "{CORRUPT}: {} compressed bytes cannot hold the {size} claimed",
                    stored.len()
                );
            }
            Limit::unpacked().check(size)?;
            let unpacked = Bytes::spool(member.take(size + 1), &|_| Ok(Limit::unpacked()))?;
            if unpacked.len() as u64 != size {
                bail!("{CORRUPT}: a member does not have the {size} bytes claimed");
            }
            return Ok(unpacked);
        }
        // PyTorch writes zero when it is told to skip checksums.
        if expected != 0
            && !self.checked[index].load(Ordering::Relaxed)
            && checksum(&stored) != expected
        {
            bail!("corrupt: the data does not match the archive's checksum");
        }
        self.checked[index].store(true, Ordering::Relaxed);
        Ok(stored)
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    const PIECE: usize = 4 << 20;
    if bytes.len() <= PIECE {
        return crc32fast::hash(bytes);
    }
    let hash = |piece| {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(piece);
        hasher
    };
    let join = |mut left: crc32fast::Hasher, right| {
        left.combine(&right);
        left
    };
    bytes.par_chunks(PIECE).map(hash).reduce(crc32fast::Hasher::new, join).finalize()
}
