//! Making and sweeping LuaJIT's interned strings, which is most of the work of a function that only reads.
//!
//! This does what `lj_str.c` and `lj_gc.c` do for the common cases, and leaves the others to them. It is quicker because
//! it makes no calls, and because the sweep has no branch that depends on a string.

use std::mem::MaybeUninit;
use std::{hint, slice};

use super::Stack;
use super::layout::{BLACK, Global, STRING_TYPE, Text};
use super::stack::api;
use super::value::Value;
use crate::text::{copy_bytes, same_bytes};

/// Longer strings cost more to copy than to intern.
const SHORT: usize = 256;
/// A longer chain is left to LuaJIT, which rehashes those that keep growing.
const LONGEST_WALK: usize = 6;

const WHITES: u8 = 0x03;
/// States of the collector.
const SWEEPING_STRINGS: u8 = 3;
const SWEEPING_OBJECTS: u8 = 4;
/// Set in the first link of a chain that has been rehashed after collisions.
const REHASHED: usize = 1;

/// Chains are swept this many at a time.
const CHUNK: usize = 256;
/// A table of up to this many is in the cache, and is swept in one go. A larger one would hold up the run.
const FEW_CHAINS: usize = 32 * 1024;

/// Where a string of this many bytes, which is at least one, belongs.
#[inline(always)]
fn hash(seed: u32, bytes: &[u8]) -> u32 {
    let len = bytes.len();
    // SAFETY: it is used only for four bytes or more, at places that leave room for four.
    let word = |at: usize| unsafe { bytes.as_ptr().add(at).cast::<u32>().read_unaligned() };
    let (mut a, last, mut b, extra) = match len {
        4.. => (word(0), word(len - 4), word(len / 2 - 2), word(len / 4 - 1)),
        _ => (bytes[0].into(), bytes[len - 1].into(), bytes[len / 2].into(), 0),
    };
    let mut h = (len as u32 ^ seed ^ last ^ b).wrapping_sub(b.rotate_left(14));
    b = b.wrapping_add(extra);
    a = (a ^ h).wrapping_sub(h.rotate_left(11));
    b = (b ^ a).wrapping_sub(a.rotate_left(25));
    h ^= b;
    h.wrapping_sub(b.rotate_left(16))
}

/// The text is followed by one to four zero bytes.
#[inline]
fn size_of_text(len: usize) -> usize {
    size_of::<Text>() + ((len + 4) & !3)
}

/// # Safety
/// `text` is a string that has not been freed.
#[inline(always)]
unsafe fn holds(text: *mut Text, bytes: &[u8]) -> bool {
    // SAFETY: its bytes follow it.
    same_bytes(unsafe { slice::from_raw_parts(text.add(1).cast(), (*text).len as usize) }, bytes)
}

enum Search {
    Found(*mut Text),
    Absent,
    GaveUp,
}

/// Looks past the head of a chain. A string that is found moves to the head, as it will probably be wanted again.
///
/// # Safety
/// `chain` is in the table of strings, and has not been rehashed.
#[inline(never)]
unsafe fn search_rest(chain: *mut *mut Text, hash: u32, bytes: &[u8]) -> Search {
    // SAFETY: every link leads to a string or is null.
    unsafe {
        let mut previous = *chain;
        for _ in 0..LONGEST_WALK {
            let Some(text) = previous.as_ref().map(|previous| previous.next).filter(|text| !text.is_null()) else {
                return Search::Absent;
            };
            if (*text).hash == hash && holds(text, bytes) {
                ((*previous).next, (*text).next, *chain) = ((*text).next, *chain, text);
                return Search::Found(text);
            }
            previous = text;
        }
    }
    Search::GaveUp
}

impl Global {
    #[inline(always)]
    fn is_dead(&self, text: &Text) -> bool {
        (text.colour ^ WHITES) & (self.collector.white ^ WHITES) == 0
    }
}

impl Stack<'_> {
    /// More than Lua can hold in a string ends the script, as the memory limit does.
    #[inline(never)]
    pub fn push_bytes(self, bytes: &[u8]) {
        match self.intern(bytes) {
            Some(text) => self.push_value(Value::of_text(text)),
            None => self.push_bytes_through_api(bytes),
        }
    }

    /// `table[position] = bytes`, for the table on top.
    #[inline(never)]
    pub fn set_item_to_bytes(self, position: i32, bytes: &[u8]) {
        if !self.intern(bytes).is_some_and(|text| self.store_item(-1, position, Value::of_text(text))) {
            self.set_item_to_bytes_through_api(position, bytes);
        }
    }

    #[inline(never)]
    fn set_item_to_bytes_through_api(self, position: i32, bytes: &[u8]) {
        self.push_bytes_through_api(bytes);
        self.set_item(-2, position);
    }

    #[inline(never)]
    fn push_bytes_through_api(self, bytes: &[u8]) {
        let fits = bytes.len() <= Self::LONGEST_STRING || self.check_memory(bytes.len()).is_ok();
        api!(self, lua_pushlstring_, bytes.as_ptr().cast(), if fits { bytes.len() } else { 0 });
        self.hurry_sweep();
    }

    /// Finds or adds a string, unless its chain is long or LuaJIT has other work to do.
    #[inline(always)]
    fn intern(self, bytes: &[u8]) -> Option<*mut Text> {
        if !(1..=SHORT).contains(&bytes.len()) {
            return None;
        }
        let global = self.global();
        // SAFETY: the state is live and Lua is not running. The table has `mask + 1` chains of live allocations, each
        // followed by its bytes. A new string is filled in as LuaJIT would, and nothing collects before it is pushed.
        unsafe {
            let hash = hash((*global).strings.seed as u32, bytes);
            let chain = (*global).strings.chains.add((hash & (*global).strings.mask) as usize);
            let head = *chain;
            if head.addr() & REHASHED != 0 {
                return None;
            }
            // Whether a chain is empty cannot be predicted, so an empty one is read as if it held one other string.
            let first = hint::select_unpredictable(head.is_null(), &raw mut (*global).empty_string, head);
            if (*first).hash == hash || !(*first).next.is_null() {
                if (*first).hash == hash && holds(first, bytes) {
                    return (!(*global).is_dead(&*first)).then_some(first);
                }
                match search_rest(chain, hash, bytes) {
                    Search::Found(text) => return (!(*global).is_dead(&*text)).then_some(text),
                    Search::GaveUp => return None,
                    Search::Absent => {}
                }
            }
            let (collector, strings) = (&mut (*global).collector, &mut (*global).strings);
            if collector.total >= collector.threshold || strings.count > strings.mask || strings.ids_left == 0 {
                return None;
            }
            let size = size_of_text(bytes.len());
            let text = self.context.heap.allocate_within_limit(size)?.cast::<Text>();
            let (colour, id, len) = (collector.white & WHITES, strings.next_id, bytes.len() as u32);
            text.write(Text { next: head, colour, kind: STRING_TYPE, flags: [0; 2], id, hash, len });
            text.byte_add(size - 4).cast::<u32>().write(0);
            copy_bytes(slice::from_raw_parts_mut(text.add(1).cast(), bytes.len()), bytes);
            *chain = text;
            collector.total += size;
            (strings.count, strings.next_id) = (strings.count + 1, id.wrapping_add(1));
            strings.ids_left -= 1;
            Some(text)
        }
    }

    /// If the collector has reached the strings, sweeps them for it.
    #[inline]
    pub(super) fn hurry_sweep(self) {
        // SAFETY: the state is live.
        if unsafe { (*self.global()).collector.state } == SWEEPING_STRINGS {
            self.sweep_strings();
        }
    }

    #[inline(never)]
    fn sweep_strings(self) {
        // SAFETY: the state is live and Lua is not running. In this phase the table keeps its size, and nothing can
        // reach a dead string.
        unsafe {
            let global = &mut *self.global();
            let (from, chains) = (global.collector.next_chain as usize, global.strings.mask as usize + 1);
            let to = if chains <= FEW_CHAINS { chains } else { chains.min(from + CHUNK) };
            let mut freed = 0;
            for start in (from..to).step_by(CHUNK) {
                freed += self.sweep_chains(global, global.strings.chains.add(start), CHUNK.min(to - start));
            }
            let collector = &mut global.collector;
            collector.total -= freed;
            collector.estimate = collector.estimate.saturating_sub(freed);
            collector.threshold = collector.threshold.saturating_sub(freed);
            collector.next_chain = to as u32;
            if to == chains {
                collector.state = SWEEPING_OBJECTS;
            }
        }
    }

    /// Takes one string from each chain in turn. Returns the bytes freed.
    ///
    /// # Safety
    /// As in `sweep_strings`; `first` starts `count` chains, at most [`CHUNK`].
    #[inline]
    unsafe fn sweep_chains(self, global: &mut Global, first: *mut *mut Text, count: usize) -> usize {
        let mut links = [MaybeUninit::<*mut *mut Text>::uninit(); CHUNK];
        let mut dead = [MaybeUninit::<*mut Text>::uninit(); CHUNK];
        let (mut open, mut freed) = (0, 0);
        // SAFETY: `links[..open]` and `dead[..found]` have been written, and each of those links leads to a string.
        unsafe {
            for link in (0..count).map(|chain| first.add(chain)) {
                links[open].write(link);
                open += usize::from((*link).addr() > REHASHED);
            }
            while open > 0 {
                let mut found = 0;
                for index in 0..std::mem::take(&mut open) {
                    let link = links[index].assume_init();
                    let (text, flag) = ((*link).map_addr(|at| at & !REHASHED), (*link).addr() & REHASHED);
                    let (is_dead, next) = (global.is_dead(&*text), (*text).next);
                    (*text).colour = (*text).colour & !(WHITES | BLACK) | global.collector.white & WHITES;
                    *link = hint::select_unpredictable(is_dead, next, text).map_addr(|at| at | flag);
                    links[open].write(hint::select_unpredictable(is_dead, link, &raw mut (*text).next));
                    open += usize::from(!next.is_null());
                    dead[found].write(text);
                    found += usize::from(is_dead);
                }
                global.strings.count -= found as u32;
                for text in dead[..found].iter().map(|text| text.assume_init()) {
                    let size = size_of_text((*text).len as usize);
                    self.context.heap.free(text.cast(), size);
                    freed += size;
                }
            }
        }
        freed
    }

    /// LuaJIT uses its count of strings only to size their table, which this keeps from shrinking below four times `extra`.
    pub(super) fn pad_string_count(self, extra: u32) {
        // SAFETY: the state is live.
        unsafe { (*self.global()).strings.count += extra }
    }

    /// Panics unless LuaJIT finds the strings that are made here.
    pub(super) fn verify_strings(self) {
        self.push_bytes_through_api(b"");
        // SAFETY: the state is live.
        let empty = unsafe { &mut (*self.global()).empty_string };
        assert!(self.value(-1) == Value::of_text(empty) && empty.next.is_null());
        self.pop(1);
        for len in 1..=64 {
            let text: Vec<u8> = (0..len).map(|at| (at * 37 + len) as u8 | 0x80).collect();
            self.push_bytes(&text);
            self.push_bytes_through_api(&text);
            assert!(self.value(-1) == self.value(-2), "LuaJIT's strings are as described here");
            self.pop(2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Lua;

    #[test]
    fn kept_strings_stay_themselves_while_others_are_swept() {
        let mut lua = Lua::new();
        let (stack, mut random) = (lua.stack(), fastrand::Rng::with_seed(1));
        let mut kept = vec![Vec::new(); 500];
        stack.push_table(kept.len(), 0);
        for _ in 0..300_000 {
            // Long ones differ only where the hash does not look, so that chains grow and are rehashed.
            let mut text = vec![b'x'; random.usize(1..80)];
            let at = if text.len() > 40 { 4 } else { random.usize(..text.len()) };
            text[at] = random.u8(..);
            stack.push_bytes(&text);
            assert_eq!(stack.bytes(-1), Some(&text[..]));
            let place = random.usize(..kept.len());
            stack.set_item(1, place as i32 + 1);
            kept[place] = text;
        }
        for (text, position) in kept.iter().zip(1..) {
            stack.get_item(1, position);
            stack.push_bytes_through_api(text);
            assert!(stack.value(-1) == stack.value(-2));
            stack.pop(2);
        }
        stack.collect_garbage().unwrap();
        assert!(stack.memory_used() < 512 << 10, "{}", stack.memory_used());
    }
}
