//! What Rust keeps beside a Lua state.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::held::Held;
use super::lists::ListPool;
use super::memory::LuaHeap;
use super::mirror::Value;
use super::pinned::WORDS;
use super::{Alarm, Stack, Stop};
use crate::config::KeyOrder;
use crate::protocol::Protocol;
use crate::scripting::Host;
use crate::scripting::lookahead::Lookahead;

pub(super) struct LuaContext {
    /// Differs for every state that the process makes.
    pub id: u64,
    pub key_order: KeyOrder,
    pub heap: LuaHeap,
    pub held: Held,
    pub pool: ListPool,
    /// A table in which LuaJIT keeps the layouts of decoded objects.
    pub shapes: Cell<Value>,
    pub lookahead: Cell<Lookahead>,
    /// Lua code is running, with no Rust frame between it and the nearest protected call.
    pub may_raise: Cell<bool>,
    /// How many protected calls are under way.
    pub depth: Cell<u32>,
    pub alarm: Arc<Alarm>,
    pub stop: Cell<Option<Stop>>,
    pub deadline: Cell<Option<Instant>>,
    pub host: Cell<Option<NonNull<dyn Host>>>,
    pub protocol: Cell<Protocol>,
    pub words: [Cell<Value>; WORDS.len()],
    /// Only ever added to, so a reference into a box lasts as long as the state.
    pub attached: RefCell<Vec<(TypeId, Box<dyn Any + Send>)>>,
}

impl LuaContext {
    pub fn new(key_order: KeyOrder) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            id: MADE.fetch_add(1, Relaxed),
            key_order,
            heap: LuaHeap::new(),
            held: Held::default(),
            pool: ListPool::new(),
            shapes: Cell::new(Value::NIL),
            lookahead: Cell::default(),
            may_raise: Cell::new(false),
            depth: Cell::new(0),
            alarm: Arc::default(),
            stop: Cell::new(None),
            deadline: Cell::new(None),
            host: Cell::new(None),
            protocol: Cell::default(),
            words: [const { Cell::new(Value::NIL) }; WORDS.len()],
            attached: RefCell::default(),
        }
    }
}

impl Stack<'_> {
    /// Lets native functions reach `host` while `run` lasts.
    #[inline(always)]
    pub fn lend_host<T>(self, host: &mut dyn Host, run: impl FnOnce() -> T) -> T {
        struct Loan<'a>(&'a LuaContext);
        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                self.0.host.set(None);
            }
        }
        // SAFETY: only the lifetime changes, and the loan ends before the borrow does.
        let host = unsafe { std::mem::transmute::<NonNull<dyn Host + '_>, NonNull<dyn Host>>(NonNull::from(host)) };
        self.context.host.set(Some(host));
        let _loan = Loan(self.context);
        run()
    }

    /// `None` when no host is lent, or it is in use already.
    #[inline(always)]
    pub fn with_host<T>(self, visit: impl FnOnce(&mut dyn Host) -> T) -> Option<T> {
        let mut host = self.context.host.take()?;
        // SAFETY: the loan is under way, and the pointer is out of its cell while the reference lasts.
        let result = visit(unsafe { host.as_mut() });
        self.context.host.set(Some(host));
        Some(result)
    }

    #[inline]
    pub fn lookahead(&self) -> &Cell<Lookahead> {
        &self.context.lookahead
    }

    /// The server whose tables this state's are laid out like.
    #[inline]
    pub fn key_order(self) -> KeyOrder {
        self.context.key_order
    }

    /// The shapes in which this run sees replies.
    #[inline]
    pub fn protocol(self) -> Protocol {
        self.context.protocol.get()
    }

    #[inline]
    pub fn set_protocol(self, protocol: Protocol) {
        self.context.protocol.set(protocol);
    }
}
