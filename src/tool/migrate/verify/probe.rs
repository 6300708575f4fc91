//! One bounded read of a key, and its answer in a form that equal servers agree on.

use redis::{Cmd, Value, cmd};

use crate::protocol::preview::quoted;

pub type Bytes = Vec<u8>;

#[derive(Clone, Copy, PartialEq)]
pub enum MemberType {
    Hash,
    Set,
    SortedSet,
}

impl MemberType {
    pub fn scan(self, key: &[u8], cursor: u64, count: usize) -> Cmd {
        let name = match self {
            Self::Hash => "HSCAN",
            Self::Set => "SSCAN",
            Self::SortedSet => "ZSCAN",
        };
        cmd(name).arg(key).arg(cursor).arg("COUNT").arg(count).clone()
    }

    /// The cursor of a scan's reply, and its members with their values, in order.
    pub fn page(self, reply: Value) -> (u64, Vec<(Bytes, Bytes)>) {
        let (cursor, items): (u64, Vec<Bytes>) = redis::from_redis_value(reply).unwrap_or_default();
        let mut items = items.into_iter();
        let mut member = || match self {
            Self::Set => Some((items.next()?, Bytes::new())),
            Self::Hash => items.next().zip(items.next()),
            Self::SortedSet => Some((items.next()?, score(&items.next()?))),
        };
        let mut members: Vec<_> = std::iter::from_fn(&mut member).collect();
        members.sort();
        (cursor, members)
    }
}

/// Servers spell the same score in different ways.
fn score(text: &[u8]) -> Bytes {
    fast_float2::parse::<f64, _>(text).map_or_else(|_| text.to_vec(), |score| (score + 0.0).to_be_bytes().to_vec())
}

#[derive(Clone)]
pub enum Part {
    Type,
    Deadline,
    /// A string's bytes, from a start and for a length. So too a list's items.
    Text(usize, usize),
    Items(usize, usize),
    Members(MemberType, Vec<Bytes>),
    FieldDeadlines(Vec<Bytes>),
    StreamCounters,
    Groups,
    Consumers(Bytes),
    /// A stream's entries or, with a group, those that are pending there.
    Ids {
        group: Option<Bytes>,
        from: Bytes,
        to: Bytes,
        count: usize,
    },
}

#[derive(Clone)]
pub struct Probe {
    pub key: Bytes,
    pub part: Part,
}

/// For the parts that name members, it has one item for each.
#[derive(Clone, Default)]
pub struct Answer {
    pub items: Vec<Value>,
}

impl Probe {
    pub fn new(key: &[u8], part: Part) -> Self {
        Self { key: key.to_vec(), part }
    }

    pub fn command(&self) -> Cmd {
        let on_key = |name: &str| {
            let mut command = Cmd::new();
            command.arg(Vec::from_iter(name.split(' '))).arg(&self.key);
            command
        };
        match &self.part {
            Part::Type => on_key("TYPE"),
            Part::Deadline => on_key("PEXPIRETIME"),
            Part::Text(start, length) => on_key("GETRANGE").arg(start).arg(start + length - 1).take(),
            Part::Items(start, length) => on_key("LRANGE").arg(start).arg(start + length - 1).take(),
            Part::Members(MemberType::Hash, names) => on_key("HMGET").arg(names).take(),
            Part::Members(MemberType::Set, names) => on_key("SMISMEMBER").arg(names).take(),
            Part::Members(MemberType::SortedSet, names) => on_key("ZMSCORE").arg(names).take(),
            Part::FieldDeadlines(names) => on_key("HPEXPIRETIME").arg("FIELDS").arg(names.len()).arg(names).take(),
            Part::StreamCounters => on_key("XINFO STREAM"),
            Part::Groups => on_key("XINFO GROUPS"),
            Part::Consumers(group) => on_key("XINFO CONSUMERS").arg(group).take(),
            Part::Ids { group: None, from, to, count } => {
                on_key("XRANGE").arg(from).arg(to).arg("COUNT").arg(count).take()
            }
            Part::Ids { group: Some(group), from, to, count } => {
                on_key("XPENDING").arg(group).arg(from).arg(to).arg(count).take()
            }
        }
    }

    /// Leaves out what replication does not carry: times of contact, counts of deliveries, idle consumers and caches.
    pub fn answer(&self, reply: Value) -> Answer {
        let items = match (&self.part, reply) {
            (Part::FieldDeadlines(names), Value::Nil) => vec![Value::Int(-1); names.len()],
            (Part::Members(_, names), Value::Nil) => vec![Value::Nil; names.len()],
            (_, Value::Nil) => Vec::new(),
            (Part::Text(0, _), Value::BulkString(mut text)) => {
                if let Some(cached_count) = text.starts_with(b"HYLL").then(|| text.get_mut(8..16)).flatten() {
                    cached_count.fill(0);
                }
                vec![Value::BulkString(text)]
            }
            (Part::StreamCounters, info) => {
                pick(&info, &["length", "last-generated-id", "max-deleted-entry-id", "entries-added"])
            }
            (part, Value::Array(items)) => items.into_iter().filter_map(|item| part.essence_of(item)).collect(),
            (_, single) => vec![single],
        };
        Answer { items }
    }

    /// `slack` is how many milliseconds two deadlines may be apart.
    pub fn agrees(&self, left: &Answer, right: &Answer, slack: u64) -> bool {
        left.items.len() == right.items.len()
            && left.items.iter().zip(&right.items).all(|(left, right)| self.part.agrees(left, right, slack))
    }

    /// Keeps only the members that the answers disagree on, here and in the answers.
    pub fn narrow(&mut self, [left, right]: &mut [Answer; 2], slack: u64) {
        let pairs = left.items.iter().zip(&right.items);
        let keep: Vec<_> = pairs.map(|(left, right)| !self.part.agrees(left, right, slack)).collect();
        if let Part::Members(_, names) | Part::FieldDeadlines(names) = &mut self.part {
            retain(names, &keep);
            retain(&mut left.items, &keep);
            retain(&mut right.items, &keep);
        }
    }

    /// What differs. It names no value.
    pub fn describe(&self, [left, right]: &[Answer; 2]) -> String {
        let pairs = left.items.iter().zip(&right.items);
        let first = pairs.take_while(|(left, right)| left == right).count();
        let both = |show: fn(&Value) -> String| [left, right].map(|it| it.items.first().map(show).unwrap_or_default());
        match &self.part {
            Part::Type => match both(crate::tool::reply::status_text) {
                [_, right] if right == "none" => "only in A".into(),
                [left, _] if left == "none" => "only in B".into(),
                [left, right] => format!("type {left} in A, {right} in B"),
            },
            Part::Deadline => {
                let [left, right] = both(|deadline| match deadline {
                    Value::Int(millis @ 0..) => {
                        jiff::Timestamp::from_millisecond(*millis).map_or(millis.to_string(), |it| it.to_string())
                    }
                    _ => "never".into(),
                });
                format!("TTL: expires {left} in A, {right} in B")
            }
            Part::Text(..) => "value".into(),
            Part::Items(start, _) => format!("item {}", start + first),
            Part::Members(MemberType::Hash, names) => format!("field {}", shown(&names[0])),
            Part::Members(_, names) => format!("member {}", shown(&names[0])),
            Part::FieldDeadlines(names) => format!("TTL of field {}", shown(&names[0])),
            Part::StreamCounters => "the stream's length or ids".into(),
            Part::Groups => "consumer groups".into(),
            Part::Consumers(group) => format!("consumers of group {}", shown(group)),
            Part::Ids { group: None, .. } => "stream entries".into(),
            Part::Ids { group: Some(group), .. } => format!("pending entries of group {}", shown(group)),
        }
    }
}

impl Part {
    fn essence_of(&self, item: Value) -> Option<Value> {
        Some(match (self, item) {
            (Self::Members(MemberType::SortedSet, _), Value::BulkString(text)) => Value::BulkString(score(&text)),
            (Self::FieldDeadlines(_), Value::Int(deadline)) => Value::Int(deadline.max(-1)),
            (Self::Groups, group) => Value::Array(pick(&group, &["name", "last-delivered-id"])),
            (Self::Consumers(_), consumer) if pick(&consumer, &["pending"]) == [Value::Int(0)] => return None,
            (Self::Consumers(_), consumer) => Value::Array(pick(&consumer, &["name", "pending"])),
            (Self::Ids { group: Some(_), .. }, Value::Array(mut pending)) => {
                pending.truncate(2);
                Value::Array(pending)
            }
            (_, item) => item,
        })
    }

    fn agrees(&self, left: &Value, right: &Value, slack: u64) -> bool {
        match (self, left, right) {
            (Self::Deadline | Self::FieldDeadlines(_), Value::Int(left @ 0..), Value::Int(right @ 0..)) => {
                left.abs_diff(*right) <= slack
            }
            _ => left == right,
        }
    }
}

impl Answer {
    /// The first word of each item: the ids of entries, or the names of groups.
    pub fn heads(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.items.iter().filter_map(|item| match item.as_sequence()?.first()? {
            Value::BulkString(head) => Some(&head[..]),
            _ => None,
        })
    }

    pub fn bytes(&self) -> usize {
        self.items.iter().map(bytes_in).sum()
    }
}

/// About the memory that a reply takes.
pub fn bytes_in(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::BulkString(bytes) => bytes.len(),
            Value::Array(items) => items.iter().map(bytes_in).sum(),
            _ => 0,
        }
}

fn retain<T>(items: &mut Vec<T>, keep: &[bool]) {
    let mut keep = keep.iter();
    items.retain(|_| keep.next() == Some(&true));
}

fn pick(record: &Value, names: &[&str]) -> Vec<Value> {
    let is_named = |name: &Value, wanted: &str| matches!(name, Value::BulkString(name) if name == wanted.as_bytes());
    let field = |wanted| record.as_map_iter()?.find(|(name, _)| is_named(name, wanted)).map(|(_, value)| value.clone());
    names.iter().map(|name| field(name).unwrap_or_default()).collect()
}

/// A name in quotes, cut if it would fill the screen.
pub fn shown(name: &[u8]) -> String {
    const LONGEST: usize = 1024;
    if name.len() > LONGEST { quoted(&name[..LONGEST]) + "..." } else { quoted(name) }
}
