//! Keyspace notifications, held back until their transaction commits.

pub use crate::config::EventClasses;

pub struct Event {
    pub name: &'static str,
    pub db: usize,
    pub key: Box<[u8]>,
}

#[derive(Default)]
pub struct Events {
    /// The classes worth recording: none while nobody could hear them.
    pub wanted: EventClasses,
    pub pending: Vec<Event>,
}

impl Events {
    #[inline(always)]
    pub fn add(&mut self, class: EventClasses, name: &'static str, db: usize, key: &[u8]) {
        if self.wanted.intersects(class) {
            self.record(name, db, key);
        }
    }

    #[inline(never)]
    fn record(&mut self, name: &'static str, db: usize, key: &[u8]) {
        self.pending.push(Event { name, db, key: key.into() });
    }
}
