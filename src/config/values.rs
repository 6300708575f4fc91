//! The types of settings that are more than a number or a string, each with its syntax.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;
use std::{fmt, io};

use bitflags::{Flags, bitflags};

use super::kinds::{HostName, INT_MAX, Integer, OneOf, SettingType, Size, utf8};

/// Declares an enum with the name that each variant has in a config file.
macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $first:ident = $first_text:literal $(, $variant:ident = $text:literal)* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            #[default]
            $first,
            $($variant),*
        }

        impl $name {
            pub(super) const KIND: OneOf<Self> = OneOf(&[($first_text, Self::$first), $(($text, Self::$variant)),*]);

            pub fn name(self) -> &'static str {
                Self::KIND.0[self as usize].0
            }
        }
    )*};
}

choices! {
    MaxmemoryPolicy {
        NoEviction = "noeviction",
        VolatileLru = "volatile-lru",
        VolatileLfu = "volatile-lfu",
        VolatileRandom = "volatile-random",
        VolatileTtl = "volatile-ttl",
        VolatileLrm = "volatile-lrm",
        AllKeysLru = "allkeys-lru",
        AllKeysLfu = "allkeys-lfu",
        AllKeysRandom = "allkeys-random",
        AllKeysLrm = "allkeys-lrm",
    }
    AppendFsync { EverySec = "everysec", Always = "always", No = "no" }
    RdbDialect { Redis = "redis", Valkey = "valkey" }
    /// From the most talkative to the least.
    LogLevel { Debug = "debug", Verbose = "verbose", Notice = "notice", Warning = "warning", Nothing = "nothing" }
    /// The server whose Lua tables ours are laid out like.
    KeyOrder { Redis = "redis", Valkey = "valkey" }
    SyslogFacility {
        Local0 = "local0", Local1 = "local1", Local2 = "local2", Local3 = "local3",
        Local4 = "local4", Local5 = "local5", Local6 = "local6", Local7 = "local7",
        User = "user",
    }
    Supervised { No = "no", Systemd = "systemd", Auto = "auto" }
    /// Who may do something dangerous: nobody, anybody, or clients on this machine.
    Permission { No = "no", Yes = "yes", Local = "local" }
    ClientCertificates { Required = "yes", Ignored = "no", Optional = "optional" }
    DefaultChannels { None = "resetchannels", All = "allchannels" }
}

bitflags! {
    /// Which keyspace notifications are sent.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct EventClasses: u32 {
        const KEYSPACE = 1;
        const KEYEVENT = 1 << 1;
        const GENERIC = 1 << 2;
        const STRING = 1 << 3;
        const LIST = 1 << 4;
        const SET = 1 << 5;
        const HASH = 1 << 6;
        const ZSET = 1 << 7;
        const EXPIRED = 1 << 8;
        const EVICTED = 1 << 9;
        const STREAM = 1 << 10;
        const MODULE = 1 << 11;
        const KEY_MISS = 1 << 12;
        const NEW_KEY = 1 << 13;
        const OVERWRITTEN = 1 << 14;
        const TYPE_CHANGED = 1 << 15;
        const ARRAY = 1 << 16;
        const SUBKEYSPACE = 1 << 17;
        const SUBKEYEVENT = 1 << 18;
        const SUBKEYSPACE_ITEM = 1 << 19;
        const SUBKEYSPACE_EVENT = 1 << 20;
        /// `GENERIC` to `MODULE`, and `ARRAY`.
        const ALL = ((1 << 12) - (1 << 2)) | Self::ARRAY.bits();
        /// The four kinds of channel that name a hash's fields.
        const SUBKEY_CHANNELS = (1 << 21) - (1 << 17);
        const CHANNELS = Self::KEYSPACE.bits() | Self::KEYEVENT.bits() | Self::SUBKEY_CHANNELS.bits();
    }

    /// How a signal shuts the server down; the same words as `SHUTDOWN` takes.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ShutdownFlags: u8 {
        const SAVE = 1;
        const NOSAVE = 1 << 1;
        const NOW = 1 << 2;
        const FORCE = 1 << 3;
    }

    /// Empty means both.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct TlsVersions: u8 {
        const V1_2 = 1;
        const V1_3 = 1 << 1;
    }
}

pub struct EventLetters;

impl EventLetters {
    const LETTERS: [(u8, EventClasses); 22] = [
        (b'A', EventClasses::ALL),
        (b'g', EventClasses::GENERIC),
        (b'$', EventClasses::STRING),
        (b'l', EventClasses::LIST),
        (b's', EventClasses::SET),
        (b'h', EventClasses::HASH),
        (b'z', EventClasses::ZSET),
        (b'x', EventClasses::EXPIRED),
        (b'e', EventClasses::EVICTED),
        (b't', EventClasses::STREAM),
        (b'd', EventClasses::MODULE),
        (b'a', EventClasses::ARRAY),
        (b'n', EventClasses::NEW_KEY),
        (b'o', EventClasses::OVERWRITTEN),
        (b'c', EventClasses::TYPE_CHANGED),
        (b'K', EventClasses::KEYSPACE),
        (b'E', EventClasses::KEYEVENT),
        (b'm', EventClasses::KEY_MISS),
        (b'S', EventClasses::SUBKEYSPACE),
        (b'T', EventClasses::SUBKEYEVENT),
        (b'I', EventClasses::SUBKEYSPACE_ITEM),
        (b'V', EventClasses::SUBKEYSPACE_EVENT),
    ];
}

impl SettingType<EventClasses> for EventLetters {
    fn read(&self, text: &[u8], value: &mut EventClasses) -> Result<(), String> {
        let class = |letter: &u8| Self::LETTERS.iter().find(|(known, _)| known == letter).map(|(_, class)| *class);
        let classes = text.iter().map(class).collect::<Option<_>>();
        *value = classes.ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.")?;
        Ok(())
    }
    fn show(&self, value: &EventClasses) -> Vec<u8> {
        let (mut left, mut letters) = (*value, Vec::new());
        for (letter, class) in Self::LETTERS {
            if left.contains(class) {
                left.remove(class);
                letters.push(letter);
            }
        }
        letters
    }
    fn describe(&self) -> String {
        "letters of `KESTIVAg$lshzxetdamnoc`".into()
    }
}

/// Any number of names. The name of the empty set, if there is one, is shown when no flag is set.
pub struct SomeOf<T: 'static>(pub OneOf<T>);

impl ShutdownFlags {
    pub(super) const KIND: SomeOf<Self> = SomeOf(OneOf(&[
        ("default", Self::empty()),
        ("save", Self::SAVE),
        ("nosave", Self::NOSAVE),
        ("now", Self::NOW),
        ("force", Self::FORCE),
    ]));
}

impl TlsVersions {
    pub(super) const KIND: SomeOf<Self> = SomeOf(OneOf(&[("TLSv1.2", Self::V1_2), ("TLSv1.3", Self::V1_3)]));
}

impl<T: Flags + Copy> SettingType<T> for SomeOf<T> {
    const IS_LIST: bool = true;

    fn read(&self, text: &[u8], value: &mut T) -> Result<(), String> {
        let mut flags = T::empty();
        for word in words(text)? {
            flags.insert(self.0.parse(word.as_bytes())?);
        }
        *value = flags;
        Ok(())
    }
    fn show(&self, value: &T) -> Vec<u8> {
        let set = self.0.0.iter().filter(|(_, flag)| value.contains(*flag) && flag.is_empty() == value.is_empty());
        spaced(set.map(|(name, _)| name))
    }
    fn describe(&self) -> String {
        format!("any of {}", self.0.names())
    }
}

fn words(text: &[u8]) -> Result<Vec<&str>, String> {
    Ok(utf8(text)?.split_ascii_whitespace().collect())
}

fn spaced(items: impl Iterator<Item = impl ToString>) -> Vec<u8> {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(" ").into()
}

/// Another server.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub struct HostAndPort;

impl SettingType<Option<Address>> for HostAndPort {
    const IS_LIST: bool = true;

    fn read(&self, text: &[u8], value: &mut Option<Address>) -> Result<(), String> {
        *value = match words(text)?[..] {
            [] => None,
            [no, one] if no.eq_ignore_ascii_case("no") && one.eq_ignore_ascii_case("one") => None,
            [host, port] => {
                Some(Address { host: HostName::parse(host)?, port: Integer(0, 65535).parse(port.as_bytes())? })
            }
            _ => return Err("expected a host and a port, with a space between them".into()),
        };
        Ok(())
    }
    fn show(&self, value: &Option<Address>) -> Vec<u8> {
        spaced(value.iter().map(|Address { host, port }| format!("{host} {port}")))
    }
    fn describe(&self) -> String {
        "host port".into()
    }
}

/// An interface to listen on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress {
    /// An address or name, `*` for all of IPv4, or `::*` for all of IPv6.
    pub host: String,
    /// Written with a leading `-`: skipped when this machine has no such address.
    pub optional: bool,
}

impl BindAddress {
    /// A name stands for its IPv4 address, if it has one.
    pub fn resolve(&self, port: u16) -> io::Result<SocketAddr> {
        let host = match &*self.host {
            "*" => "0.0.0.0",
            "::*" => "::",
            host => host,
        };
        (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::AddrNotAvailable.into())
    }
}

pub struct Interfaces;

impl SettingType<Vec<BindAddress>> for Interfaces {
    const IS_LIST: bool = true;

    fn read(&self, text: &[u8], value: &mut Vec<BindAddress>) -> Result<(), String> {
        let interface = |word: &str| {
            let host = word.strip_prefix('-').unwrap_or(word);
            let checked = if matches!(host, "*" | "::*") { host.to_owned() } else { HostName::parse(host)? };
            Ok(BindAddress { host: checked, optional: host.len() < word.len() })
        };
        *value = words(text)?.into_iter().map(interface).collect::<Result<_, String>>()?;
        Ok(())
    }
    fn show(&self, value: &Vec<BindAddress>) -> Vec<u8> {
        spaced(value.iter().map(|address| format!("{}{}", if address.optional { "-" } else { "" }, address.host)))
    }
    fn describe(&self) -> String {
        "addresses".into()
    }
}

/// Take a snapshot once `after` has passed and `changes` writes were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavePoint {
    pub after: Duration,
    pub changes: u64,
}

pub struct SavePoints;

impl SettingType<Vec<SavePoint>> for SavePoints {
    const IS_LIST: bool = true;

    fn read(&self, text: &[u8], value: &mut Vec<SavePoint>) -> Result<(), String> {
        let point = |pair: &[&str]| {
            let after = Duration::from_secs(Integer(1, INT_MAX).parse(pair[0].as_bytes()).ok()?);
            Some(SavePoint { after, changes: pair.get(1)?.parse().ok()? })
        };
        *value = words(text)?.chunks(2).map(point).collect::<Option<_>>().ok_or("Invalid save parameters")?;
        Ok(())
    }
    fn show(&self, value: &Vec<SavePoint>) -> Vec<u8> {
        spaced(value.iter().map(|point| format!("{} {}", point.after.as_secs(), point.changes)))
    }
    fn describe(&self) -> String {
        "seconds changes ...".into()
    }
}

pub struct Percentiles;

impl SettingType<Vec<f64>> for Percentiles {
    const IS_LIST: bool = true;

    fn read(&self, text: &[u8], value: &mut Vec<f64>) -> Result<(), String> {
        let percent = |word: &str| match word.parse::<f64>() {
            Ok(percent @ 0.0..=100.0) => Ok(percent.abs()),
            Ok(_) => Err("latency-tracking-info-percentiles parameters should sit between [0.0,100.0]"),
            Err(_) => Err("Invalid latency-tracking-info-percentiles parameters"),
        };
        *value = words(text)?.into_iter().map(percent).collect::<Result<_, _>>()?;
        Ok(())
    }
    fn show(&self, value: &Vec<f64>) -> Vec<u8> {
        spaced(value.iter())
    }
    fn describe(&self) -> String {
        "0 to 100 ...".into()
    }
}

/// A part of the memory that the server may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemoryShare {
    #[default]
    Unlimited,
    Bytes(usize),
    Percent(u8),
}

impl MemoryShare {
    #[inline]
    pub fn of(self, maxmemory: usize) -> Option<usize> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Percent(percent) if maxmemory != 0 => Some(maxmemory / 100 * usize::from(percent)),
            _ => None,
        }
    }
}

pub struct SizeOrPercent;

impl SettingType<MemoryShare> for SizeOrPercent {
    fn read(&self, text: &[u8], value: &mut MemoryShare) -> Result<(), String> {
        let share = match text.strip_suffix(b"%") {
            Some(number) => MemoryShare::Percent(Integer(0, 100).parse(number)?),
            None => MemoryShare::Bytes(Size(0).parse(text)?),
        };
        *value = if matches!(share, MemoryShare::Bytes(0) | MemoryShare::Percent(0)) {
            MemoryShare::Unlimited
        } else {
            share
        };
        Ok(())
    }
    fn show(&self, value: &MemoryShare) -> Vec<u8> {
        match value {
            MemoryShare::Percent(percent) => format!("{percent}%").into(),
            _ => value.of(0).unwrap_or(0).to_string().into(),
        }
    }
    fn describe(&self) -> String {
        "bytes, or a percentage of `maxmemory`".into()
    }
}

/// A client is dropped with more than `hard` bytes unsent, or more than `soft` for `soft_time`. Zero means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BufferLimit {
    pub hard: usize,
    pub soft: usize,
    pub soft_time: Duration,
}

impl BufferLimit {
    /// Whether `len` bytes of unsent output are too many. `over_soft_since` is kept by the caller between checks.
    pub fn is_exceeded(&self, len: usize, over_soft_since: &mut Option<std::time::Instant>) -> bool {
        let over = |limit| limit != 0 && len >= limit;
        *over_soft_since = over(self.soft).then(|| over_soft_since.unwrap_or_else(std::time::Instant::now));
        over(self.hard) || over_soft_since.is_some_and(|since| since.elapsed() > self.soft_time)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BufferLimits {
    pub normal: BufferLimit,
    pub replica: BufferLimit,
    pub pubsub: BufferLimit,
}

/// Changes only the classes that it names.
pub struct LimitsByClass;

impl SettingType<BufferLimits> for LimitsByClass {
    const IS_LIST: bool = true;

    fn read(&self, text: &[u8], value: &mut BufferLimits) -> Result<(), String> {
        let limit = |hard: &str, soft: &str, seconds: &str| {
            Some(BufferLimit {
                hard: Size(0).parse(hard.as_bytes()).ok()?,
                soft: Size(0).parse(soft.as_bytes()).ok()?,
                soft_time: Duration::from_secs(Integer(0, INT_MAX).parse(seconds.as_bytes()).ok()?),
            })
        };
        for group in words(text)?.chunks(4) {
            let [class, hard, soft, seconds] = group else {
                return Err("Wrong number of arguments in buffer limit configuration.".into());
            };
            let slot = match &*class.to_ascii_lowercase() {
                "normal" => &mut value.normal,
                "replica" | "slave" => &mut value.replica,
                "pubsub" => &mut value.pubsub,
                _ => return Err("Invalid client class specified in buffer limit configuration.".into()),
            };
            *slot = limit(hard, soft, seconds)
                .ok_or("Error in hard, soft or soft_seconds setting in buffer limit configuration.")?;
        }
        Ok(())
    }
    fn show(&self, value: &BufferLimits) -> Vec<u8> {
        let classes = [("normal", value.normal), ("slave", value.replica), ("pubsub", value.pubsub)];
        spaced(classes.iter().map(|(class, it)| format!("{class} {} {} {}", it.hard, it.soft, it.soft_time.as_secs())))
    }
    fn describe(&self) -> String {
        "class hard soft seconds ...".into()
    }
}
