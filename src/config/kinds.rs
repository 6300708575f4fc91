//! How the plain kinds of value are read from text and written back.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use crate::text::parse_integer;

/// Whatever `show` writes, `read` takes back unchanged.
pub trait SettingType<T> {
    /// Whether a file may give the value as several words, which are then joined with spaces.
    const IS_LIST: bool = false;

    /// An error never repeats `text`, which may be a password.
    fn read(&self, text: &[u8], value: &mut T) -> Result<(), String>;
    fn show(&self, value: &T) -> Vec<u8>;
    /// What is allowed, for the manual.
    fn describe(&self) -> String;
}

pub const INT_MAX: i64 = i32::MAX as i64;

pub fn utf8(text: &[u8]) -> Result<&str, String> {
    str::from_utf8(text).ok().filter(|text| !text.contains('\0')).ok_or_else(|| "argument must be UTF-8 text".into())
}

pub struct YesNo;

impl SettingType<bool> for YesNo {
    fn read(&self, text: &[u8], value: &mut bool) -> Result<(), String> {
        *value = match &text.to_ascii_lowercase()[..] {
            b"yes" => true,
            b"no" => false,
            _ => return Err("argument must be 'yes' or 'no'".into()),
        };
        Ok(())
    }
    fn show(&self, value: &bool) -> Vec<u8> {
        if *value { "yes" } else { "no" }.into()
    }
    fn describe(&self) -> String {
        "yes, no".into()
    }
}

/// The least and the greatest value.
pub struct Integer(pub i64, pub i64);

impl Integer {
    fn check<T: TryFrom<i64>>(&self, number: i64) -> Result<T, String> {
        let Self(least, most) = *self;
        let fitting = T::try_from(number).ok().filter(|_| (least..=most).contains(&number));
        fitting.ok_or_else(|| format!("argument must be between {least} and {most} inclusive"))
    }

    pub fn parse<T: TryFrom<i64>>(&self, text: &[u8]) -> Result<T, String> {
        self.check(parse_integer(text).ok_or("argument couldn't be parsed into an integer")?)
    }
}

impl<T: TryFrom<i64> + ToString> SettingType<T> for Integer {
    fn read(&self, text: &[u8], value: &mut T) -> Result<(), String> {
        self.parse(text).map(|number| *value = number)
    }
    fn show(&self, value: &T) -> Vec<u8> {
        value.to_string().into()
    }
    fn describe(&self) -> String {
        if self.1 >= INT_MAX { format!("{} or more", self.0) } else { format!("{} to {}", self.0, self.1) }
    }
}

/// A number of bytes with an optional unit, of at least the given size.
pub struct Size(pub i64);

impl Size {
    pub fn parse<T: TryFrom<i64>>(&self, text: &[u8]) -> Result<T, String> {
        let (digits, unit) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let scale = match &unit.to_ascii_lowercase()[..] {
            b"" | b"b" => Some(1),
            b"k" => Some(1000),
            b"kb" => Some(1 << 10),
            b"m" => Some(1_000_000),
            b"mb" => Some(1 << 20),
            b"g" => Some(1_000_000_000),
            b"gb" => Some(1 << 30),
            _ => None,
        };
        let bytes = utf8(digits)?.parse::<i64>().ok().zip(scale).and_then(|(count, scale)| count.checked_mul(scale));
        Integer(self.0, i64::MAX).check(bytes.ok_or("argument must be a memory value")?)
    }
}

impl<T: TryFrom<i64> + ToString> SettingType<T> for Size {
    fn read(&self, text: &[u8], value: &mut T) -> Result<(), String> {
        self.parse(text).map(|bytes| *value = bytes)
    }
    fn show(&self, value: &T) -> Vec<u8> {
        value.to_string().into()
    }
    fn describe(&self) -> String {
        if self.0 > 1 { format!("bytes, {} or more", self.0) } else { "bytes".into() }
    }
}

/// A whole number of seconds or milliseconds, of at least the given count.
pub enum Time {
    Seconds(i64),
    Millis(i64),
}

impl SettingType<Duration> for Time {
    fn read(&self, text: &[u8], value: &mut Duration) -> Result<(), String> {
        *value = match *self {
            Self::Seconds(least) => Duration::from_secs(Integer(least, INT_MAX).parse(text)?),
            Self::Millis(least) => Duration::from_millis(Integer(least, i64::MAX).parse(text)?),
        };
        Ok(())
    }
    fn show(&self, value: &Duration) -> Vec<u8> {
        match self {
            Self::Seconds(_) => value.as_secs().to_string().into(),
            Self::Millis(_) => value.as_millis().to_string().into(),
        }
    }
    fn describe(&self) -> String {
        match self {
            Self::Seconds(_) => "seconds".into(),
            Self::Millis(_) => "milliseconds".into(),
        }
    }
}

/// File permissions.
pub struct Octal;

impl SettingType<u32> for Octal {
    fn read(&self, text: &[u8], value: &mut u32) -> Result<(), String> {
        let mode = u32::from_str_radix(utf8(text)?, 8).ok().filter(|mode| *mode <= 0o777);
        *value = mode.ok_or("argument must be an octal number between 0 and 777")?;
        Ok(())
    }
    fn show(&self, value: &u32) -> Vec<u8> {
        format!("{value:o}").into()
    }
    fn describe(&self) -> String {
        "octal".into()
    }
}

/// Any bytes. An empty value is `None`, here and for the other optional kinds.
pub struct AnyBytes;

impl SettingType<Option<Vec<u8>>> for AnyBytes {
    fn read(&self, text: &[u8], value: &mut Option<Vec<u8>>) -> Result<(), String> {
        *value = (!text.is_empty()).then(|| text.to_vec());
        Ok(())
    }
    fn show(&self, value: &Option<Vec<u8>>) -> Vec<u8> {
        value.clone().unwrap_or_default()
    }
    fn describe(&self) -> String {
        "text".into()
    }
}

/// Several words of any bytes.
pub struct Words;

impl SettingType<Option<Vec<u8>>> for Words {
    const IS_LIST: bool = true;

    fn read(&self, text: &[u8], value: &mut Option<Vec<u8>>) -> Result<(), String> {
        AnyBytes.read(text, value)
    }
    fn show(&self, value: &Option<Vec<u8>>) -> Vec<u8> {
        AnyBytes.show(value)
    }
    fn describe(&self) -> String {
        "words".into()
    }
}

/// A host name or IP address. It is later printed in `INFO` and `CLUSTER NODES`, so it cannot hold their separators.
pub struct HostName;

impl HostName {
    pub fn parse(text: &str) -> Result<String, String> {
        let is_valid = text.len() < 256 && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:%".contains(c));
        is_valid.then(|| text.to_owned()).ok_or_else(|| "argument must be a host name or an IP address".into())
    }
}

impl SettingType<Option<String>> for HostName {
    fn read(&self, text: &[u8], value: &mut Option<String>) -> Result<(), String> {
        *value = Some(Self::parse(utf8(text)?)?).filter(|host| !host.is_empty());
        Ok(())
    }
    fn show(&self, value: &Option<String>) -> Vec<u8> {
        value.clone().unwrap_or_default().into()
    }
    fn describe(&self) -> String {
        "host".into()
    }
}

/// A path; a relative one starts from `dir`.
pub struct FilePath;

impl SettingType<Option<PathBuf>> for FilePath {
    fn read(&self, text: &[u8], value: &mut Option<PathBuf>) -> Result<(), String> {
        *value = (!text.is_empty()).then(|| OsStr::from_bytes(text).into());
        Ok(())
    }
    fn show(&self, value: &Option<PathBuf>) -> Vec<u8> {
        value.as_ref().map(|path| path.as_os_str().as_bytes().to_vec()).unwrap_or_default()
    }
    fn describe(&self) -> String {
        "path".into()
    }
}

/// A path, made absolute when it is read. A relative one starts from the value before.
pub struct Directory;

impl SettingType<PathBuf> for Directory {
    fn read(&self, text: &[u8], value: &mut PathBuf) -> Result<(), String> {
        let path = std::path::absolute(value.join(OsStr::from_bytes(text))).map_err(|error| error.to_string())?;
        *value = path.components().collect();
        Ok(())
    }
    fn show(&self, value: &PathBuf) -> Vec<u8> {
        value.as_os_str().as_bytes().to_vec()
    }
    fn describe(&self) -> String {
        "path".into()
    }
}

/// A name inside `dir`.
pub struct FileName;

impl SettingType<String> for FileName {
    fn read(&self, text: &[u8], value: &mut String) -> Result<(), String> {
        let name = utf8(text)?;
        if matches!(name, "" | "." | "..") || name.contains(['/', '\\']) {
            return Err("argument must be a file name, not a path".into());
        }
        *value = name.to_owned();
        Ok(())
    }
    fn show(&self, value: &String) -> Vec<u8> {
        value.clone().into()
    }
    fn describe(&self) -> String {
        "file name".into()
    }
}

/// One of a fixed set of names.
pub struct OneOf<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy> OneOf<T> {
    pub fn parse(&self, text: &[u8]) -> Result<T, String> {
        let found = self.0.iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(text));
        found
            .map(|(_, value)| *value)
            .ok_or_else(|| format!("argument(s) must be one of the following: {}", self.names()))
    }

    pub fn names(&self) -> String {
        self.0.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
    }
}

impl<T: Copy + PartialEq> SettingType<T> for OneOf<T> {
    fn read(&self, text: &[u8], value: &mut T) -> Result<(), String> {
        self.parse(text).map(|choice| *value = choice)
    }
    fn show(&self, value: &T) -> Vec<u8> {
        self.0.iter().find(|(_, choice)| choice == value).map(|(name, _)| (*name).into()).unwrap_or_default()
    }
    fn describe(&self) -> String {
        self.names()
    }
}

/// One of a fixed set of names, kept as text.
pub struct AnyOf(pub &'static [&'static str]);

impl SettingType<String> for AnyOf {
    fn read(&self, text: &[u8], value: &mut String) -> Result<(), String> {
        let name = self.0.iter().find(|name| name.as_bytes().eq_ignore_ascii_case(text));
        *value =
            name.ok_or_else(|| format!("argument(s) must be one of the following: {}", self.describe()))?.to_string();
        Ok(())
    }
    fn show(&self, value: &String) -> Vec<u8> {
        value.clone().into()
    }
    fn describe(&self) -> String {
        self.0.join(", ")
    }
}
