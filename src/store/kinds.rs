//! The types of value, and what the store needs to know of each.

use super::Record;
use super::members::Buckets;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
}

impl Kind {
    pub const ALL: [Self; 6] = [Self::String, Self::List, Self::Set, Self::SortedSet, Self::Hash, Self::Stream];

    #[inline]
    pub(super) fn from_tag(tag: u8) -> Self {
        match tag {
            0 => Self::String,
            1 => Self::List,
            2 => Self::Set,
            3 => Self::SortedSet,
            4 => Self::Hash,
            _ => Self::Stream,
        }
    }

    /// The name that `TYPE` gives.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Hash => "hash",
            Self::Stream => "stream",
        }
    }
}

/// Names a type in `get::<T>` and `edit::<T>`. Its writes are methods of `Editor<T>`.
pub trait Type {
    const KIND: Kind;
    type View<'a>;

    /// Reads a record of this kind. Parts with a deadline before `horizon` are overdue.
    fn view(record: &Record, horizon: u64) -> Self::View<'_>;
}

/// The form that a collection takes when it is too big to pack.
///
/// A clone must share its chunks, and a write must copy only those it touches: snapshots and `COPY` rely on it.
pub trait Collection: Clone + Send + Sync {
    /// What reverses one change. Keep it within 24 bytes.
    type Undo: Send + Sync;

    /// `bytes` are those that were saved with the step.
    fn undo(&mut self, step: Self::Undo, bytes: &[u8]);

    /// About how many allocations dropping it would free.
    fn allocations(&self) -> usize;

    /// About how many bytes it holds. Must not visit every item.
    fn memory(&self) -> usize;

    /// Calls [`Record::relocate`] on some of its records, from a cursor that starts at 0, and returns the next unless it
    /// has done them all. It may have changed since the last call. What a snapshot shares is to be left alone.
    fn relocate(&mut self, _from: usize) -> Option<usize> {
        None
    }

    /// Its members by name, for types that keep such a table, so that they can be prefetched.
    fn by_name(&self) -> Option<&Buckets> {
        None
    }

    /// The earliest deadline of any part, for types whose parts expire.
    fn next_deadline(&self) -> Option<u64> {
        None
    }
}

/// Finds one collection type inside [`Large`].
pub trait LargeVariant: Collection + Into<Large> {
    fn of(large: &Large) -> Option<&Self>;
    fn of_mut(large: &mut Large) -> Option<&mut Self>;
    fn wrap(step: Self::Undo) -> LargeUndo;
}

macro_rules! large_collections {
    ($($kind:ident($collection:ty),)*) => {
        #[derive(Clone)]
        pub enum Large {
            $($kind($collection),)*
        }

        pub enum LargeUndo {
            $($kind(<$collection as Collection>::Undo),)*
        }

        impl Large {
            pub fn kind(&self) -> Kind {
                match *self { $(Self::$kind(_) => Kind::$kind,)* }
            }

            pub fn allocations(&self) -> usize {
                match *self { $(Self::$kind(ref collection) => collection.allocations(),)* }
            }

            pub fn memory(&self) -> usize {
                match *self { $(Self::$kind(ref collection) => collection.memory(),)* }
            }

            #[inline]
            pub fn by_name(&self) -> Option<&Buckets> {
                match *self { $(Self::$kind(ref collection) => collection.by_name(),)* }
            }

            pub(super) fn relocate(&mut self, from: usize) -> Option<usize> {
                match *self { $(Self::$kind(ref mut collection) => collection.relocate(from),)* }
            }

            pub(super) fn undo(&mut self, step: LargeUndo, bytes: &[u8]) {
                match step {
                    $(LargeUndo::$kind(step) => {
                        <$collection>::of_mut(self).expect("steps are undone in order").undo(step, bytes)
                    })*
                }
            }
        }

        $(impl From<$collection> for Large {
            fn from(collection: $collection) -> Self {
                Self::$kind(collection)
            }
        }

        impl LargeVariant for $collection {
            #[inline]
            fn of(large: &Large) -> Option<&Self> {
                if let Large::$kind(collection) = large { Some(collection) } else { None }
            }

            #[inline]
            fn of_mut(large: &mut Large) -> Option<&mut Self> {
                if let Large::$kind(collection) = large { Some(collection) } else { None }
            }

            #[inline]
            fn wrap(step: Self::Undo) -> LargeUndo {
                LargeUndo::$kind(step)
            }
        })*
    };
}

large_collections! {
    Hash(super::hash::LargeHash),
    List(super::list::Chunks),
    Set(super::set::LargeSet),
    SortedSet(super::sorted_set::LargeSortedSet),
    Stream(super::stream::Stream),
    String(super::string::LongString),
}

impl Record {
    /// The collection, if this record holds the large form of that type.
    #[inline]
    pub fn collection<C: LargeVariant>(&self) -> Option<&C> {
        C::of(self.as_large()?)
    }
}
