//! The arguments and reply that `SCAN`, `HSCAN`, `SSCAN` and `ZSCAN` share.

use crate::protocol::{Args, Error, Keyword, Reply, parse};
use crate::text::{Glob, NumberText};

pub struct Scan<'a> {
    pub cursor: u64,
    pub count: usize,
    pattern: Option<Glob<'a>>,
    pub pattern_text: &'a [u8],
}

pub type Rest<'a> = std::slice::Iter<'a, &'a [u8]>;

impl<'a> Scan<'a> {
    /// Parses a cursor and the options after it. `other` gets each upper-case option that is not `MATCH` or `COUNT`.
    pub fn parse(
        args: Args<'a>,
        mut other: impl FnMut(&[u8], &mut Rest<'a>) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut rest = args.iter();
        let mut scan = Self {
            cursor: Self::parse_cursor(parse::value(&mut rest)?)?,
            count: 10,
            pattern: None,
            pattern_text: b"*",
        };
        while let Some(option) = rest.next() {
            match &*Keyword::new(option) {
                b"MATCH" => {
                    scan.pattern_text = parse::value(&mut rest)?;
                    scan.pattern = Some(Glob::new(scan.pattern_text));
                }
                b"COUNT" => match parse::integer(parse::value(&mut rest)?)? {
                    ..=0 => return Err(Error::SYNTAX),
                    count => scan.count = count as usize,
                },
                option => other(option, &mut rest)?,
            }
        }
        Ok(scan)
    }

    /// The error for an upper-case option that this kind of scan does not take.
    pub fn unknown_option(option: &[u8]) -> Error {
        match option {
            b"NOVALUES" => Error::fixed("ERR NOVALUES option can only be used in HSCAN"),
            _ => Error::SYNTAX,
        }
    }

    pub fn parse_cursor(arg: &[u8]) -> Result<u64, Error> {
        str::from_utf8(arg.trim_ascii_start())
            .ok()
            .and_then(|cursor| cursor.parse().ok())
            .ok_or(Error::fixed("ERR invalid cursor"))
    }

    #[inline]
    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.matches(name))
    }

    /// Starts the reply. Exactly `items` values must follow.
    pub fn begin_reply(reply: &mut dyn Reply, next_cursor: u64, items: usize) {
        reply.array(2);
        reply.bulk(&NumberText::integer(next_cursor));
        reply.array(items);
    }
}
