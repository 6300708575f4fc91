//! The writes to moving slots since they were copied, picked out of the replication stream.

use std::collections::VecDeque;

use anyhow::{Context, ensure};
use bytes::BytesMut;
use moonwake_replica::Cutter;
use smallvec::SmallVec;

use crate::cluster::SlotSet;
use crate::engine::CommandTable;
use crate::engine::handover::{LOAD_BYTES, concerns};
use crate::replication::BacklogReader;

/// With more than this waiting for the target, the move fails.
const MAX_WAITING: usize = 1 << 30;
/// So much of the stream is looked through before other tasks get their turn.
const SLICE: u64 = 256 << 10;

pub struct Tail {
    reader: BacklogReader,
    cutter: Cutter,
    unparsed: BytesMut,
    loads: VecDeque<Vec<u8>>,
    waiting: usize,
}

impl Tail {
    pub fn new(reader: BacklogReader) -> Self {
        Self { reader, cutter: Cutter::default(), unparsed: BytesMut::new(), loads: VecDeque::new(), waiting: 0 }
    }

    /// Looks through the stream as far as the log has taken it just now, and returns that offset.
    pub async fn collect(&mut self, table: &CommandTable, slots: &SlotSet) -> anyhow::Result<u64> {
        const CUT: &str = "this server's data has been replaced";
        let end =
            self.reader.offset().zip(self.reader.behind()).map(|(offset, behind)| offset + behind).context(CUT)?;
        while self.reader.offset().context(CUT)? < end {
            let mut pieces = VecDeque::new();
            self.reader.take(SLICE, &mut pieces).context(CUT)?;
            pieces.iter().for_each(|piece| self.unparsed.extend_from_slice(piece));
            while let Some(batch) = self.cutter.cut(&mut self.unparsed, 0)? {
                for command in batch.commands() {
                    if concerns(table, slots, &command.args().collect::<SmallVec<[_; 8]>>()) {
                        self.add(&batch.raw()[command.span()]);
                    }
                }
            }
            ensure!(self.waiting <= MAX_WAITING, "the slots are written faster than the target takes them");
            tokio::task::yield_now().await;
        }
        Ok(end)
    }

    fn add(&mut self, effect: &[u8]) {
        self.waiting += effect.len();
        match self.loads.back_mut().filter(|load| load.len() < LOAD_BYTES) {
            Some(load) => load.extend_from_slice(effect),
            None => self.loads.push_back(effect.into()),
        }
    }

    pub fn next_load(&mut self) -> Option<Vec<u8>> {
        self.loads.pop_front().inspect(|load| self.waiting -= load.len())
    }
}
