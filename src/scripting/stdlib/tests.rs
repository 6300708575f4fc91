//! Each expected value is what Redis 8.8 gives.

use super::install;
use crate::scripting::dialect::translate;
use crate::scripting::luajit::Lua;

const MEMORY_LIMIT: usize = 16 << 20;

struct Session(Lua);

impl Session {
    fn new() -> Self {
        let mut lua = Lua::new();
        install(lua.stack()).unwrap();
        Self(lua)
    }

    /// The results of one run joined by spaces, or its error.
    fn run(&mut self, source: &str) -> String {
        self.0.begin_run(MEMORY_LIMIT, None);
        let stack = self.0.stack();
        stack.set_top(0);
        let _ = stack.load(&translate(source.as_bytes(), &|| true), c"@s").and_then(|()| stack.call(0, -1));
        let show = |index| match stack.to_bytes(index) {
            Some(text) => text.escape_ascii().to_string().replace("\\\"", "\"").replace("\\'", "'"),
            None if stack.type_of(index).name() == "boolean" => stack.truthy(index).to_string(),
            None => stack.type_of(index).name().into(),
        };
        (1..=stack.top()).map(show).collect::<Vec<_>>().join(" ")
    }
}

/// Each line is `source => outcome`.
#[track_caller]
fn check(transcript: &str) {
    let mut session = Session::new();
    for line in transcript.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (source, expected) = line.split_once(" => ").unwrap();
        assert_eq!(session.run(source), expected, "{source}");
    }
}

#[test]
fn the_libraries_hold_the_names_that_they_do_in_redis() {
    let mut session = Session::new();
    for (library, expected) in [
        ("string", "byte char dump find format gfind gmatch gsub len lower match rep reverse sub upper"),
        ("table", "concat foreach foreachi getn insert maxn remove setn sort"),
        ("bit", "arshift band bnot bor bswap bxor lshift rol ror rshift tobit tohex"),
        ("os", "clock"),
        ("struct", "pack size unpack"),
        ("cmsgpack", "_COPYRIGHT _DESCRIPTION _NAME _VERSION pack unpack unpack_limit unpack_one"),
        (
            "math",
            "abs acos asin atan atan2 ceil cos cosh deg exp floor fmod frexp huge ldexp log log10 max min mod modf pi \
             pow rad random randomseed sin sinh sqrt tan tanh",
        ),
        (
            "cjson",
            "_NAME _VERSION decode decode_array_with_array_mt decode_invalid_numbers decode_max_depth encode \
             encode_invalid_numbers encode_keep_buffer encode_max_depth encode_number_precision encode_sparse_array \
             new null",
        ),
    ] {
        let list =
            format!("local t = {{}} for k in pairs({library}) do t[#t + 1] = k end table.sort(t) return unpack(t)");
        assert_eq!(session.run(&list), expected);
    }
}

#[test]
fn source_means_what_it_does_in_lua_5_1() {
    check(
        r#"
        local function f(...) return arg.n, arg[3] end return f(1, nil, 'c') => 3 c
        return 'a\z b\x41\.', 0xA..'s' => az bx41. 10s
        local goto, const, continue = 1, {}, 3 goto = goto + 1 const.goto = goto continue = 4 return const.goto => 2
        local t = {goto = 1, const = 2} function t:continue() return self.goto end return t:continue() => 1
        return ipairs(nil) => s:1: bad argument #1 to 'ipairs' (table expected, got nil)
        local function loop(n) if n == 0 then return 'end' end return loop(n - 1) end return loop(1e6) => end
        "#,
    );
}

#[test]
fn numbers() {
    check(
        r#"
        return tonumber('0b1'), tonumber(' -0B1'), tonumber('0x0b'), tonumber('1\0x'), tonumber(false) => nil nil 11 1 nil
        return tonumber('-1', 16), tonumber('z', 36), tonumber('2', 2) => 1.844674407371e+19 35 nil
        return tonumber() => s:1: bad argument #1 to 'tonumber' (value expected)
        return tostring(tonumber('nan')), tostring(tonumber('-nan')), tostring(cjson.decode('NaN')) => nan -nan nan
        return math.log(8, 2), math.mod(-7, 3), math.deg('1') => 2.0794415416798 -1 57.295779513082
        local r for i = 1, 500 do r = math.max(0, math.ceil(-i / 1000)) .. math.min(1, (i - i) / 0) end return r => 01
        return math.max('3', 10, 2, 11), math.min(4, 2, 3) => 11 2
        return math.max(1, nil) => s:1: bad argument #2 to 'max' (number expected, got nil)
        return bit.tohex(65535, -2147483648), bit.tohex(255, 2), bit.tohex(1) => 0000FFFF ff 00000001
        "#,
    );
}

#[test]
fn a_seed_gives_the_sequence_of_redis_and_lasts_for_one_run() {
    check(
        "
        return math.random() => 0.39646477363839
        math.randomseed(2024) return math.random(1000), math.random(1, 1000), math.random('1000') => 675 842 711
        math.randomseed('77') return math.random(), math.random() => 0.22260580315376 0.0033677271582967
        return math.random() => 0.84048536971234
        return math.random(0) => s:1: bad argument #1 to 'random' (interval is empty)
        ",
    );
}

#[test]
fn strings() {
    check(
        r#"
        return string.rep('ab', 3, '-'), #string.rep('abc', 1e6), string.rep('abc', 1e6):sub(-4) => ababab 3000000 cabc
        return ('abc'):sub(2, 2^53), ('abc'):sub(2^40) == '' => bc true
        return string.format('%5s|%c|%s|%q', 'a\0b', 0, 1.5, '\0\1\r') =>     a||1.5|"\\000\x01\\r"
        return string.format('%06d %x %5.2f %%', '12', -1, 2.675) => 000012 ffffffffffffffff  2.67 %
        return string.format('%9.9g|%.0e|%.2f', 999999999.9999989, 4.5e-6, 0) =>     1e+09|5e-06|0.00
        return string.format('%s', nil) => s:1: bad argument #2 to 'format' (string expected, got nil)
        return string.format('%a', 1) => s:1: invalid option '%a' to 'format'
        "#,
    );
}

#[test]
fn patterns() {
    check(
        r#"
        return ('f(a(b))c'):match('%b()'), ('THE cat'):match('%f[%l]%l+'), ('moon'):match('()oo()') => (a(b)) cat 2 4
        return string.find('k = "v"', '(%w+)%s*=%s*(["\']).-%2') => 1 7 k "
        return ('abc'):gsub('%w*', 'x'), ('ab'):gsub('', '.'), ('a'):gsub('a', '%-') => xx .a.b. - 1
        return ('$a $b $c'):gsub('%$(%w)', {a = 1, b = false}), ('abc'):gsub('.', string.upper, 2) => 1 $b $c ABc 2
        local t = {} for f in ('a,,b'):gfind('[^,]*') do t[#t + 1] = f end return table.concat(t, '|') => a|||b|
        return ('g '):match('%g'), ('a.b'):find('.', 1, true), ('abc'):find('', 10) => g 2 4 3
        return string.find(('a'):rep(30000), ('a?'):rep(30000)) => 1 30000
        return string.find(('a'):rep(3e6) .. 'b', ('a'):rep(1e6) .. 'b', 1, true) => 2000001 3000001
        return string.match('a', '[a') => s:1: malformed pattern (missing ']')
        return string.match('a', '(a') => s:1: unfinished capture
        "#,
    );
}

#[test]
fn tables() {
    check(
        "
        local t = {21, 12, 23, 14, 25, 16, 27} table.sort(t, function(a, b) return a < 20 and b > 20 end) return unpack(t) => 14 12 16 25 21 23 27
        table.sort({1, 'a', 2}) => attempt to compare string with number
        table.sort({1, 2, 3, 4}, function() return true end) => s:1: invalid order function for sorting
        local t = {'a'} table.insert(t, -1, 'b') table.insert(t, 4, 'd') return t[-1], t[1], t[2], t[4] => b nil a d
        local t = {'a', 'b', 'c'} return table.remove(t, #t / 2), unpack(t) => a b c
        return table.concat({1, 2, 3}, ',', 2), table.concat({1, 2}) => 2,3 12
        return table.concat({1, {}}, '', 1) => s:1: invalid value (table) at index 2 in table for 'concat'
        table.setn({}, 1) => s:1: 'setn' is obsolete
        ",
    );
}

#[test]
fn cjson() {
    check(
        r#"
        return cjson.encode({{}, 1.5, 2^53, 'a/\1', true, cjson.null, [8] = 0}) => [{},1.5,9.007199254741e+15,"a\\/\\u0001",true,null,null,0]
        return cjson.encode({[20] = 1}) => s:1: Cannot serialise table: excessively sparse array
        local t = {} t[1] = t return cjson.encode(t) => s:1: Cannot serialise, excessive nesting (1001)
        local t = {} t[1] = t cjson.encode_max_depth(1e6) return cjson.encode(t) => s:1: Cannot serialise, excessive nesting (7998)
        return unpack(cjson.decode(' ["\\ud83c\\udf19\\n", 0x1F, +4, -1E2, {"a": []}] ')) => \xf0\x9f\x8c\x99\n 31 4 -100 table
        return cjson.decode('{"a":1,}') => s:1: Expected object key string but found T_OBJ_END at character 8
        return cjson.decode(('['):rep(2000)) => s:1: Found too many nested data structures (1001) at character 1001
        cjson.decode_max_depth(1e6) return type(cjson.decode(('['):rep(7000) .. (']'):rep(7000))) => table
        cjson.decode_array_with_array_mt(true) return cjson.encode(cjson.decode('[[],{}]')) => [[],{}]
        "#,
    );
}

#[test]
fn cjson_settings_reach_neither_another_run_nor_another_instance() {
    check(
        "
        return cjson.encode_number_precision(3), cjson.encode(math.pi), cjson.new().encode(1.2345) => 3 3.14 1.2345
        return cjson.encode_number_precision(), cjson.encode_sparse_array() => 14 false 2 10
        local own = cjson.new() own.encode_invalid_numbers('null') return own.encode(1/0), cjson.encode_invalid_numbers() => null false
        ",
    );
}

#[test]
fn cmsgpack() {
    check(
        r#"
        return cmsgpack.pack(-33, 256, 0.5, 2^32, type) => \xd0\xdf\xcd\x01\x00\xca?\x00\x00\x00\xcf\x00\x00\x00\x01\x00\x00\x00\x00\xc0
        local t = {} t[1] = t return #cmsgpack.pack(t) => 17
        return cmsgpack.unpack_limit(cmsgpack.pack('a', -40000, 0.1, 4), 2, 2) => 16 -40000 0.1
        local t = cmsgpack.unpack('\147\1\192\129\161k\195') return t[1], t[2], t[3].k => 1 nil true
        return cmsgpack.unpack('\221\255\255\255\255') => s:1: Missing bytes in input.
        return cmsgpack.unpack(('\145'):rep(9000)) => s:1: stack overflow (in function mp_decode_to_lua_array)
        "#,
    );
}

#[test]
fn structs() {
    check(
        r#"
        return struct.pack('>I2<i3s', 258, -2, 'a'), struct.size('!4bi') => \x01\x02\xfe\xff\xffa\x00 8
        return struct.unpack('<dBc0h', struct.pack('<dBc0h', 1.5, 2, 'hi', -3)) => 1.5 hi -3 14
        return struct.unpack('>I4', 'ab') => s:1: bad argument #2 to 'unpack' (data string too short)
        "#,
    );
}

#[test]
fn a_weak_table_survives_a_collection_while_it_is_encoded() {
    for encode in ["cjson.encode", "cmsgpack.pack"] {
        let source = format!(
            "collectgarbage('stop') local weak = setmetatable({{}}, {{__mode = 'v'}})
            for i = 1, 30 do weak['k' .. i] = {{('x'):rep(1e5) .. i}} end
            for i = 1, 90 do local garbage = ('y'):rep(1e5 + i) end
            return #{encode}(weak) > 3e6"
        );
        assert_eq!(Session::new().run(&source), "true");
    }
}

#[test]
fn output_that_explodes_ends_at_the_memory_limit() {
    let shared = "local t = {('x'):rep(4000)} for i = 1, 14 do t = {t, t, t, t} end";
    for source in [
        &format!("{shared} cjson.encode(t)"),
        &format!("{shared} cmsgpack.pack(t)"),
        "string.rep('abc', 2^31 - 1)",
        "local s = ('x'):rep(1e6) s:gsub('.', s)",
        "local s, t = ('x'):rep(1e6), {} for i = 1, 1e5 do t[i] = s end table.concat(t)",
        "local s = ('x'):rep(1e6) local function f() return ((s .. 'y'):gsub('y', f)) end f()",
    ] {
        let mut session = Session::new();
        session.run(source);
        assert!(session.0.stack().interrupted().is_err(), "{source}");
    }
}
