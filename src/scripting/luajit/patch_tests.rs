//! Tests of what `patches/` changes in LuaJIT, apart from tables: those are compared with Redis in `tests/`.

use super::Lua;

#[test]
fn decimals_are_read_correctly_rounded() {
    let mut lua = Lua::new();
    let (stack, mut random) = (lua.stack(), fastrand::Rng::with_seed(1));
    stack.load(b"return tonumber(...)", c"test").unwrap();
    for _ in 0..100_000 {
        let mut text: String = (0..random.usize(1..22)).map(|_| random.digit(10)).collect();
        if random.bool() {
            text.insert(random.usize(..=text.len()), '.');
        }
        if random.bool() {
            text.insert(0, '-');
        }
        stack.push_copy(-1);
        stack.push_bytes(text.as_bytes());
        stack.call(1, 1).unwrap();
        assert_eq!(stack.number(-1).map(f64::to_bits), text.parse().ok().map(f64::to_bits), "{text}");
        stack.pop(1);
    }
}

#[test]
fn whole_numbers_print_in_full_up_to_fourteen_digits() {
    let mut lua = Lua::new();
    let stack = lua.stack();
    let source = "local big = 1e14 return table.concat({big - 1, big, 1 - big, 0 * -big, 0, -10, 100}, ' ') .. 7 .. tostring(big / 8)";
    stack.load(source.as_bytes(), c"test").and_then(|()| stack.call(0, 1)).unwrap();
    assert_eq!(stack.bytes(-1).unwrap(), b"99999999999999 1e+14 -99999999999999 -0 0 -10 100712500000000000");
}
