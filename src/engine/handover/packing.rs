//! Cutting a copy of some slots into loads that the target and its replicas can each take in a fraction of a turn.
//!
//! This runs on a thread of its own. Small keys go many to a parcel. A huge one goes as the commands that build it, or
//! if it is a stream, as pieces.

use moonwake_resp::{write_bulk, write_header, write_request};

use crate::cluster::SlotSet;
use crate::rdb::Parcel;
use crate::store::stream::Stream;
use crate::store::{Database, End, Hash, Kind, List, Record, Set, SortedSet, Str, Type};
use crate::text::NumberText;

pub const LOAD_BYTES: usize = 32 << 10;
/// Overdue fields go too, and the target expires them.
const NOTHING_OVERDUE: u64 = 0;

pub enum Freight {
    /// For `HANDOVER KEYS`, with how many keys have been packed so far.
    Keys(Vec<u8>, usize),
    /// For `HANDOVER EFFECTS`.
    Effects(Vec<u8>),
}

/// `send` returns false once nothing more is wanted.
pub fn pack(copy: Database, slots: &SlotSet, send: impl FnMut(Freight) -> bool) {
    let sizes: Vec<_> = slots.iter().map(|slot| (slot, copy.table().of_slot(slot).len())).collect();
    let (mut sizes, mut left_in_slot) = (sizes.into_iter().filter(|(_, keys)| *keys > 0), 0);
    let mut packer = ParcelPacker { parcel: Parcel::default(), effects: Vec::new(), keys: 0, is_wanted: true, send };
    let _ = copy.consume(|record| {
        if left_in_slot == 0
            && let Some((slot, keys)) = sizes.next()
        {
            packer.parcel.start_slot(slot, keys);
            left_in_slot = keys;
        }
        (left_in_slot, packer.keys) = (left_in_slot - 1, packer.keys + 1);
        match record.as_large() {
            Some(_) if record.memory() > LOAD_BYTES => packer.add_huge(record),
            _ => packer.add(record),
        }
        packer.is_wanted.then_some(()).ok_or(())
    });
    packer.send_effects();
    packer.send_parcel();
}

struct ParcelPacker<S> {
    parcel: Parcel,
    effects: Vec<u8>,
    keys: usize,
    is_wanted: bool,
    send: S,
}

/// The arguments that follow the key in a command that is being filled.
#[derive(Default)]
struct FilledArgs {
    encoded: Vec<u8>,
    count: usize,
}

impl<S: FnMut(Freight) -> bool> ParcelPacker<S> {
    #[inline]
    fn add(&mut self, record: &Record) {
        self.parcel.add(record);
        if self.parcel.size() >= LOAD_BYTES {
            self.send_parcel();
        }
    }

    fn send_parcel(&mut self) {
        let load = Freight::Keys(std::mem::take(&mut self.parcel).finish(), self.keys);
        self.is_wanted = self.is_wanted && (self.send)(load);
    }

    fn send_effects(&mut self) {
        let effects = std::mem::take(&mut self.effects);
        self.is_wanted = self.is_wanted && (effects.is_empty() || (self.send)(Freight::Effects(effects)));
    }

    fn add_effect(&mut self, args: &[&[u8]]) {
        write_request(&mut self.effects, args);
        if self.effects.len() >= LOAD_BYTES {
            self.send_effects();
        }
    }

    fn add_item(&mut self, head: [&[u8]; 2], items: &mut FilledArgs, item: &[&[u8]]) {
        item.iter().for_each(|arg| write_bulk(&mut items.encoded, arg));
        items.count += item.len();
        if self.effects.len() + items.encoded.len() >= LOAD_BYTES {
            self.end_command(head, items);
            self.send_effects();
        }
    }

    fn end_command(&mut self, head: [&[u8]; 2], items: &mut FilledArgs) {
        if items.count > 0 {
            write_header(&mut self.effects, b'*', head.len() + std::mem::take(&mut items.count));
            head.iter().for_each(|arg| write_bulk(&mut self.effects, arg));
            self.effects.append(&mut items.encoded);
        }
    }

    fn add_huge(&mut self, record: &Record) {
        let (key, items) = (record.key(), &mut FilledArgs::default());
        let command: &[u8] = match record.kind() {
            Kind::Stream => {
                let add = |piece| self.add(&Record::large(key, piece).with_deadline(record.deadline()));
                return Stream::view(record, NOTHING_OVERDUE).visit_pieces(LOAD_BYTES, add);
            }
            Kind::String => b"APPEND",
            Kind::List => b"RPUSH",
            Kind::Set => b"SADD",
            Kind::SortedSet => b"ZADD",
            Kind::Hash => b"HSET",
        };
        let head = [command, key];
        let mut add = |item: &[&[u8]]| self.add_item(head, items, item);
        match record.kind() {
            Kind::List => {
                let list = List::view(record, NOTHING_OVERDUE);
                list.visit(0..list.len(), End::Left, |item| add(&[item]));
            }
            Kind::Set => Set::view(record, NOTHING_OVERDUE).visit(|member| add(&[member])),
            Kind::SortedSet => {
                let set = SortedSet::view(record, NOTHING_OVERDUE);
                set.visit(0..set.len(), false, |member, score| add(&[&NumberText::float(score), member]));
            }
            Kind::Hash => Hash::view(record, NOTHING_OVERDUE).visit(|[name, value], _| add(&[name, value])),
            Kind::String | Kind::Stream => {
                let string = Str::view(record, NOTHING_OVERDUE);
                string.runs(0..string.len()).for_each(|run| self.add_effect(&[command, key, run]));
            }
        }
        self.end_command(head, items);
        self.add_deadlines(record);
    }

    fn add_deadlines(&mut self, record: &Record) {
        let (key, text) = (record.key(), NumberText::integer::<u64>);
        if record.has_part_with_deadline() {
            Hash::view(record, NOTHING_OVERDUE).visit(|[name, _], deadline| {
                deadline.inspect(|at| self.add_effect(&[b"HPEXPIREAT", key, &text(*at), b"FIELDS", b"1", name]));
            });
        }
        record.deadline().inspect(|at| self.add_effect(&[b"PEXPIREAT", key, &text(*at)]));
    }
}
