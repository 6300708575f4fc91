//! Small files that are replaced whole: one CBOR array of a format's name, its version, the content and a checksum.
//!
//! The checksum is always nine bytes, `0x1b` and a big-endian CRC-64/XZ of everything before them.

use std::io::Write;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::InFile;
use super::{Disk, Error, Result, Temporary};

const ARRAY_OF_FOUR: u8 = 0x84;
const UNSIGNED_64: u8 = 0x1b;

pub struct SealedFormat {
    pub file: &'static str,
    pub name: &'static str,
    pub version: u64,
}

pub fn checksum(bytes: &[u8]) -> u64 {
    let mut digest = crc64fast::Digest::new();
    digest.write(bytes);
    digest.sum64()
}

fn seal(bytes: &[u8]) -> Vec<u8> {
    [&[UNSIGNED_64][..], &checksum(bytes).to_be_bytes()].concat()
}

impl SealedFormat {
    pub fn write(&self, disk: &Arc<dyn Disk>, content: &impl Serialize) -> Result<()> {
        let mut bytes = Vec::new();
        ciborium::into_writer(&(self.name, self.version, content), &mut bytes).in_file(self.file)?;
        bytes[0] = ARRAY_OF_FOUR;
        bytes.extend(seal(&bytes));
        let mut file = Temporary::create(disk).in_file(self.file)?;
        file.write_all(&bytes).in_file(self.file)?;
        file.keep_as(self.file)
    }

    /// `None` if there is no such file.
    pub fn read<T: DeserializeOwned>(&self, disk: &Arc<dyn Disk>) -> Result<Option<T>> {
        let Some(bytes) = disk.read(self.file).in_file(self.file)? else { return Ok(None) };
        let damaged = |why: &str| Error::damage(self.file, format!("the file is damaged: {why}"));
        let mut rest = bytes.get(1..).unwrap_or_default();
        let name: Option<String> = ciborium::from_reader(&mut rest).ok();
        let version = ciborium::from_reader(&mut rest).ok().filter(|_| name.as_deref() == Some(self.name));
        let version = version.ok_or_else(|| damaged("it does not start as it should").at(0))?;
        if version > self.version {
            return Err(Error::newer(self.file, version, self.version));
        }
        let (covered, given) = bytes.split_at(bytes.len().saturating_sub(9));
        if given != seal(covered) {
            return Err(damaged("its checksum is wrong").at(covered.len() as u64));
        }
        ciborium::from_reader(rest).map_err(|error| damaged(&error.to_string()))
    }
}
