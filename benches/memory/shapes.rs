//! What people store. `common/template.rs` explains the placeholders; `<uuid>` is short for its five parts.

pub struct Shape {
    pub name: &'static str,
    /// A command, up to where its item goes.
    pub start: &'static str,
    pub item: &'static str,
    /// Whether the command takes many items.
    pub is_variadic: bool,
    /// Sent once for each key, after its items.
    pub finish: &'static [&'static str],
    /// Items in a key.
    pub sizes: &'static [u64],
    /// How many items each of its own counts as, so that long values do not outgrow the machine.
    pub weight: u64,
}

const fn many(name: &'static str, start: &'static str, item: &'static str, sizes: &'static [u64]) -> Shape {
    Shape { name, start, item, is_variadic: true, finish: &[], sizes, weight: 1 }
}

const fn each(name: &'static str, command: &'static str, sizes: &'static [u64]) -> Shape {
    Shape { is_variadic: false, ..many(name, command, "", sizes) }
}

impl Shape {
    const fn weighing(self, weight: u64) -> Self {
        Self { weight, ..self }
    }

    const fn then(self, finish: &'static [&'static str]) -> Self {
        Self { finish, ..self }
    }
}

pub const SHAPES: &[Shape] = &[
    each("string/counter", "INCRBY hits:<key> <rand>", &[1]),
    each("string/window-counter", "INCR rate:api:<key>", &[1]).then(&["EXPIRE rate:api:<key> 3600"]),
    each("string/lock", "SET lock:order:<key> <uuid> NX PX 600000", &[1]),
    each("string/session-200", "SET session:<hex:32> <text:200> EX 3600", &[1]),
    each("string/session-450", "SET session:<hex:32> <text:450> EX 3600", &[1]),
    each("string/page-4000", "SET page:<key> <text:4000> EX 3600", &[1]).weighing(10),
    each("string/page-20000", "SET page:<key> <text:20000> EX 3600", &[1]).weighing(50),
    each("string/blob-300000", "SET blob:<key> <text:300000>", &[1]).weighing(600),
    each("string/appended", "APPEND log:<key> <token:30>", &[10, 5000]),
    each("hash/token-bucket", "HSET bucket:<key> tokens 7.<rand> at <time>", &[1]).then(&["EXPIRE bucket:<key> 3600"]),
    each("hash/user", "HSET user:<key> name <token:9> email <token:7>@example.com plan team visits <rand> in NZ", &[1]),
    each("hash/job", "HSET job:<key> name mail data <text:260> opts <text:70> timestamp <time> delay 0", &[1]),
    many("hash/counters", "HSET counts:<key>", "f<member> <rand>", &[10, 128, 300, 512, 513, 100_000]),
    many("hash/words", "HSET words:<key>", "<token:8> <token:12>", &[30, 400, 5000]),
    many("hash/documents", "HSET documents:<key>", "<uuid> <text:150>", &[20, 2000]),
    many("hash/pages", "HSET pages:<key>", "/page/<member> <text:700>", &[200]),
    each("hash/expiring", "HSETEX devices:<key> EX 3600 FIELDS 1 device:<member> <token:10>", &[3, 200, 10_000]),
    many("list/numbers", "RPUSH readings:<key>", "<rand>", &[1, 20, 1000, 100_000]),
    many("list/job-ids", "LPUSH waiting:<key>", "<uuid>", &[10, 5000]),
    many("list/words", "RPUSH recent:<key>", "<token:14>", &[50, 400]),
    many("list/jobs", "LPUSH queue:<key>", "<text:180>", &[30, 10_000]),
    many("set/small-ids", "SADD groups:<key>", "<member>", &[1, 30, 512, 513]),
    many("set/ids", "SADD followers:<key>", "<rand>", &[100, 100_000]),
    many("set/labelled", "SADD online:<key>", "user:<rand>", &[5, 128, 129, 20_000]),
    many("set/tokens", "SADD tokens:<key>", "<token:22>", &[40, 3000]),
    many("set/urls", "SADD seen:<key>", "https://example.com/<token:60>", &[10, 3000]),
    many("zset/window", "ZADD window:<key>", "<time> <time>-<rand>", &[1, 10, 100, 1000])
        .then(&["EXPIRE window:<key> 3600"]),
    many("zset/board", "ZADD board:<key>", "<rand> player:<member>", &[20, 128, 129, 1000, 100_000]),
    many("zset/delayed", "ZADD delayed:<key>", "<time> <uuid>", &[50, 10_000]),
    many("zset/tokens", "ZADD ranked:<key>", "0.<rand> <token:28>", &[60, 2000]),
    many("zset/payloads", "ZADD retries:<key>", "<time> <token:20><text:90>", &[5, 2000]),
    each("stream/readings", "XADD sensor:<key> * device <member> value 21.<rand>", &[1, 20, 500, 100_000]),
    each("stream/events", "XADD events:<key> * type created id <uuid> body <text:120>", &[150, 10_000]),
    each("stream/pending", "XADD tasks:<key> * task <rand>", &[10, 2000])
        .then(&["XGROUP CREATE tasks:<key> workers 0", "XREADGROUP GROUP workers first STREAMS tasks:<key> >"]),
    each("string/flag", "SET feature:<token:6>:<key> on", &[1]),
    each("string/code", "SET otp:+44<rand><key> <rand> EX 600", &[1]),
    each("string/token", "SET refresh:<token:43> <token:20>.<text:310> PX 900000", &[1]),
    each("string/fragment", "SET html:/shop/<key> <text:1300> EX 600", &[1]).weighing(4),
    each(
        "hash/profile",
        "HSET profile:<uuid> nick <token:11> born 19<key> city <token:7> bio <text:55> seen <time>",
        &[1],
    ),
    many("hash/cart", "HSET cart:<key>", "SKU-<hex:6> 2", &[4, 70, 900]),
    many("hash/prices", "HSET prices:<key>", "<token:4>/EUR <rand>.<member>", &[250, 30_000]),
    many("list/history", "LPUSH history:<key>", "/item/<rand>?ref=<token:5>", &[8, 300, 40_000]),
    many("list/times", "RPUSH logins:<key>", "<time>", &[6, 700]),
    many("set/emails", "SADD subscribers:<key>", "<token:9>@mail.example", &[3, 90, 8000]),
    many("set/long-ids", "SADD likes:<key>", "17<rand><rand>", &[15, 400, 6000]),
    many("zset/ratings", "ZADD elo:<key>", "1<member>.<rand> <token:10>", &[7, 110, 600, 50_000]),
    many("zset/nearby", "GEOADD drivers:<key>", "2.<rand> 48.<rand> car<member>", &[25, 4000]),
    each("stream/chat", "XADD chat:<key> * from <token:8> text <token:50>", &[5, 90, 6000]),
    // The manual quotes these. Once one has been profiled, rename it and write another.
    each("fresh/quota", "INCRBY quota:<token:5>:<key>:202701 <rand>", &[1]),
    each("fresh/nonce", "SET nonce:<hex:24> 1 NX EX 300", &[1]),
    each("fresh/lease", "SET lease:shard:<key> host-<rand>:<token:8> PX 900000", &[1]),
    each("fresh/response", "SET api:/v2/orders/<key> <text:820> EX 900", &[1]).weighing(3),
    each("fresh/limit", "HSET limit:<key> left <rand> reset <time>", &[1]).then(&["PEXPIRE limit:<key> 900000"]),
    each("fresh/order", "HSET order:<key> state paid buyer <uuid> total <rand> note <text:35> at <time>", &[1]),
    many("fresh/stock", "HSET stock:<key>", "bin-<member> <rand>", &[6, 150, 1500]),
    many("fresh/aliases", "HSET aliases:<key>", "<token:7> <uuid>", &[45, 60_000]),
    many("fresh/inbox", "LPUSH inbox:<key>", "message:<rand>", &[12, 200, 25_000]),
    many("fresh/trail", "RPUSH trail:<key>", "<time>|<token:28>", &[5, 900]),
    many("fresh/visitors", "SADD visitors:<key>", "<hex:16>", &[9, 120, 15_000]),
    many("fresh/members", "SADD members:<key>", "4<rand>", &[25, 480, 2500]),
    many("fresh/calls", "ZADD calls:<key>", "<time> <hex:12>", &[4, 80, 700, 80_000]),
    many("fresh/bids", "ZADD bids:<key>", "<rand>.25 bidder/<token:6>", &[18, 3000]),
    each("fresh/moves", "XADD moves:<key> * piece <token:2> to <member> by <rand>", &[8, 130, 20_000]),
];
