//! The latest errors of one function.

use std::time::SystemTime;

use super::Failure;

/// Of crashes, and as many of errors that were returned, so that everyday refusals cannot push a crash out.
const KEPT: usize = 5;
const LONGEST_TEXT: usize = 512;

/// One error, however often it has come.
#[derive(Clone)]
pub struct KeptError {
    pub text: Vec<u8>,
    pub is_crash: bool,
    pub traceback: Vec<u32>,
    pub count: u64,
    /// When it last came.
    pub time: SystemTime,
}

#[derive(Default)]
pub(super) struct LatestErrors(pub Vec<KeptError>);

impl LatestErrors {
    pub fn record(&mut self, Failure { error, is_crash, traceback, .. }: &Failure) {
        let text = &error.text()[..error.text().len().min(LONGEST_TEXT)];
        self.add(text, *is_crash, traceback, 1, SystemTime::now());
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|it| self.add(&it.text, it.is_crash, &it.traceback, it.count, it.time));
    }

    fn add(&mut self, text: &[u8], is_crash: bool, traceback: &[u32], count: u64, time: SystemTime) {
        let is_same =
            |kept: &&mut KeptError| (&kept.text[..], kept.is_crash, &kept.traceback[..]) == (text, is_crash, traceback);
        if let Some(kept) = self.0.iter_mut().find(is_same) {
            (kept.count, kept.time) = (kept.count + count, kept.time.max(time));
            return;
        }
        self.0.push(KeptError { text: text.into(), is_crash, traceback: traceback.into(), count, time });
        let peers = || self.0.iter().enumerate().filter(|(_, kept)| kept.is_crash == is_crash);
        if let Some((oldest, _)) = peers().min_by_key(|(_, kept)| kept.time).filter(|_| peers().count() > KEPT) {
            self.0.swap_remove(oldest);
        }
    }
}
