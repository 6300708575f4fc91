//! A dataset with every type of value, in sizes that make Redis and Valkey use each of their encodings.

use std::sync::atomic::{AtomicBool, Ordering};

use super::Client;

const LIBRARY: &str = "#!lua name=sample\nredis.register_function('hello', function() return 'hi' end)";

const FILL: &str = "
for _, size in ipairs{3, 600} do
  for n = 1, size do
    local item = n % 2 == 0 and 'item' .. n or string.format('%d', (n % 4 - 2) * n ^ 6)
    redis.call('RPUSH', 'list' .. size, item)
    redis.call('SADD', 'set' .. size, item)
    redis.call('SADD', 'integers' .. size, n * 70000)
    redis.call('ZADD', 'sorted' .. size, n / 4 - 1, item)
    redis.call('HSET', 'hash' .. size, item, n)
    redis.call('XADD', 'stream' .. size, n .. '-1', 'field' .. n % 3, item)
  end
  redis.call('ZADD', 'sorted' .. size, 'inf', 'top', '-inf', 'bottom')
  redis.call('XDEL', 'stream' .. size, '2-1')
  redis.call('XGROUP', 'CREATE', 'stream' .. size, 'group', '0')
  redis.call('XREADGROUP', 'GROUP', 'group', 'reader', 'COUNT', 2, 'STREAMS', 'stream' .. size, '>')
end
redis.call('RPUSH', 'list600', string.rep('long', 5000))
redis.call('SET', 'compressible', string.rep('abcdefg', 3000))
redis.call('MSET', 'small', -7, 'medium', 30000, 'large', -2147483648, 'padded', '007', 'empty', '', '', '\\0\\255')
redis.call('PFADD', 'distinct', 'a', 'b', 'c')
redis.call('PEXPIREAT', 'hash3', 4102444800000)
redis.call('SELECT', 9)
redis.call('SET', 'elsewhere', 'nine', 'PXAT', 4102444800123)";

pub fn fill_with_every_type(client: &mut Client) {
    client.load(LIBRARY);
    client.eval(FILL, "0").succeeds();
}

/// Redis and Valkey store these in ways that the other cannot load.
pub fn add_field_deadlines(client: &mut Client) {
    for key in ["hash3", "hash600"] {
        client.call(format!("HPEXPIREAT {key} 4102444800456 FIELDS 1 item2")).is("[1]");
        client.call(format!("HPEXPIREAT {key} 4102444900000 FIELDS 1 -1")).is("[1]");
    }
}

/// Runs `during` while the client changes keys of every type without a pause. Returns how many rounds it wrote, which
/// is also the value of `counter`.
pub fn while_writing(mut client: Client, during: impl FnOnce()) -> i64 {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut rounds = 0;
            while !is_over.load(Ordering::Relaxed) {
                let n = rounds % 50;
                let writes = format!(
                    "SET lock {rounds} PX 900,HINCRBY hash600 hot{n} 1,RPUSH list600 {rounds},LPOP list600,\
                     SET brief{n} 1 PX 20,ZINCRBY sorted600 0.1 item2,SADD set600 new{n},SPOP set600,DEL lock,\
                     XADD stream600 MAXLEN 600 * n {n},XREADGROUP GROUP group reader COUNT 1 STREAMS stream600 >"
                );
                writes.split(',').for_each(|write| _ = client.call(write));
                rounds += i64::from(!client.call("INCR counter").is_error());
            }
            rounds
        });
        let stop = Stop(&is_over);
        during();
        drop(stop);
        writer.join().unwrap()
    })
}

/// A snapshot whose library keeps the load from ending, however fast the machine.
pub fn endless_snapshot() -> Vec<u8> {
    let endless = b"#!lua name=endless\nwhile true do end";
    [b"REDIS0011\xf5", &[endless.len() as u8][..], endless, b"\xff", &[0; 8]].concat()
}
