//! The C functions whose every quirk Lua 5.1 passes on to scripts.

use smallvec::SmallVec;

/// Room for the widest number that a script can ask for, which is `%99.99f` of 1e308.
pub type Printed = [u8; 512];

fn terminated(parts: &[&[u8]]) -> SmallVec<[u8; 64]> {
    let mut text = SmallVec::new();
    parts.iter().for_each(|part| text.extend_from_slice(part));
    text.push(0);
    text
}

/// The number that starts `text`, and how many bytes it takes.
pub fn read_double(text: &[u8]) -> (f64, usize) {
    let text = terminated(&[text]);
    let mut end = std::ptr::null_mut();
    // SAFETY: the text ends in a zero.
    let value = unsafe { libc::strtod(text.as_ptr().cast(), &mut end) };
    (value, end.addr() - text.as_ptr().addr())
}

/// As [`print`] by `%.*g`, but with LuaJIT's quicker code.
pub fn print_general(into: &mut [u8; 32], value: f64, precision: u32) -> &[u8] {
    unsafe extern "C" {
        fn luaJIT_printnumber(into: *mut u8, value: f64, precision: u32) -> usize;
    }
    assert!(precision <= 14);
    // SAFETY: there is room for so many digits.
    let len = unsafe { luaJIT_printnumber(into.as_mut_ptr(), value, precision) };
    &into[..len]
}

pub enum Printable {
    Double(f64),
    Integer(u64),
}

/// Prints by `%`, `options` (flags, width and precision) and `conversion`.
pub fn print<'a>(into: &'a mut Printed, options: &[u8], conversion: u8, value: Printable) -> &'a [u8] {
    assert!(options.iter().all(|byte| b"-+ #.0123456789".contains(byte)));
    let (start, room) = (into.as_mut_ptr().cast(), into.len());
    // SAFETY: the format ends in a zero and, as asserted, takes just the one value that is passed.
    let len = unsafe {
        match value {
            Printable::Double(value) => {
                assert!(b"eEfgG".contains(&conversion));
                libc::snprintf(start, room, terminated(&[b"%", options, &[conversion]]).as_ptr().cast(), value)
            }
            Printable::Integer(value) => {
                assert!(b"diouxX".contains(&conversion));
                libc::snprintf(start, room, terminated(&[b"%", options, b"ll", &[conversion]]).as_ptr().cast(), value)
            }
        }
    };
    &into[..usize::try_from(len).unwrap_or(0).min(room - 1)]
}
