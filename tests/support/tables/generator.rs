//! Writes a table program from a seed. It may use the functions at the top of `run.lua`.

use super::TableProgram;

const NAMES: [&str; 16] = [
    "id",
    "name",
    "a",
    "b",
    "x",
    "y",
    "n",
    "queue",
    "job",
    "worker",
    "ts",
    "count",
    "expires_at",
    "priority",
    "state",
    "a_name_that_is_longer_than_thirty_two_bytes",
];
const ODD_KEYS: [&str; 14] =
    ["0", "0", "-1", "-7", "0.5", "2.5", "-0.25", "1e9", "2^31", "2^53", "1700000000123", "true", "false", "''"];

impl TableProgram {
    /// `steps` bounds how many statements follow the making of its tables.
    pub fn generate(seed: u64, steps: usize) -> Self {
        let mut writer = Writer(fastrand::Rng::with_seed(seed));
        let (first, second) = (writer.table(false), writer.table(true));
        let steps = writer.up_to(steps, " ", Writer::step);
        let changes = writer.up_to(3, " ", Writer::list_change);
        let functions = format!(
            "function(x, y, k) local o, u = {{}}, {first} local t = {second} {steps} return {{t, u, o}} end, \
             function(t) {changes} end"
        );
        Self { functions, keys: writer.0.usize(..7), args: writer.size() }
    }
}

struct Writer(fastrand::Rng);

impl Writer {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.0.usize(..choices.len())].into()
    }

    fn up_to(&mut self, most: usize, separator: &str, part: impl FnMut(&mut Self) -> String) -> String {
        let count = self.0.usize(..=most);
        self.exactly(count, separator, part)
    }

    fn exactly(&mut self, count: usize, separator: &str, mut part: impl FnMut(&mut Self) -> String) -> String {
        (0..count).map(|_| part(self)).collect::<Vec<_>>().join(separator)
    }

    /// Mostly small, but at times past the sizes that a constructor rounds, and past its batches of 50.
    fn size(&mut self) -> usize {
        let most = [4, 4, 4, 9, 9, 9, 9, 20, 20, 60][self.0.usize(..10)];
        self.0.usize(..=most)
    }

    fn name(&mut self) -> String {
        if self.0.u8(..4) == 0 { format!("f{}", self.0.u8(..60)) } else { self.pick(&NAMES) }
    }

    fn key(&mut self) -> String {
        match self.0.u8(..10) {
            0..3 => format!("'{}'", self.name()),
            3..7 => (self.size() + 1).to_string(),
            7 => "k".into(),
            _ => self.pick(&ODD_KEYS),
        }
    }

    fn value(&mut self) -> String {
        self.pick(&["1", "2", "7", "1.5", "'s'", "'t'", "true", "false", "nil", "nil", "x", "x", "y", "y", "k", "{}"])
    }

    fn values(&mut self) -> String {
        let count = self.size();
        self.exactly(count, ", ", Self::value)
    }

    fn field(&mut self) -> String {
        format!("{} = {}", self.name(), self.value())
    }

    fn constructor(&mut self, may_use_u: bool) -> String {
        let (count, style) = (self.size(), self.0.u8(..5));
        let mut fields = self.exactly(count, ", ", |writer| match if style < 3 { style } else { writer.0.u8(..4) } {
            0 => writer.field(),
            2 => format!("[{}] = {}", writer.key(), writer.value()),
            _ => writer.value(),
        });
        if self.0.u8(..4) == 0 {
            let last = match self.0.u8(..3) {
                0 if may_use_u => self.pick(&["unpack(u)", "unpack(u, 0, 3)", "unpack(u, 2)", "(unpack(u))"]),
                1 => format!("pcall(pass, x, {})", self.value()),
                _ => format!("pass({})", self.values()),
            };
            fields = if count == 0 { last } else { format!("{fields}, {last}") };
        }
        format!("{{{fields}}}")
    }

    /// A record as programs usually write them: no key twice.
    fn record(&mut self) -> String {
        let mut names = NAMES;
        self.0.shuffle(&mut names);
        let count = self.size().min(names.len());
        let fields: Vec<_> = names[..count].iter().map(|name| format!("{name} = {}", self.value())).collect();
        format!("{{{}}}", fields.join(", "))
    }

    fn json(&mut self, depth: u8) -> String {
        let count = if depth == 0 { self.size() } else { self.0.usize(..4) };
        match self.0.u8(..if depth == 0 { 2 } else { 12 }) {
            0 => format!("[{}]", self.exactly(count, ",", |writer| writer.json(depth + 1))),
            1 => {
                let field = |writer: &mut Self| format!("\"{}\":{}", writer.name(), writer.json(depth + 1));
                format!("{{{}}}", self.exactly(count, ",", field))
            }
            _ => self.pick(&["1", "2.5", "\"s\"", "true", "null"]),
        }
    }

    /// In hexadecimal.
    fn message_pack(&mut self, depth: u8) -> String {
        let count = if depth == 0 { self.size() } else { self.0.usize(..4) };
        let key = |writer: &mut Self| match writer.0.u8(..6) {
            0..3 => format!("{:02x}", writer.size()),
            3 => writer.pick(&["ff", "c2", "c3", "ca3fc00000"]),
            _ => {
                let name = writer.name();
                format!("d9{:02x}{}", name.len(), hex::encode(name))
            }
        };
        match self.0.u8(..if depth == 0 { 2 } else { 12 }) {
            0 => format!("dc{count:04x}{}", self.exactly(count, "", |writer| writer.message_pack(depth + 1))),
            1 => format!(
                "de{count:04x}{}",
                self.exactly(count, "", |writer| key(writer) + &writer.message_pack(depth + 1))
            ),
            _ => self.pick(&["01", "02", "a173", "c3", "c0"]),
        }
    }

    fn reply(&mut self) -> String {
        let (protocol, size, few) = (self.0.u8(2..=3), self.size(), self.0.u8(..=12));
        let command = match self.0.u8(..9) {
            0 => format!("'LRANGE', 'list', 1, {size}"),
            1 => format!("'MGET', {}", self.exactly(size + 1, ", ", |writer| format!("'key{}'", writer.0.u8(2..=4)))),
            2 => format!("'HGETALL', 'hash{few}'"),
            3 => format!("'SMEMBERS', 'set{few}'"),
            4 => format!("'ZRANGEBYSCORE', 'ranks', 1, {size}"),
            5 => format!("'ZRANGE', 'ranks', 1, {few}, 'WITHSCORES'"),
            6 => format!("'XRANGE', 'stream', '-', {few}"),
            7 => format!("'HMGET', 'hash{few}', 'field4', 'field6', 'field8', 'field12', 'field24'"),
            _ => self.pick(&["'PING'", "'INCR', 'list'"]),
        };
        format!("(function(r) return r.map or r.set or r end)(reply({protocol}, {command}))")
    }

    fn table(&mut self, may_use_u: bool) -> String {
        match self.0.u8(..20) {
            0..4 => "{}".into(),
            4..9 => self.constructor(may_use_u),
            9..12 => self.record(),
            12 | 13 => format!("{}({})", self.pick(&["pack", "pack", "counted", "implicit"]), self.values()),
            14 => format!("cjson.decode('{}')", self.json(0)),
            15 => format!("unpacked('{}')", self.message_pack(0)),
            16 | 17 => self.reply(),
            18 => format!("setmetatable({}, {})", self.record(), self.pick(&["forgetful", "doubling"])),
            _ => format!("{{{}, inner = {}}}", self.field(), self.record()),
        }
    }

    /// One that needs nothing but `t`.
    fn list_change(&mut self) -> String {
        let position = self.size();
        match self.0.u8(..8) {
            0 | 1 => format!("t[{position}] = nil"),
            2 => format!("t[{position}] = 'set'"),
            3 => "t[#t + 1] = 'last'".into(),
            4 => "table.insert(t, 'pushed')".into(),
            5 => format!("table.insert(t, {}, 'put')", position as i32 - 1),
            6 => "table.remove(t)".into(),
            _ => format!("table.remove(t, {position})"),
        }
    }

    fn step(&mut self) -> String {
        let (key, value, size, from) = (self.key(), self.value(), self.size(), self.0.i8(-2..4));
        let indexed = self.pick(&["i", "i", "i", "2 * i", "i / 2", "-i", "i * 1000", "'f' .. i", "#t + 1", "i % 3"]);
        match self.0.u8(..32) {
            0..6 => format!("t[{key}] = {value};"),
            6..8 => format!("t[{key}] = nil"),
            8..12 => self.list_change(),
            12 => format!("t[{key}], t[{}] = {value}, {};", self.key(), self.value()),
            13 => format!("rawset(t, {key}, {value})"),
            14..17 => format!("for i = {from}, {size} do t[{indexed}] = {value} end"),
            17 => format!("for i = {size}, {from}, -1 do t[{indexed}] = i end"),
            18 => format!("for i = 1, {size} do table.insert(t, {value}) end"),
            19 => format!("for i = {from}, {size} do o[#o + 1] = t[{indexed}] end"),
            20 => format!(
                "local n = 0 for key in pairs(t) do n = n + 1 if n % {} == 0 then t[key] = nil end end",
                size + 1
            ),
            21 => "for key, item in pairs(u) do if t ~= u then t[key] = item end end".into(),
            22 => "t, u = u, t".into(),
            23 => "table.sort(t, by_text)".into(),
            24 => format!("u = {};", self.table(true)),
            25 => format!("o[#o + 1] = t[{key}]"),
            26 => "for key in next, t do o[#o + 1] = key end".into(),
            27 | 28 => format!(
                "pcall(function() local n = 0 for key in {} do n = n + 1 o[#o + 1] = key \
                 if n > 70 then break elseif n % {} == 0 then local i = n t[{indexed}] = {value} end end end)",
                self.pick(&["pairs(t)", "next, t"]),
                size / 2 + 1
            ),
            _ => {
                let figures = ["#t", "#t", "select('#', unpack(t))", "table.maxn(t)", "table.getn(t)", "(next(t))"];
                format!("o[#o + 1] = {}", self.pick(&figures))
            }
        }
    }
}
