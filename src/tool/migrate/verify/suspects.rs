//! Telling a real difference from a write that is on its way.
//!
//! A probe whose answers disagree is asked again, each time after the servers have caught up with each other. If they
//! ever agree, it is cleared. It differs if one side's answer never changes, or if the answers disagree again and again
//! while both servers stand at the same offset.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::pair::ServerPair;
use super::probe::{Answer, Bytes, Probe};

/// Those that wait to be asked again hold about this much.
const MAX_BYTES: usize = 8 << 20;
/// A key that flips between two values, as a lock does, must not pass for one that stands still.
const ROUNDS: u32 = 16;
/// Expiry changes answers without moving the offset, so one simultaneous reading proves nothing.
const PROOFS: u32 = 3;
/// For catching the keys that never stand still at the same offset on both sides.
const CHASE_TIME: Duration = Duration::from_secs(3);

pub enum KeyVerdict {
    Differs(String),
    KeptChanging,
}

struct Suspect {
    probe: Probe,
    latest: [Answer; 2],
    has_changed: [bool; 2],
    proofs: u32,
}

#[derive(Default)]
pub struct Suspects {
    waiting: Vec<Suspect>,
    bytes: usize,
}

impl Suspects {
    /// Takes the probe if its answers disagree.
    pub fn consider(&mut self, mut probe: Probe, mut latest: [Answer; 2], slack: u64) {
        if !probe.agrees(&latest[0], &latest[1], slack) {
            let bytes = latest[0].bytes() + latest[1].bytes();
            probe.narrow(&mut latest, slack);
            self.bytes += size_of::<Suspect>() + probe.command().get_packed_command().len() + bytes;
            self.waiting.push(Suspect { probe, latest, has_changed: [false; 2], proofs: 0 });
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    /// Gives the keys of those that are not cleared, with the ones that differ first.
    pub fn settle(&mut self, pair: &mut ServerPair) -> Result<Vec<(Bytes, KeyVerdict)>> {
        let mut open = std::mem::take(self).waiting;
        for round in 0..ROUNDS {
            if open.iter().all(|suspect| suspect.proofs >= PROOFS) {
                break;
            }
            // Uneven, so as not to keep in step with a writer.
            let pause = Duration::from_millis(fastrand::u64(0..=u64::from(round) * 8));
            std::thread::sleep(if round == 1 { pause + pair.skew } else { pause });
            pair.catch_up()?;
            ask_again(&mut open, pair)?;
        }
        let (mut differing, mut restless): (Vec<_>, Vec<_>) =
            open.into_iter().partition(|suspect| suspect.proofs >= PROOFS || suspect.has_changed.contains(&false));
        let deadline = Instant::now() + CHASE_TIME;
        while !restless.is_empty() && Instant::now() < deadline {
            pair.catch_up()?;
            // One at a time, since a short reading is the likeliest to see no write.
            let mut one = vec![restless.swap_remove(fastrand::usize(..restless.len()))];
            ask_again(&mut one, pair)?;
            differing.extend(one.extract_if(.., |suspect| suspect.proofs >= PROOFS));
            restless.append(&mut one);
        }
        let differs = |it: Suspect| (it.probe.key.clone(), KeyVerdict::Differs(it.probe.describe(&it.latest)));
        let restless = restless.into_iter().map(|it| (it.probe.key, KeyVerdict::KeptChanging));
        Ok(differing.into_iter().map(differs).chain(restless).collect())
    }
}

/// Drops those that are cleared.
fn ask_again(suspects: &mut Vec<Suspect>, pair: &mut ServerPair) -> Result<()> {
    let probes: Vec<_> = suspects.iter().map(|suspect| suspect.probe.clone()).collect();
    let reading = pair.read(&probes)?;
    let mut answers = reading.answers.into_iter();
    suspects.retain_mut(|Suspect { probe, latest, has_changed, proofs }| {
        let mut now = answers.next().unwrap_or_default();
        if probe.agrees(&now[0], &now[1], pair.slack) {
            return false;
        }
        *has_changed = [0, 1].map(|side| has_changed[side] || now[side].items != latest[side].items);
        *proofs += u32::from(reading.is_simultaneous);
        probe.narrow(&mut now, pair.slack);
        *latest = now;
        true
    });
    Ok(())
}
