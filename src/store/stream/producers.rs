//! What a stream remembers of recent `XADD`s, so that a producer may safely send one again.

use triomphe::Arc;

use super::{Name, StreamId};
use crate::store::Tree;

/// Each new receipt clears away up to this many that have lapsed.
const CLEARED_AT_ONCE: usize = 4;

/// How long a receipt is honoured, and how many of one producer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiptWindow {
    pub seconds: u32,
    pub receipts: u32,
}

/// Says that a producer's token has made an entry, whether or not that is still there.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt {
    pub id: StreamId,
    pub producer: Name,
    pub token: Name,
}

impl Receipt {
    fn memory(&self) -> usize {
        size_of::<Self>() + self.producer.len() + self.token.len() + 64
    }
}

/// The trees hold the same receipts in three orders.
#[derive(Clone)]
pub struct Producers {
    pub window: ReceiptWindow,
    /// How many receipts there have ever been, and how many repeats they have stopped.
    pub added: u64,
    pub repeats: u64,
    by_age: Tree<Arc<Receipt>>,
    by_producer_and_age: Tree<Arc<Receipt>>,
    by_producer_and_token: Tree<Arc<Receipt>>,
    memory: usize,
}

impl Producers {
    pub fn new(window: ReceiptWindow) -> Self {
        let (by_age, by_producer_and_age, by_producer_and_token) = Default::default();
        Self { window, added: 0, repeats: 0, by_age, by_producer_and_age, by_producer_and_token, memory: 0 }
    }

    pub(super) fn memory(&self) -> usize {
        size_of::<Self>() + self.memory
    }

    /// An entry's id gives its age.
    fn has_lapsed(&self, receipt: &Receipt, now: u64) -> bool {
        receipt.id.ms.saturating_add(u64::from(self.window.seconds) * 1000) <= now
    }

    /// Those that are honoured, by producer and then oldest first.
    pub fn receipts(&self, now: u64) -> impl Iterator<Item = &Receipt> {
        self.by_producer_and_age.iter().map(|receipt| &**receipt).filter(move |it| !self.has_lapsed(it, now))
    }

    fn seek_token(&self, producer: &[u8], token: &[u8]) -> (usize, Option<&Arc<Receipt>>) {
        let (rank, next) = self.by_producer_and_token.seek(|it| (&*it.producer, &*it.token) < (producer, token));
        (rank, next.filter(|it| *it.producer == *producer && *it.token == *token))
    }

    pub fn find(&self, producer: &[u8], token: &[u8], now: u64) -> Option<StreamId> {
        self.seek_token(producer, token).1.filter(|receipt| !self.has_lapsed(receipt, now)).map(|receipt| receipt.id)
    }

    /// Each tree, with the rank that the receipt has or would have in it.
    fn places(&mut self, receipt: &Receipt) -> [(usize, &mut Tree<Arc<Receipt>>); 3] {
        let is_before = |it: &Arc<Receipt>| (&it.producer, &**it) < (&receipt.producer, receipt);
        [
            (self.seek_token(&receipt.producer, &receipt.token).0, &mut self.by_producer_and_token),
            (self.by_producer_and_age.seek(is_before).0, &mut self.by_producer_and_age),
            (self.by_age.seek(|it| **it < *receipt).0, &mut self.by_age),
        ]
    }

    fn remove(&mut self, receipt: &Receipt) {
        self.memory -= receipt.memory();
        self.places(receipt).into_iter().for_each(|(rank, tree)| drop(tree.remove(rank)));
    }

    /// Replaces any receipt for the same token, and drops the producer's oldest if it now has too many.
    pub fn add(&mut self, receipt: Receipt, now: u64) {
        let receipt = Arc::new(receipt);
        if let Some(old) = self.seek_token(&receipt.producer, &receipt.token).1.cloned() {
            self.remove(&old);
        }
        // By the entry's time, so that a replay drops the same ones however late it runs.
        for _ in 0..CLEARED_AT_ONCE {
            let oldest = self.by_age.first().filter(|oldest| self.has_lapsed(oldest, now.min(receipt.id.ms)));
            let Some(lapsed) = oldest.cloned() else { break };
            self.remove(&lapsed);
        }
        (self.added, self.memory) = (self.added.saturating_add(1), self.memory + receipt.memory());
        self.places(&receipt).into_iter().for_each(|(rank, tree)| tree.insert(rank, receipt.clone()));

        let (first, oldest) = self.by_producer_and_age.seek(|it| it.producer < receipt.producer);
        let count = self.by_producer_and_age.seek(|it| it.producer <= receipt.producer).0 - first;
        if let Some(oldest) = oldest.filter(|_| count > self.window.receipts as usize).cloned() {
            self.remove(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_honours_each_producers_latest_receipts_within_the_window() {
        let (mut random, mut log) = (fastrand::Rng::with_seed(1), Vec::<(u8, u8, u64)>::new());
        let (mut producers, mut now) = (Producers::new(ReceiptWindow { seconds: 1, receipts: 3 }), 0);
        for _ in 0..3000 {
            now += random.u64(1..200);
            let (producer, token) = (random.u8(..3), random.u8(..6));
            let latest = log.iter().rev().filter(|it| it.0 == producer).take(3);
            let expected = latest.filter(|it| it.1 == token && it.2 + 1000 > now).map(|it| it.2).next();
            assert_eq!(producers.find(&[producer], &[token], now).map(|id| id.ms), expected);
            if expected.is_none() {
                log.push((producer, token, now));
                let (producer, token) = ([producer][..].into(), [token][..].into());
                producers.add(Receipt { id: StreamId::new(now, 0), producer, token }, now);
            }
            assert!(producers.by_age.len() <= 9);
        }
    }
}
