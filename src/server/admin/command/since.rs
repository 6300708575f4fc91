//! The version of Redis that brought each command, which `COMMAND DOCS` gives. Our own commands have none.

use std::collections::HashMap;
use std::sync::LazyLock;

#[rustfmt::skip]
const BY_VERSION: &[(&str, &str)] = &[
    ("1.0.0", "auth bgrewriteaof bgsave dbsize debug decr decrby del echo exists expire flushall flushdb get getset \
        incr incrby info keys lastsave lindex llen lpop lpush lrange lrem lset ltrim mget monitor move ping quit \
        randomkey rename renamenx rpop rpush sadd save scard sdiff sdiffstore select set setnx shutdown sinter \
        sinterstore sismember slaveof smembers smove sort spop srandmember srem substr sunion sunionstore sync ttl \
        type"),
    ("1.0.1", "mset msetnx"),
    ("1.0.5", "zrangebyscore"),
    ("1.2.0", "exec expireat multi rpoplpush zadd zcard zincrby zrange zrem zremrangebyscore zrevrange zscore"),
    ("2.0.0", "append blpop brpop config config|get config|resetstat config|set discard hdel hexists hget hgetall \
        hincrby hkeys hlen hmget hmset hset hsetnx hvals psubscribe publish punsubscribe setex subscribe unsubscribe \
        zcount zinterstore zrank zremrangebyrank zrevrank zunionstore"),
    ("2.2.0", "brpoplpush getbit linsert lpushx persist rpushx setbit setrange strlen unwatch watch \
        zrevrangebyscore"),
    ("2.2.3", "object object|encoding object|idletime object|refcount"),
    ("2.2.12", "slowlog slowlog|get slowlog|len slowlog|reset"),
    ("2.4.0", "client client|kill client|list getrange"),
    ("2.6.0", "bitcount bitop dump eval evalsha hincrbyfloat incrbyfloat migrate pexpire pexpireat psetex pttl \
        restore script script|exists script|flush script|kill script|load time"),
    ("2.6.9", "client|getname client|setname"),
    ("2.8.0", "config|rewrite hscan psync pubsub pubsub|channels pubsub|numpat pubsub|numsub scan sscan zscan"),
    ("2.8.7", "bitpos"),
    ("2.8.9", "pfadd pfcount pfmerge zlexcount zrangebylex zremrangebylex zrevrangebylex"),
    ("2.8.12", "role"),
    ("2.8.13", "command command|count command|getkeys command|info latency latency|help latency|history \
        latency|latest latency|reset"),
    ("3.0.0", "asking client|pause cluster cluster|info cluster|keyslot cluster|myid cluster|nodes cluster|reset \
        cluster|slots readonly readwrite replconf wait"),
    ("3.2.0", "bitfield client|reply geoadd geodist geohash geopos georadius georadiusbymember hstrlen \
        script|debug"),
    ("3.2.1", "touch"),
    ("3.2.10", "georadius_ro georadiusbymember_ro"),
    ("4.0.0", "memory memory|help memory|purge memory|stats memory|usage module module|list object|freq swapdb \
        unlink"),
    ("5.0.0", "bzpopmax bzpopmin client|help client|id client|unblock cluster|help command|help config|help \
        module|help replicaof script|help xack xadd xclaim xdel xgroup xgroup|create xgroup|delconsumer \
        xgroup|destroy xgroup|help xgroup|setid xinfo xinfo|consumers xinfo|groups xinfo|help xinfo|stream xlen \
        xpending xrange xread xreadgroup xrevrange xsetid xtrim zpopmax zpopmin"),
    ("6.0.0", "acl acl|cat acl|deluser acl|genpass acl|getuser acl|help acl|list acl|load acl|log acl|save \
        acl|setuser acl|users acl|whoami bitfield_ro client|caching client|getredir client|tracking hello"),
    ("6.0.6", "lpos"),
    ("6.2.0", "blmove client|info client|trackinginfo client|unpause copy failover geosearch geosearchstore getdel \
        getex hrandfield lmove object|help pubsub|help reset slowlog|help smismember xautoclaim xgroup|createconsumer \
        zdiff zdiffstore zinter zmscore zrandmember zrangestore zunion"),
    ("7.0.0", "acl|dryrun blmpop bzmpop client|no-evict cluster|shards command|docs command|getkeysandflags \
        command|list eval_ro evalsha_ro expiretime fcall fcall_ro function function|delete function|dump \
        function|flush function|help function|kill function|list function|load function|restore function|stats \
        latency|histogram lcs lmpop pexpiretime pubsub|shardchannels pubsub|shardnumsub sintercard sort_ro spublish \
        ssubscribe sunsubscribe zintercard zmpop"),
    ("7.2.0", "client|no-touch client|setinfo waitaof"),
    ("7.4.0", "hexpire hexpireat hexpiretime hpersist hpexpire hpexpireat hpexpiretime hpttl httl"),
    ("8.0.0", "hgetdel hgetex hsetex"),
    ("8.2.0", "xackdel xdelex"),
    ("8.4.0", "delex digest msetex"),
    ("8.6.0", "hotkeys hotkeys|get hotkeys|reset hotkeys|start hotkeys|stop xcfgset"),
    ("8.6.2", "xidmprecord"),
    ("8.8.0", "increx xnack"),
];

static BY_COMMAND: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    BY_VERSION.iter().flat_map(|(version, names)| names.split(' ').map(move |name| (name, *version))).collect()
});

pub fn of(command: &str) -> Option<&'static str> {
    BY_COMMAND.get(command).copied()
}
