//! A set of slots, written as ranges: `0-5460,9000`.

use std::fmt;
use std::ops::{BitAnd, BitOr, RangeInclusive, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::SLOTS;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct SlotSet([u64; SLOTS as usize / 64]);

#[derive(Debug, thiserror::Error)]
#[error("slots are numbers from 0 to 16383, or ranges of them such as 0-5460")]
pub struct InvalidSlots;

impl SlotSet {
    pub const NONE: Self = Self([0; _]);
    pub const ALL: Self = Self([u64::MAX; _]);

    #[inline(always)]
    pub fn contains(&self, slot: u16) -> bool {
        self.0[usize::from(slot % SLOTS / 64)] >> (slot % 64) & 1 != 0
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::NONE
    }

    pub fn covers(&self, other: &Self) -> bool {
        (other - self).is_empty()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        !(self & other).is_empty()
    }

    /// In rising order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u16> {
        let words = self.0.iter().enumerate().filter(|(_, word)| **word != 0);
        words.flat_map(|(index, word)| {
            (0..64).filter(move |bit| word >> bit & 1 != 0).map(move |bit| index as u16 * 64 + bit)
        })
    }

    /// The runs of neighbouring slots, in rising order.
    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u16>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.first_from(end, 0)?;
            end = self.first_from(start, u64::MAX).unwrap_or(SLOTS);
            Some(start..=end - 1)
        })
    }

    /// The first slot from `from` on that is in the set, or with `flip` all ones, that is not.
    fn first_from(&self, from: u16, flip: u64) -> Option<u16> {
        let masks = std::iter::once(u64::MAX << (from % 64)).chain(std::iter::repeat(u64::MAX));
        let mut words = self.0.iter().enumerate().skip(usize::from(from / 64)).zip(masks);
        words.find_map(|((index, word), mask)| match (word ^ flip) & mask {
            0 => None,
            found => Some(index as u16 * 64 + found.trailing_zeros() as u16),
        })
    }

    fn combined(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|index| combine(self.0[index], other.0[index])))
    }
}

impl Default for SlotSet {
    fn default() -> Self {
        Self::NONE
    }
}

impl BitOr for &SlotSet {
    type Output = SlotSet;

    fn bitor(self, other: Self) -> SlotSet {
        self.combined(other, |ours, theirs| ours | theirs)
    }
}

impl BitAnd for &SlotSet {
    type Output = SlotSet;

    fn bitand(self, other: Self) -> SlotSet {
        self.combined(other, |ours, theirs| ours & theirs)
    }
}

impl Sub for &SlotSet {
    type Output = SlotSet;

    fn sub(self, other: Self) -> SlotSet {
        self.combined(other, |ours, theirs| ours & !theirs)
    }
}

/// Numbers that are no slot are left out.
impl Extend<u16> for SlotSet {
    fn extend<I: IntoIterator<Item = u16>>(&mut self, slots: I) {
        for slot in slots.into_iter().filter(|slot| *slot < SLOTS) {
            self.0[usize::from(slot / 64)] |= 1 << (slot % 64);
        }
    }
}

impl FromIterator<u16> for SlotSet {
    fn from_iter<I: IntoIterator<Item = u16>>(slots: I) -> Self {
        let mut set = Self::NONE;
        set.extend(slots);
        set
    }
}

/// Commas or spaces part the ranges.
impl FromStr for SlotSet {
    type Err = InvalidSlots;

    fn from_str(text: &str) -> Result<Self, InvalidSlots> {
        let mut set = Self::NONE;
        for range in text.split([',', ' ']).filter(|range| !range.is_empty()) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (first.parse::<u16>().or(Err(InvalidSlots))?, last.parse().or(Err(InvalidSlots))?);
            if first > last || last >= SLOTS {
                return Err(InvalidSlots);
            }
            for index in first / 64..=last / 64 {
                let (low, high) = (first.saturating_sub(index * 64), (last - index * 64).min(63));
                set.0[usize::from(index)] |= u64::MAX << low & u64::MAX >> (63 - high);
            }
        }
        Ok(set)
    }
}

impl fmt::Display for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.ranges().enumerate().try_for_each(|(index, range)| {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, range.start())?;
            if range.start() == range.end() { Ok(()) } else { write!(f, "-{}", range.end()) }
        })
    }
}

impl fmt::Debug for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

impl From<SlotSet> for String {
    fn from(slots: SlotSet) -> Self {
        slots.to_string()
    }
}

impl TryFrom<String> for SlotSet {
    type Error = InvalidSlots;

    fn try_from(text: String) -> Result<Self, InvalidSlots> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_set_is_read_back_from_its_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let run = |_| [random.u16(..SLOTS), random.u16(..200)];
            let set: SlotSet = (0..20).map(run).flat_map(|[first, len]| first..first + len).collect();
            assert!(set.iter().eq(set.ranges().flatten()) && set.iter().count() == set.len());
            assert_eq!(set.to_string().parse::<SlotSet>().unwrap(), set);
        }
        assert_eq!((SlotSet::ALL.to_string(), SlotSet::NONE.to_string()), ("0-16383".into(), String::new()));
        assert_eq!("7 3-5,6,16383".parse::<SlotSet>().unwrap().to_string(), "3-7,16383");
        for text in ["16384", "5-4", "-1", "1-", "a", "1-2-3"] {
            assert!(text.parse::<SlotSet>().is_err(), "{text}");
        }
    }
}
