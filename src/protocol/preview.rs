//! Commands and replies as one line each, for people.

use std::fmt::Write;

/// In quotes, with whatever could act on a terminal or break the line spelt out.
pub fn quoted(bytes: &[u8]) -> String {
    let mut shown = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter.is_control() || matches!(letter, '"' | '\\') {
                true => shown.extend(letter.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii().map(char::from)),
                false => shown.push(letter),
            }
        }
        let _ = write!(shown, "{}", chunk.invalid().escape_ascii());
    }
    shown + "\""
}

/// As it could be typed into redis-cli.
pub fn command(words: &[impl AsRef<[u8]>]) -> String {
    let word = |bytes: &[u8]| match quoted(bytes) {
        text if text.len() == bytes.len() + 2 && !bytes.is_empty() && !text.contains([' ', '\'']) => {
            text[1..text.len() - 1].into()
        }
        text => text,
    };
    words.iter().map(|it| word(it.as_ref())).collect::<Vec<String>>().join(" ")
}

/// A reply in RESP2 or RESP3, such as `["a", 1, nil]`. It is cut soon after `length` bytes.
pub fn reply(mut resp: &[u8], length: usize) -> String {
    // How many items each open aggregate still lacks.
    let (mut shown, mut open) = (String::new(), Vec::<usize>::new());
    while let Some(end) = memchr::memchr(b'\n', resp).filter(|end| *end >= 2) {
        if shown.len() > length {
            return shown + "...";
        }
        let (kind, line) = (resp[0], &resp[1..end - 1]);
        resp = &resp[end + 1..];
        let unquoted = || {
            Some(quoted(&line[..line.len().min(length)]))
                .map(|it| it[1..it.len() - 1].replace("\\\"", "\""))
                .unwrap_or_default()
        };
        match (kind, str::from_utf8(line).ok().and_then(|digits| digits.parse::<usize>().ok())) {
            (b'$' | b'=', Some(len)) => {
                shown += &quoted(&resp[..len.min(length).min(resp.len())]);
                shown += if len > length { "..." } else { "" };
                resp = resp.get(len + 2..).unwrap_or_default();
            }
            (b'*' | b'~' | b'%' | b'>', Some(0)) => shown += "[]",
            (b'*' | b'~' | b'%' | b'>', Some(len)) => {
                shown += "[";
                open.push(if kind == b'%' { 2 * len } else { len });
                continue;
            }
            (b'$' | b'*' | b'_', _) => shown += "nil",
            (b'#', _) => shown += if line == b"t" { "true" } else { "false" },
            (b'-', _) => shown += &format!("(error) {}", unquoted()),
            _ => shown += &unquoted(),
        }
        while open.pop_if(|lacking| *lacking == 1).is_some() {
            shown += "]";
        }
        if let Some(lacking) = open.last_mut() {
            *lacking -= 1;
            shown += ", ";
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_fits_on_a_line() {
        assert_eq!(
            command(&[&b"SET"[..], b"a b", b"", "é".as_bytes(), b"\x1b\xff\n"]),
            r#"SET "a b" "" é "\x1b\xff\n""#
        );
        let nested = b"*5\r\n$3\r\na\r\n\r\n*2\r\n:-1\r\n%1\r\n+OK\r\n_\r\n*0\r\n$-1\r\n-ERR no\r\n";
        assert_eq!(reply(nested, 100), r#"["a\r\n", [-1, [OK, nil]], [], nil, (error) ERR no]"#);
        assert_eq!(reply(b"*2\r\n$9\r\nabcdefghi\r\n:1\r\n", 4), r#"["abcd"..., ..."#);
    }
}
