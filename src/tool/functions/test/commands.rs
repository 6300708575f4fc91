//! Takes a spec's `redis.call` to the bench, and the reply back.

use std::cell::RefCell;
use std::sync::Arc;

use redis::Value;

use super::bench::Bench;
use crate::protocol::{Args, Error, Reply};
use crate::scripting::{Alarm, Host, Propagation};
use crate::tool::reply::status_text;

pub struct SpecHost<'a>(pub &'a RefCell<Bench>);

impl Host for SpecHost<'_> {
    fn call(&mut self, args: Args, reply: &mut dyn Reply) -> Result<usize, Error> {
        // A function answers only in RESP, so the engine cannot be given `reply` itself.
        let value = self.0.borrow_mut().call(args, reply.protocol())?;
        pass_on(&value, reply);
        Ok(0)
    }

    fn is_allowed(&mut self, args: Args) -> Result<bool, Error> {
        self.0.borrow_mut().engine.is_allowed(args)
    }

    fn prefetch(&mut self, _: &[[&[u8]; 3]]) {}

    fn set_propagation(&mut self, _: Propagation) {}

    fn running_long(&mut self, _: &Arc<Alarm>, _: u64) {}
}

fn pass_on(value: &Value, reply: &mut dyn Reply) {
    match value {
        Value::Nil => reply.null(),
        Value::Int(number) => reply.integer(*number),
        Value::Double(number) => reply.double(*number),
        Value::Boolean(truth) => reply.boolean(*truth),
        Value::BigNumber(digits) => reply.big_number(digits),
        Value::BulkString(bytes) => reply.bulk(bytes),
        Value::VerbatimString { format, text } => {
            reply.verbatim(format.to_string().as_bytes().try_into().unwrap_or(*b"txt"), text.as_bytes());
        }
        Value::Array(items) | Value::Set(items) => {
            if matches!(value, Value::Set(_)) {
                reply.set(items.len())
            } else {
                reply.array(items.len())
            }
            items.iter().for_each(|item| pass_on(item, reply));
        }
        Value::Map(pairs) => {
            reply.map(pairs.len());
            pairs.iter().flat_map(|(name, field)| [name, field]).for_each(|item| pass_on(item, reply));
        }
        Value::ServerError(_) => reply.error(&Error::new(status_text(value))),
        _ => reply.status(status_text(value).as_bytes()),
    }
}
