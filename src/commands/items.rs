//! Answering with the items of a collection.

use crate::protocol::Reply;
use crate::store::Item;

pub trait ItemReply: Reply {
    #[inline(always)]
    fn item(&mut self, item: Item) {
        item.with(|text| self.bulk(text));
    }

    #[inline(always)]
    fn item_or_null(&mut self, item: Option<Item>) {
        match item {
            Some(item) => self.item(item),
            None => self.null(),
        }
    }
}

impl ItemReply for dyn Reply + '_ {}
