//! etcd as one linearizable register, whose writes may land long after their sender has given up.

use std::time::Duration;

use crate::replication::failover::machine::{FullRecord, FullReport, Reading, RecordSwap, Time};

const REPORT_LIFE: Duration = Duration::from_secs(6);

#[derive(Clone, Default)]
pub struct DataHeld {
    record: Option<FullRecord>,
    /// With when each was last renewed.
    reports: Vec<(FullReport, Time)>,
}

#[derive(Default)]
pub struct Etcd {
    contents: DataHeld,
    is_restored: bool,
    pub backup: Option<DataHeld>,
    pub is_down: bool,
    /// Grows with every change, for watchers.
    pub changes: u64,
    pub in_flight: Vec<(Time, Box<RecordSwap>)>,
    /// The latest record that was ever written, whatever etcd has lost since.
    pub truth: Option<FullRecord>,
}

impl Etcd {
    pub fn read(&self) -> Reading {
        let reports = self.contents.reports.iter().map(|(report, _)| report.clone()).collect();
        Reading { record: self.contents.record.clone(), is_restored: self.is_restored, reports }
    }

    pub fn put_report(&mut self, report: &FullReport, now: Time) {
        let reports = &mut self.contents.reports;
        match reports.iter_mut().find(|(old, _)| old.public.node.id == report.public.node.id) {
            Some((old, renewed)) if old == report => return *renewed = now,
            Some(old) => *old = (report.clone(), now),
            None => reports.push((report.clone(), now)),
        }
        self.changes += 1;
    }

    pub fn advance(&mut self, now: Time) {
        if self.is_down {
            return self.contents.reports.iter_mut().for_each(|(_, renewed)| *renewed = now);
        }
        self.changes +=
            self.contents.reports.extract_if(.., |(_, renewed)| now > *renewed + REPORT_LIFE).count() as u64;
        for (_, swap) in self.in_flight.extract_if(.., |(lands_at, _)| *lands_at <= now) {
            if swap.old == self.contents.record {
                if swap.new.doubt.is_none() {
                    self.truth = Some(swap.new.clone());
                }
                (self.contents.record, self.is_restored) = (Some(swap.new), false);
                self.changes += 1;
            }
        }
    }

    pub fn take_backup(&mut self) {
        self.backup = Some(self.contents.clone());
    }

    /// Starts again from a backup, or from nothing.
    pub fn lose_writes(&mut self, contents: DataHeld, now: Time) {
        (self.is_restored, self.contents) = (contents.record.is_some(), contents);
        self.contents.reports.iter_mut().for_each(|(_, renewed)| *renewed = now);
        self.in_flight.clear();
        self.changes += 1;
    }
}
