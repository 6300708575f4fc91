//! Reading a database on both servers, in pieces of bounded size.

use anyhow::{Result, bail};
use redis::Value;

use super::VerifyFindings;
use super::pair::ServerPair;
use super::probe::{Answer, Bytes, MemberType, Part, Probe, bytes_in, shown};
use super::suspects::Suspects;
use crate::tool::reply::status_text;

/// What one request should bring.
const PAGE_BYTES: usize = 1 << 20;
/// Of each key in a batch, so much is read at first. For most that is all.
const FIRST_BYTES: usize = 16 << 10;
const FIRST_ITEMS: usize = 32;

/// How many items to ask for, going by the size of the last ones.
#[derive(Clone, Copy)]
struct Pace(usize);

impl Pace {
    fn adapt(&mut self, bytes: usize) {
        self.0 = (self.0 * PAGE_BYTES / bytes.max(1)).clamp(1, (self.0 * 4).min(1000));
    }
}

#[derive(Clone, Copy)]
enum ValueShape {
    Text,
    List,
    Stream,
    Members(MemberType),
}

pub struct Walk<'a> {
    pair: &'a mut ServerPair,
    findings: &'a mut VerifyFindings,
    db: u32,
    suspects: Suspects,
}

impl<'a> Walk<'a> {
    pub fn new(pair: &'a mut ServerPair, findings: &'a mut VerifyFindings, db: u32) -> Self {
        Self { pair, findings, db, suspects: Suspects::default() }
    }

    /// Compares A's keys, and then looks for those that only B has.
    pub fn run(mut self, is_covered: impl Fn(&[u8]) -> bool) -> Result<()> {
        for side in [0, 1] {
            let (mut cursor, mut pace) = (Some(0), Pace(4));
            while let Some(mut keys) = self.pair.servers[side].scan(&mut cursor, pace.0)? {
                self.findings.progress.inc(keys.len() as u64);
                keys.retain(|key| is_covered(key));
                let names: usize = keys.iter().map(Vec::len).sum();
                if side == 0 {
                    self.findings.keys += keys.len() as u64;
                    pace.adapt(names + self.compare_keys(&keys)?);
                } else {
                    self.compare(keys.iter().map(|key| Probe::new(key, Part::Type)).collect())?;
                    pace.adapt(names);
                }
            }
        }
        self.settle()
    }

    fn settle(&mut self) -> Result<()> {
        self.suspects.settle(self.pair)?.into_iter().for_each(|(key, it)| self.findings.add_key(self.db, &key, it));
        Ok(())
    }

    /// Gives both answers to each probe.
    fn compare(&mut self, probes: Vec<Probe>) -> Result<Vec<[Answer; 2]>> {
        let answers = self.pair.answers(&probes)?;
        for (probe, answers) in probes.into_iter().zip(&answers) {
            if !probe.agrees(&answers[0], &answers[1], self.pair.slack) {
                self.suspects.consider(probe, answers.clone(), self.pair.slack);
            }
        }
        if self.suspects.is_full() {
            self.settle()?;
        }
        Ok(answers)
    }

    fn compare_one(&mut self, key: &[u8], part: Part) -> Result<[Answer; 2]> {
        Ok(self.compare(vec![Probe::new(key, part)])?.remove(0))
    }

    /// Returns how many bytes the first pieces came to.
    fn compare_keys(&mut self, keys: &[Bytes]) -> Result<usize> {
        let types = self.compare(keys.iter().map(|key| Probe::new(key, Part::Type)).collect())?;
        let mut shaped = Vec::new();
        for (key, [left, right]) in keys.iter().zip(types).filter(|(_, [left, right])| left.items == right.items) {
            let shape = match left.items.first().or(right.items.first()).map(status_text).unwrap_or_default().as_str() {
                "none" => continue,
                "string" => ValueShape::Text,
                "list" => ValueShape::List,
                "stream" => ValueShape::Stream,
                "hash" => ValueShape::Members(MemberType::Hash),
                "set" => ValueShape::Members(MemberType::Set),
                "zset" => ValueShape::Members(MemberType::SortedSet),
                other => bail!("{} has the type {other}, which cannot be compared", shown(key)),
            };
            shaped.push((&key[..], shape));
        }
        self.compare(shaped.iter().map(|(key, _)| Probe::new(key, Part::Deadline)).collect())?;
        let bytes = self.compare_sequences(&shaped)? + self.compare_collections(&shaped)?;
        let mut streams = shaped.iter().filter(|(_, shape)| matches!(shape, ValueShape::Stream));
        streams.try_for_each(|(key, _)| self.compare_stream(key))?;
        Ok(bytes)
    }

    fn compare_sequences(&mut self, keys: &[(&[u8], ValueShape)]) -> Result<usize> {
        let first = |(key, shape): &(&[u8], ValueShape)| match shape {
            ValueShape::Text => Some(Probe::new(key, Part::Text(0, FIRST_BYTES))),
            ValueShape::List => Some(Probe::new(key, Part::Items(0, FIRST_ITEMS))),
            _ => None,
        };
        let (probes, mut bytes) = (Vec::from_iter(keys.iter().filter_map(first)), 0);
        for (Probe { key, mut part }, mut answers) in probes.clone().into_iter().zip(self.compare(probes)?) {
            bytes += largest(&answers);
            while let Some(next) = next_page(&part, &answers).filter(|_| !self.findings.differs(self.db, &key)) {
                answers = self.compare_one(&key, next.clone())?;
                part = next;
            }
        }
        Ok(bytes)
    }

    fn compare_collections(&mut self, keys: &[(&[u8], ValueShape)]) -> Result<usize> {
        let members = keys.iter().filter_map(|(key, shape)| match shape {
            ValueShape::Members(kind) => Some((*key, *kind)),
            _ => None,
        });
        let scans = || members.clone().map(|(key, kind)| kind.scan(key, 0, FIRST_ITEMS));
        let (left, right) = (self.pair.ask(0, scans())?, self.pair.ask(1, scans())?);
        let (bytes, mut deadlines) = (left.iter().chain(&right).map(bytes_in).sum::<usize>() / 2, Vec::new());
        for ((key, kind), (left, right)) in members.zip(left.into_iter().zip(right)) {
            match (kind.page(left), kind.page(right)) {
                ((0, left), (0, right)) if left == right => {
                    let names = Vec::from_iter(left.into_iter().map(|(name, _)| name));
                    if kind == MemberType::Hash && !names.is_empty() {
                        deadlines.push(Probe::new(key, Part::FieldDeadlines(names)));
                    }
                }
                _ => [0, 1].into_iter().try_for_each(|side| self.compare_members_of(side, key, kind))?,
            }
        }
        self.compare(deadlines)?;
        Ok(bytes)
    }

    /// Servers scan in orders of their own, so each member of one side is looked up by name on both.
    fn compare_members_of(&mut self, side: usize, key: &[u8], kind: MemberType) -> Result<()> {
        let (mut cursor, mut pace) = (0, Pace(FIRST_ITEMS));
        while !self.findings.differs(self.db, key) {
            let reply = self.pair.ask(side, [kind.scan(key, cursor, pace.0)])?.remove(0);
            pace.adapt(bytes_in(&reply));
            let (next, members) = kind.page(reply);
            let names = Vec::from_iter(members.into_iter().map(|(name, _)| name));
            if !names.is_empty() {
                let deadlines = (kind == MemberType::Hash && side == 0).then(|| Part::FieldDeadlines(names.clone()));
                let parts = [Part::Members(kind, names)].into_iter().chain(deadlines);
                self.compare(parts.map(|part| Probe::new(key, part)).collect())?;
            }
            if next == 0 {
                break;
            }
            cursor = next;
        }
        Ok(())
    }

    fn compare_stream(&mut self, key: &[u8]) -> Result<()> {
        let answers = self.compare(vec![Probe::new(key, Part::StreamCounters), Probe::new(key, Part::Groups)])?;
        // Later entries are writes made since, and would keep the walk from ever ending.
        let Some(Value::BulkString(last)) = answers[0][0].items.get(1) else { return Ok(()) };
        self.compare_ids(key, None, last)?;
        for group in answers[1][0].heads() {
            self.compare_one(key, Part::Consumers(group.to_vec()))?;
            self.compare_ids(key, Some(group), last)?;
        }
        Ok(())
    }

    /// A page ends at an id of A's, so that it stays the same page while the stream is trimmed.
    fn compare_ids(&mut self, key: &[u8], group: Option<&[u8]>, last: &[u8]) -> Result<()> {
        let (mut from, mut pace) = (b"-".to_vec(), Pace(FIRST_ITEMS));
        while !self.findings.differs(self.db, key) {
            let page = |to: &[u8], count| {
                Probe::new(key, Part::Ids { group: group.map(Vec::from), from: from.clone(), to: to.to_vec(), count })
            };
            let left = self.pair.answer(0, &page(last, pace.0))?;
            let to = left.heads().next_back().filter(|_| left.items.len() == pace.0).unwrap_or(last).to_vec();
            let probe = page(&to, pace.0 + 1);
            let right = self.pair.answer(1, &probe)?;
            pace.adapt(left.bytes());
            self.suspects.consider(probe, [left, right], self.pair.slack);
            if self.suspects.is_full() {
                self.settle()?;
            }
            if to == last {
                break;
            }
            from = [b"(", &to[..]].concat();
        }
        Ok(())
    }
}

fn largest(answers: &[Answer; 2]) -> usize {
    answers[0].bytes().max(answers[1].bytes())
}

/// What follows a page of a string or a list, if that was full on either side.
fn next_page(part: &Part, answers: &[Answer; 2]) -> Option<Part> {
    match *part {
        Part::Text(start, length) => {
            let is_full = |it: &Answer| matches!(&it.items[..], [Value::BulkString(text)] if text.len() == length);
            answers.iter().any(is_full).then_some(Part::Text(start + length, PAGE_BYTES))
        }
        Part::Items(start, length) if answers.iter().any(|it| it.items.len() == length) => {
            let mut pace = Pace(length);
            pace.adapt(largest(answers));
            Some(Part::Items(start + length, pace.0))
        }
        _ => None,
    }
}
