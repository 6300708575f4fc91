//! The four ways to say when something expires.

use crate::protocol::{Error, parse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeForm {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl TimeForm {
    /// The form that an upper-case option such as `PXAT` names.
    #[inline]
    pub fn of_option(option: &[u8]) -> Option<Self> {
        match option {
            b"EX" => Some(Self::Seconds),
            b"PX" => Some(Self::Millis),
            b"EXAT" => Some(Self::UnixSeconds),
            b"PXAT" => Some(Self::UnixMillis),
            _ => None,
        }
    }

    /// `time` in milliseconds since the Unix epoch, unless that overflows.
    #[inline]
    pub fn to_deadline(self, time: i64, now: u64) -> Option<i64> {
        match self {
            Self::Seconds => time.checked_mul(1000)?.checked_add_unsigned(now),
            Self::Millis => time.checked_add_unsigned(now),
            Self::UnixSeconds => time.checked_mul(1000),
            Self::UnixMillis => Some(time),
        }
    }

    /// A deadline in this form, with seconds rounded to the nearest.
    #[inline]
    pub fn express(self, deadline: u64, now: u64) -> i64 {
        (match self {
            Self::Seconds => (deadline.saturating_sub(now) + 500) / 1000,
            Self::Millis => deadline.saturating_sub(now),
            Self::UnixSeconds => (deadline + 500) / 1000,
            Self::UnixMillis => deadline,
        }) as i64
    }

    /// The deadline for an option's value, which must be positive. `command` is the name as the client typed it.
    #[inline]
    pub fn parse_positive(self, arg: &[u8], now: u64, command: &[u8]) -> Result<i64, Error> {
        let time = parse::integer(arg)?;
        self.to_deadline(time, now).filter(|_| time > 0).ok_or_else(|| invalid_expire_time(command))
    }
}

#[cold]
pub fn invalid_expire_time(command: &[u8]) -> Error {
    Error::quoting("ERR invalid expire time in '", &command.to_ascii_lowercase(), "' command")
}

bitflags::bitflags! {
    /// The `NX`, `XX`, `GT` and `LT` options of the expire commands.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct ExpireIf: u8 {
        const NX = 1;
        const XX = 2;
        const GT = 4;
        const LT = 8;
    }
}

impl ExpireIf {
    pub fn of_option(option: &[u8]) -> Option<Self> {
        Self::from_name(str::from_utf8(option).ok()?)
    }

    /// No deadline counts as later than any.
    #[inline]
    pub fn allows(self, current: Option<u64>, new: i64) -> bool {
        match current.map(|current| current as i64) {
            None => !self.intersects(Self::XX | Self::GT),
            Some(current) => {
                !self.contains(Self::NX)
                    && (new > current || !self.contains(Self::GT))
                    && (new < current || !self.contains(Self::LT))
            }
        }
    }
}
