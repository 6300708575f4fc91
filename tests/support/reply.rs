//! Replies, and what tests say about them.

use std::fmt;
use std::io::{self, BufRead};

/// A RESP2 or RESP3 value.
///
/// As text: `OK`, `42`, `nil`, `true`, `[a, b]`, `{field: value}`, `(error) ERR why`. A set or a push looks like an
/// array, and bytes that are not UTF-8 look like `\xff`. [`Value::typed`] tells the types apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Nil,
    Status(String),
    Error(String),
    Int(i64),
    Bulk(Vec<u8>),
    Array(Vec<Value>),
    Bool(bool),
    Double(String),
    BigNumber(String),
    Verbatim(Vec<u8>),
    Map(Vec<(Value, Value)>),
    Set(Vec<Value>),
    Push(Vec<Value>),
}

impl Value {
    /// Reads one value, appending its bytes to `raw`.
    pub(super) fn read(input: &mut impl BufRead, raw: &mut Vec<u8>) -> io::Result<Self> {
        let start = raw.len();
        input.read_until(b'\n', raw)?;
        let Some([kind, line @ ..]) = raw[start..].strip_suffix(b"\r\n") else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let (kind, line) = (*kind, String::from_utf8_lossy(line).into_owned());
        let number = || line.parse::<i64>().map_err(|_| io::Error::other(format!("not a number: {line:?}")));
        let mut items = |count| (0..count).map(|_| Self::read(input, raw)).collect::<io::Result<Vec<_>>>();
        Ok(match kind {
            b'+' => Self::Status(line),
            b'-' => Self::Error(line),
            b':' => Self::Int(number()?),
            b',' => Self::Double(line),
            b'(' => Self::BigNumber(line),
            b'#' => Self::Bool(line == "t"),
            b'_' => Self::Nil,
            b'$' | b'*' if line == "-1" => Self::Nil,
            b'*' => Self::Array(items(number()?)?),
            b'~' => Self::Set(items(number()?)?),
            b'>' => Self::Push(items(number()?)?),
            b'%' => Self::Map(pair_up(items(number()? * 2)?)),
            b'|' => items(number()? * 2 + 1)?.pop().unwrap(),
            b'$' | b'=' => {
                let mut bytes = vec![0; number()? as usize + 2];
                input.read_exact(&mut bytes)?;
                raw.extend_from_slice(&bytes);
                assert_eq!(bytes.split_off(bytes.len() - 2), b"\r\n", "a string is longer than its header says");
                if kind == b'$' { Self::Bulk(bytes) } else { Self::Verbatim(bytes.split_off("txt:".len())) }
            }
            _ => return Err(io::Error::other(format!("not RESP: {}{line}", kind.escape_ascii()))),
        })
    }

    pub fn text(&self) -> String {
        self.to_string()
    }

    /// As the text, but a string that could be taken for another type is quoted (`'42'`, `'nil'`, `'OK'`), and rare
    /// types have their sign from RESP: `+status`, `,1.5`, `(123`, `~[set]`, `>[push]`.
    pub fn typed(&self) -> String {
        const USUAL_STATUSES: [&str; 3] = ["OK", "PONG", "QUEUED"];
        let list = |items: &[Self]| items.iter().map(Self::typed).collect::<Vec<_>>().join(", ");
        let text = self.text();
        let is_ambiguous = || {
            text.parse::<i64>().is_ok_and(|number| number.to_string() == text)
                || USUAL_STATUSES.iter().chain(&["nil", "true", "false", "[]", "{}"]).any(|word| *word == text)
        };
        match self {
            Self::Bulk(_) | Self::Verbatim(_) if is_ambiguous() => format!("'{text}'"),
            Self::Status(_) if !USUAL_STATUSES.contains(&&*text) => format!("+{text}"),
            Self::Double(_) => format!(",{text}"),
            Self::BigNumber(_) => format!("({text}"),
            Self::Array(items) => format!("[{}]", list(items)),
            Self::Set(items) => format!("~[{}]", list(items)),
            Self::Push(items) => format!(">[{}]", list(items)),
            Self::Map(pairs) => {
                let entries = pairs.iter().map(|(name, value)| format!("{}: {}", name.typed(), value.typed()));
                format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
            }
            _ => text,
        }
    }

    /// An integer, or a string that holds one.
    #[track_caller]
    pub fn int(&self) -> i64 {
        let Ok(number) = self.text().parse() else { panic!("not an integer: {self}") };
        number
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bulk(bytes) | Self::Verbatim(bytes) => bytes,
            _ => panic!("not a string: {self}"),
        }
    }

    #[track_caller]
    pub fn items(&self) -> &[Self] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => items,
            _ => panic!("not an array: {self}"),
        }
    }

    /// The text of each item.
    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        self.items().iter().map(Self::text).collect()
    }

    /// The entries of a map, or of an array that alternates names and values.
    #[track_caller]
    pub fn pairs(&self) -> Vec<(Self, Self)> {
        match self {
            Self::Map(pairs) => pairs.clone(),
            _ => pair_up(self.items().to_vec()),
        }
    }

    #[track_caller]
    pub fn field(&self, name: &str) -> Self {
        let Some((_, value)) = self.pairs().into_iter().find(|(key, _)| key.text() == name) else {
            panic!("no field {name} in {self}")
        };
        value
    }

    /// A field of `INFO`'s text.
    pub fn info_field(&self, name: &str) -> Option<String> {
        self.text().lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.to_owned()))
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }
}

fn pair_up(items: Vec<Value>) -> Vec<(Value, Value)> {
    let mut items = items.into_iter();
    std::iter::from_fn(|| items.next().zip(items.next())).collect()
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("nil"),
            Self::Status(text) | Self::Double(text) | Self::BigNumber(text) => f.write_str(text),
            Self::Error(text) => write!(f, "(error) {text}"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Bulk(bytes) | Self::Verbatim(bytes) => bytes
                .utf8_chunks()
                .try_for_each(|chunk| write!(f, "{}{}", chunk.valid(), chunk.invalid().escape_ascii())),
            Self::Array(_) | Self::Set(_) | Self::Push(_) => write!(f, "[{}]", self.texts().join(", ")),
            Self::Map(pairs) => {
                let entries: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}: {value}")).collect();
                write!(f, "{{{}}}", entries.join(", "))
            }
        }
    }
}

/// A [`Value`] that remembers its request and its bytes on the wire.
#[derive(Clone, Debug)]
pub struct Reply {
    pub value: Value,
    pub raw: Vec<u8>,
    pub(super) request: String,
}

impl std::ops::Deref for Reply {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.value
    }
}

impl Reply {
    /// What lies at a path of fields and positions, such as `steps.0.reply`, to assert on. It has no raw bytes.
    #[track_caller]
    pub fn at(&self, path: &str) -> Self {
        let step = |value: Value, name: &str| {
            name.parse().map_or_else(|_| value.field(name), |at: usize| value.items()[at].clone())
        };
        Self { value: path.split('.').fold(self.value.clone(), step), raw: Vec::new(), request: self.request.clone() }
    }

    /// Asserts the reply, written as by [`Value::typed`].
    #[track_caller]
    pub fn is(&self, expected: impl fmt::Display) {
        assert_eq!(self.typed(), expected.to_string(), "the reply to {}", self.request);
    }

    /// Asserts the bytes on the wire.
    #[track_caller]
    pub fn is_raw(&self, expected: impl AsRef<[u8]>) {
        let show = |bytes: &[u8]| bytes.escape_ascii().to_string();
        assert_eq!(show(&self.raw), show(expected.as_ref()), "the reply to {}", self.request);
    }

    /// Asserts an array's items, in any order.
    #[track_caller]
    pub fn is_unordered(&self, expected: &[&str]) {
        let (mut found, mut expected) = (self.texts(), expected.to_vec());
        found.sort();
        expected.sort();
        assert_eq!(found, expected, "the reply to {}", self.request);
    }

    /// Asserts a part of the reply's text.
    #[track_caller]
    pub fn contains(&self, part: &str) -> &Self {
        assert!(self.text().contains(part), "the reply to {} lacks {part:?}: {}", self.request, self.value);
        self
    }

    /// Asserts an error that starts with `start`.
    #[track_caller]
    pub fn fails_with(&self, start: &str) -> &Self {
        let matches = matches!(&self.value, Value::Error(message) if message.starts_with(start));
        assert!(matches, "{} should fail with {start:?}, but gave: {}", self.request, self.value);
        self
    }

    /// Asserts anything but an error.
    #[track_caller]
    pub fn succeeds(&self) -> &Self {
        assert!(!self.is_error(), "{} gave: {}", self.request, self.value);
        self
    }
}
