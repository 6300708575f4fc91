//! What each `$name` in a template stands for.

use fastrand::Rng;
use moonwake::rdb::Dialect;
use moonwake::rdb::payload::dump_value;
use moonwake::store::{ListBuilder, Record};

use super::pattern::Pattern;

const KEY_KINDS: &[&str] =
    &["string", "counter", "bits", "sketch", "hash", "list", "set", "zset", "lex", "geo", "stream"];

#[derive(Default)]
pub struct Words {
    /// The first half of the latest stream id.
    last_id: u64,
}

/// The names that are themselves written as patterns.
fn phrase(name: &str) -> Option<&'static str> {
    Some(match name {
        "renewal" => "(EX $seconds|PX $millis|EXAT $unix|PXAT $unix_millis)",
        "idle" => "(0|0|0|999999999)",
        "timeout" => "0.001",
        "end" => "(LEFT|RIGHT)",
        "condition" => "[NX|XX|GT|LT]",
        "limit" => "LIMIT $index $index",
        "unit" => "(m|km|mi|ft)",
        "group" => "(g0|g0|g0|g1)",
        "consumer" => "(c0|c1|c2)",
        "db" => "(0|1|1)",
        "glob" => "(*|m*|?1|*t*|m1?*)",
        "integer" => "($small|$small|$small|1000000|-70000|5000000000|9223372036854775800)",
        "float" => "($score|$score|0.1|-1e-3|3.0e3|1e17)",
        "bitfield" => "(u1|u8|i5|i16|u31|u63|i64) ($offset|#1|#3)",
        "trim" => "($references (MAXLEN [=] $count|MINID [=] $id|MAXLEN ~ $count [LIMIT $count])|MINID ~ $id)",
        "references" => "[KEEPREF|DELREF|ACKED]",
        // No plain sorted set: its members would be at equal distances, and so in no set order.
        "map" => "(geo0|geo0|geo1|geo1|geo2|string0)",
        "place" => "$longitude $latitude",
        "radius" => "(50|300|2000|40000) $unit",
        "nearest" => "(ASC|DESC) [COUNT $count]",
        "details" => "[WITHCOORD] [WITHDIST] [WITHHASH]",
        "search" => "(FROMMEMBER $member|FROMLONLAT $place) (BYRADIUS $radius|BYBOX (80|900|30000) $radius)",
        "weighed" => "(2 $zset ($zset|$set) [WEIGHTS $score $score]|#{$zset|$set}) [AGGREGATE (SUM|MIN|MAX)]",
        _ => return None,
    })
}

impl Words {
    pub fn draw(&mut self, name: &str, random: &mut Rng) -> Vec<Vec<u8>> {
        match phrase(name) {
            Some(text) => Pattern::parse(text).expand(random, self),
            None if name == "payload" => vec![payload(random)],
            None => vec![self.word(name, random).into()],
        }
    }

    fn word(&mut self, name: &str, random: &mut Rng) -> String {
        match (name, random.u8(..100)) {
            ("key", _) => format!("{}{}", KEY_KINDS[random.usize(..KEY_KINDS.len())], random.u8(..3)),
            (kind, ..4) if KEY_KINDS.contains(&kind) => self.word("key", random),
            (kind, _) if KEY_KINDS.contains(&kind) => format!("{kind}{}", [0, 0, 1, 1, 2][random.usize(..5)]),
            ("member", ..80) => format!("m{}", random.u8(..6)),
            ("member", ..85) => self.word("value", random),
            ("member", _) => self.word("wide", random),
            ("wide", ..15) => format!("m{}", random.u8(..6)),
            ("wide", _) => format!("m{}", random.u16(..900)),
            ("number", ..2) => (random.i64(..) >> random.u8(..48)).to_string(),
            ("number", _) => random.i16(-5..900).to_string(),
            ("value", ..3) => String::new(),
            ("value", ..6) => "\0\r\n\u{ff}".into(),
            ("value", ..10) => "long".repeat([17, 64, 300, 1200][random.usize(..4)]),
            ("value", ..50) => self.word("small", random),
            ("value", _) => format!("v{}", random.u8(..5)),
            ("small", _) => random.i8(-5..10).to_string(),
            ("count", ..90) => random.u8(1..5).to_string(),
            ("count", _) => random.u16(..400).to_string(),
            ("index", ..80) => random.i8(-4..6).to_string(),
            ("index", _) => random.i16(-500..500).to_string(),
            ("offset", _) => random.u16(..300).to_string(),
            // Quarters add up exactly, in any order.
            ("score", ..3) => ["inf", "-inf"][random.usize(..2)].into(),
            ("score", _) => (f64::from(random.i8(-20..40)) / 4.0).to_string(),
            ("low", ..25) => "-inf".into(),
            ("high", ..25) => "+inf".into(),
            ("low" | "high", chance) => {
                format!("{}{}", ["", "("][usize::from(chance < 50)], self.word("score", random))
            }
            ("first", ..25) => "-".into(),
            ("last", ..25) => "+".into(),
            ("first" | "last", chance) => format!("{}m{}", ["[", "("][usize::from(chance < 60)], random.u8(..9)),
            ("seconds", _) => random.u32(100_000..100_000_000).to_string(),
            ("millis", _) => random.u64(100_000_000..100_000_000_000).to_string(),
            ("unix" | "unix_millis", ..10) => "1000000000".into(),
            ("unix", _) => (4_000_000_000 + 1000 * random.u64(..3)).to_string(),
            ("unix_millis", _) => (4_000_000_000_000 + 700 * random.u64(..3)).to_string(),
            ("longitude", _) => format!("{:.5}", random.f64() * 20.0 - 5.0),
            ("latitude", _) => format!("{:.5}", random.f64() * 20.0 + 35.0),
            ("new_id", chance) => {
                self.last_id += 1;
                format!("{}-{}", self.last_id, if chance < 30 { "*" } else { "0" })
            }
            ("id", _) => format!("{}-0", self.last_id.saturating_sub(random.u64(..12))),
            ("after", _) => format!("({}", self.word("id", random)),
            ("next_id", _) => format!("{}-5", self.last_id),
            _ => panic!("no such word as ${name}"),
        }
    }
}

fn payload(random: &mut Rng) -> Vec<u8> {
    let mut list = ListBuilder::default();
    (0..random.usize(..2) * random.usize(..300)).for_each(|item| list.push(item.to_string().as_bytes()));
    dump_value(&list.finish(b"").unwrap_or_else(|| Record::string(b"", b"restored")), Dialect::Redis)
}
