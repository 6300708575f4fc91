//! Keyspace notifications, held back until their transaction commits.

pub use crate::config::EventClasses;

pub struct Event {
    pub name: &'static str,
    pub db: usize,
    pub key: Box<[u8]>,
    /// The hash fields that it is about, if anybody could hear of them.
    pub fields: Vec<Box<[u8]>>,
}

#[derive(Default)]
pub struct Events {
    /// The classes worth recording: none while nobody could hear them.
    pub wanted: EventClasses,
    pub pending: Vec<Event>,
    next_fields: Vec<Box<[u8]>>,
}

impl Events {
    #[inline(always)]
    pub fn add(&mut self, class: EventClasses, name: &'static str, db: usize, key: &[u8]) {
        if self.wanted.intersects(class) {
            self.record(name, db, key);
        }
    }

    /// Names fields for the hash event that is added next.
    #[inline(always)]
    pub fn name_fields(&mut self, names: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        if self.wanted.intersects(EventClasses::SUBKEY_CHANNELS) && self.wanted.contains(EventClasses::HASH) {
            self.next_fields.extend(names.into_iter().map(|name| name.as_ref().into()));
        }
    }

    #[inline(never)]
    fn record(&mut self, name: &'static str, db: usize, key: &[u8]) {
        self.pending.push(Event { name, db, key: key.into(), fields: std::mem::take(&mut self.next_fields) });
    }
}
