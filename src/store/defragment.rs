//! Moving records out of nearly empty pages, so that the pages can go back to the system.

use triomphe::Arc;

use super::{KeyName, Large, Record, Store, rehome};
use crate::cluster::SLOTS;
use crate::memory::slab::{self, Evacuation};

/// Less than this is never worth a pass.
const LEAST_WASTE: usize = 1 << 20;
/// The header of a collection of more allocations than this is slow to copy, and no great part of it.
const MOST_UNDER_A_MOVED_HEADER: usize = 1024;

/// Decides when a pass is due, and takes it a step at a time.
#[derive(Default)]
pub struct Defragmenter {
    pass: Option<DefragmentPass>,
    /// What the last pass could not free.
    stubborn_waste: usize,
    /// The slab's bytes in use when a pass was last considered.
    used_before: usize,
    is_demanded: bool,
}

/// Databases, partitions and segments are walked backwards, so that a merge never moves a record behind the walk.
struct DefragmentPass {
    _evacuation: Evacuation,
    /// The slab's bytes in use and wasted, at the start.
    used: usize,
    waste: usize,
    db: usize,
    /// The partitions before this are yet to be visited; and of the last, the segments before that.
    partition: u16,
    segment: usize,
    /// Values that one step could not finish, and where each is to go on.
    unfinished: Vec<(KeyName, usize)>,
}

impl Defragmenter {
    /// Has the next call of [`Defragmenter::consider`] start a pass, however little it could free.
    pub fn demand(&mut self) {
        self.is_demanded = true;
    }

    pub fn is_running(&self) -> bool {
        self.pass.is_some()
    }

    /// Starts a pass if one is worth its cost, which is a look at every key. Call it a few times a second.
    pub fn consider(&mut self, store: &Store) {
        let (used, waste) = (slab::used(), slab::wasted());
        let before = std::mem::replace(&mut self.used_before, used);
        self.stubborn_waste = self.stubborn_waste.min(waste);
        let tolerated = match used.abs_diff(before) {
            change if change <= used / 1024 => used / 32,
            _ if used > before => used / 8,
            // While keys are going, the pages get emptier by themselves, and nothing needs the memory.
            _ => used,
        };
        let is_due = self.is_demanded || waste - self.stubborn_waste > tolerated.max(LEAST_WASTE);
        // Records that a snapshot shares cannot move.
        if is_due && !self.is_running() && !store.is_holding_more() {
            let (db, segment) = (store.databases.len() - 1, usize::MAX);
            self.pass = Evacuation::begin().map(|it| DefragmentPass {
                _evacuation: it,
                used,
                waste,
                db,
                partition: SLOTS,
                segment,
                unfinished: Vec::new(),
            });
            (self.is_demanded, self.stubborn_waste) = (false, waste);
        }
    }

    /// Does some microseconds of the pass. It changes no key's contents, so it counts as no change.
    pub fn step(&mut self, store: &mut Store) -> Looked {
        let mut looked = Looked::default();
        let Some(pass) = self.pass.take_if(|pass| !pass.step(store, &mut looked)) else { return looked };
        // What was freed meanwhile, or kept in place by a snapshot, may yet be won by another pass.
        let (waste, freed) = (slab::wasted(), pass.used.saturating_sub(slab::used()));
        let was_futile = waste > pass.waste / 2 && !store.is_holding_more();
        self.stubborn_waste = if was_futile { waste.saturating_sub(freed) } else { 0 };
        looked
    }
}

/// The keys that a step has looked at.
#[derive(Default)]
pub struct Looked {
    pub moved: u64,
    pub left: u64,
}

/// Opens a collection that nothing shares. At the start of a walk, that moves its header.
fn open(large: &mut Arc<Large>, from: usize) -> Option<&mut Large> {
    if from == 0 && large.allocations() <= MOST_UNDER_A_MOVED_HEADER {
        rehome::moved(large)
    } else {
        Arc::get_mut(large)
    }
}

impl DefragmentPass {
    /// Returns whether there is more to do.
    fn step(&mut self, store: &mut Store, looked: &mut Looked) -> bool {
        let (mut lost, mut gained) = (0, 0);
        let mut relocate = |record: &mut Record, from: usize| {
            *if record.relocate() { &mut looked.moved } else { &mut looked.left } += 1;
            record.as_large()?;
            lost += record.memory();
            let next = record.own_large().and_then(|large| open(large, from)).map(|large| large.relocate(from));
            next.inspect(|_| record.reweigh());
            gained += record.memory();
            next?
        };
        let partition = if let Some((name, from)) = self.unfinished.pop() {
            let partition = store.databases[name.db].keys.partition_for(&name.key, None);
            let next = partition.table.place(&name.key).get_mut().and_then(|record| relocate(record, from));
            self.unfinished.extend(next.map(|next| (name, next)));
            partition
        } else {
            let db = self.db;
            let Some((number, partition)) = store.databases[db].keys.partition_before(self.partition) else {
                (self.db, self.partition, self.segment) = (db.saturating_sub(1), SLOTS, usize::MAX);
                return db > 0;
            };
            let end = if number + 1 == self.partition { self.segment } else { usize::MAX };
            let segment = end.min(partition.table.segment_count()) - 1;
            (self.partition, self.segment) = if segment == 0 { (number, usize::MAX) } else { (number + 1, segment) };
            partition.table.relocate(segment, |record| {
                let next = relocate(record, 0);
                self.unfinished.extend(next.map(|next| (KeyName { db, key: record.key().into() }, next)));
            });
            partition
        };
        partition.tally.reweigh(&mut store.changes.data_bytes, lost, gained);
        true
    }
}
