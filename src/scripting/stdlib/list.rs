//! How both encoders tell a list from a map.

use crate::scripting::luajit::{TableView, View};

/// A table whose keys are all whole numbers from 1 up.
pub(super) struct ListTable {
    pub count: usize,
    /// The greatest key. Redis keeps it in 32 bits, so one that overflows makes it forget those that came before.
    pub last_key: usize,
    pub has_overflowed: bool,
}

impl ListTable {
    #[inline]
    pub fn of(table: TableView) -> Option<Self> {
        let mut list = Self { count: 0, last_key: 0, has_overflowed: false };
        for (key, _) in table.hashed() {
            let View::Number(key @ 1.0..) = key.view() else { return None };
            if key as i32 as f64 == key {
                list.last_key = list.last_key.max(key as usize);
            } else if key.floor() == key {
                (list.last_key, list.has_overflowed) = (0, true);
            } else {
                return None;
            }
            list.count += 1;
        }
        let items = table.array();
        let last_listed = items.iter().rposition(|item| !item.is_nil()).map_or(0, |last| last + 1);
        list.count += items[..last_listed].iter().filter(|item| !item.is_nil()).count();
        if !list.has_overflowed {
            list.last_key = list.last_key.max(last_listed);
        }
        Some(list)
    }
}
