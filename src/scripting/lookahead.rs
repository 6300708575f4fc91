//! Fetches ahead for a script that gets a list and then calls a command for each of its items.
//!
//! Such a loop would wait for one cache miss after another. When a call's key or field holds the list's first item, the
//! same call is guessed for the next items, and the host starts loading what those would need. A wrong guess only
//! wastes a little time.

use arrayvec::ArrayVec;

use super::Host;
use super::luajit::{Stack, ValueRef, View};
use crate::protocol::Args;

/// Items that are guessed at a time.
const BATCH: usize = 16;
const LEAST_ITEMS: usize = 4;
const LONGEST_NAME: usize = 96;
/// The calls that are searched for the first item, and for the first of each later batch.
const FIRST_TRIES: u16 = 2;
const LATER_TRIES: u16 = 8 * BATCH as u16;

#[derive(Clone, Copy, Default)]
#[repr(align(8))]
pub(super) struct Lookahead {
    /// Where the item that is looked for stands in the list.
    position: u32,
    /// 2 for a list of pairs, and 0 while there is no list.
    stride: u16,
    tries_left: u16,
}

impl Lookahead {
    #[inline]
    pub fn is_following(self) -> bool {
        self.stride != 0
    }
}

/// Follows the reply on top of the stack: a list of `len` items or pairs, that is yet to be filled.
#[inline]
pub(super) fn follow(stack: Stack, len: usize, stride: u16) {
    // Inside a loop that is being served, lists are that loop's replies.
    let known = stack.lookahead().get();
    if len >= LEAST_ITEMS && (known.tries_left == 0 || known.position == 1) {
        stack.note_list();
        stack.lookahead().set(Lookahead { position: 1, stride, tries_left: FIRST_TRIES });
    }
}

/// Comes before each call.
#[inline(always)]
pub(super) fn consider(stack: Stack, host: &mut dyn Host, args: Args) {
    if stack.lookahead().get().tries_left > 0 {
        stack.read_noted_list(|list| search(stack, list, host, args));
    }
}

#[inline(never)]
fn search(stack: Stack, list: View, host: &mut dyn Host, args: Args) {
    let Lookahead { position, stride, tries_left } = stack.lookahead().get();
    stack.lookahead().set(Lookahead { position, stride, tries_left: tries_left - 1 });
    let View::Table(list) = list else { return };
    let mut items = list.array().iter().skip(position as usize - 1).step_by(stride.into()).map_while(name_in);
    let Some(item) = items.next() else { return };
    let Some((changing, start)) = (1..args.len().min(3)).find_map(|index| Some((index, find(args[index], item)?)))
    else {
        return;
    };
    let (before, after) = (&args[changing][..start], &args[changing][start + item.len()..]);

    let (mut text, mut spans) = (ArrayVec::<u8, { BATCH * 2 * LONGEST_NAME }>::new(), ArrayVec::<_, BATCH>::new());
    for item in items.take(BATCH) {
        let start = text.len();
        for part in [before, item, after].into_iter().filter(|part| !part.is_empty()) {
            text.try_extend_from_slice(part).expect("there is room for the longest names");
        }
        spans.push(start..text.len());
    }
    let mut guesses = [[args[0], args[1], args.get(2).copied().unwrap_or_default()]; BATCH];
    guesses.iter_mut().zip(&spans).for_each(|(guess, span)| guess[changing] = &text[span.clone()]);
    host.prefetch(&guesses[..spans.len()]);

    let position = position + (BATCH * usize::from(stride)) as u32;
    stack.lookahead().set(Lookahead { position, stride, tries_left: if spans.is_full() { LATER_TRIES } else { 0 } });
}

#[inline]
fn name_in<'a>(slot: &ValueRef<'a>) -> Option<&'a [u8]> {
    match slot.view() {
        View::String(name) if (1..=LONGEST_NAME).contains(&name.len()) => Some(name),
        _ => None,
    }
}

/// Where `item` last starts in a name that is not too long, unless that is in the middle of a number.
#[inline]
fn find(name: &[u8], item: &[u8]) -> Option<usize> {
    let is_it = |part: &[u8]| part[0] == item[0] && crate::text::same_bytes(part, item);
    let start = (name.len() <= LONGEST_NAME).then(|| name.windows(item.len()).rposition(is_it))??;
    let is_digit = |at: usize| name.get(at).is_some_and(u8::is_ascii_digit);
    (!is_digit(start.wrapping_sub(1)) && !is_digit(start + item.len())).then_some(start)
}
