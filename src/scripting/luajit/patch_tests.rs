//! Tests of what `patches/` changes in LuaJIT, apart from tables: those are compared with Redis in `tests/`.

use super::Lua;
use super::c_library::{self, Printable};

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

#[test]
fn fractions_print_as_in_c() {
    let mut lua = Lua::new();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100_000 {
        let digits = (random.i64(..) >> random.u32(..64)) as f64;
        let value = match random.u8(..3) {
            0 => digits / 10f64.powi(random.i32(0..20)),
            1 => digits / 2f64.powi(random.i32(0..40)),
            _ => f64::from_bits(10f64.powi(random.i32(-6..17)).to_bits() + random.u64(..60) - 50),
        };
        let (precision, letter) = (random.u32(..22), random.choice(*b"efg").unwrap());
        let options = format!("{}.{precision}", random.choice(["", "", "+", "9", "-12", "012"]).unwrap());
        let mut room = [0; _];
        let expected =
            str::from_utf8(c_library::print(&mut room, options.as_bytes(), letter, Printable::Double(value)));
        let stack = lua.stack();
        stack.get_field(super::GLOBALS, "string");
        stack.get_field(-1, "format");
        stack.push_bytes(format!("%{options}{}", char::from(letter)).as_bytes());
        stack.push_number(value);
        stack.call(2, 1).unwrap();
        assert_eq!(str::from_utf8(stack.bytes(-1).unwrap()), expected, "{value:e} by {options}");
        stack.set_top(0);
        if (letter, options.starts_with('.'), precision <= 14) == (b'g', true, true) {
            assert_eq!(str::from_utf8(c_library::print_general(&mut [0; _], value, precision)), expected);
        }
    }
}

#[test]
fn compiled_sums_of_bits_agree_with_interpreted_ones() {
    let source = "local function run(seed, step)
            local a, b, c = seed, 1, seed
            for i = 1, 300 do
                a, b = bit.bxor(bit.lshift(a, 5) + a + b, i), a
                c = bit.tobit(c - a + step) + step
            end
            return a .. ' ' .. b .. ' ' .. c
        end
        local results = {}
        for _, seed in ipairs{5381, 2.5, 2^31, -2^40 - 0.5} do
            for _, step in ipairs{1, 0.5, 2^32 + 3} do results[#results + 1] = run(seed, step) end
        end
        return table.concat(results, ',')";
    let [compiled, interpreted] = ["", "jit.off() "].map(|start| {
        let mut lua = Lua::new();
        let stack = lua.stack();
        stack.load([start, source].concat().as_bytes(), c"test").and_then(|()| stack.call(0, 1)).unwrap();
        String::from_utf8(stack.bytes(-1).unwrap().to_vec())
    });
    assert_eq!(compiled, interpreted);
}

/// Each call keeps a new value in one more kind of old place, and checks what earlier calls kept.
#[test]
fn young_collections_free_the_garbage_and_nothing_else() {
    let source = "local list, fields, chain, closed, suspended = {}, {}, {}, nil, {}
        local weak, holder = setmetatable({}, {__mode = 'v'}), {}
        local function value(n) return {'text ' .. n, function() return 'inner ' .. n end} end
        local function check(kept, n) assert(kept[1] == 'text ' .. n and kept[2]() == 'inner ' .. n) end
        return function(n)
            local place = n % 100
            if n >= 100 then
                check(list[place], n - 100)
                check(fields['key ' .. n - 100], n - 100)
                assert(weak[place] == list[place])
                check(suspended[place](), n - 100)
                fields['key ' .. n - 100] = nil
            end
            if n > 0 then
                check(closed, n - 1) check(getmetatable(holder), n - 1) check(chain.get(), n - 1)
            end
            list[place], fields['key ' .. n], closed = value(n), value(n), value(n)
            weak[place], weak[-place - 1] = list[place], value(n)
            setmetatable(holder, value(n))
            suspended[place] = coroutine.wrap(function() local kept = value(n) coroutine.yield() return kept end)
            suspended[place]()
            coroutine.wrap(function()
                local open, lost = value(n), value(n)
                chain.get = function() return open end
                coroutine.yield(function() return lost end)
            end)()
            for garbage = 1, n % 7 * 10 do value(garbage) end
        end";
    let mut lua = Lua::new();
    let stack = lua.stack();
    stack.load(source.as_bytes(), c"test").and_then(|()| stack.call(0, 1)).unwrap();
    let mut freed = 0;
    for call in 0..5000 {
        stack.push_copy(1);
        stack.push_number(call.into());
        assert!(stack.call(1, 0).is_ok(), "{}", stack.bytes(-1).unwrap().escape_ascii());
        let before = stack.memory_used();
        stack.collect_young();
        freed += before - stack.memory_used();
        assert!(before < 4 << 20);
    }
    assert!(freed > 20 << 20, "{freed}");
}
