//! cjson's settings, and the functions that read and change them.

use std::cell::Cell;
use std::ops::{Index, RangeInclusive};

use super::set_method;
use crate::scripting::luajit::{LuaError, LuaResult, LuaType, Stack, upvalue};
use crate::scripting::stdlib::arguments::int;

#[derive(Clone, Copy)]
pub(super) enum JsonSetting {
    SparseConvert,
    SparseRatio,
    SparseSafe,
    EncodeMaxDepth,
    DecodeMaxDepth,
    NumberPrecision,
    /// Only remembered: the buffer is always kept.
    KeepBuffer,
    EncodeInvalidNumbers,
    DecodeInvalidNumbers,
    DecodeWithArrayMark,
}

pub(super) const OFF: usize = 0;
pub(super) const ON: usize = 1;

#[derive(Clone, Copy)]
pub(super) struct Settings([usize; 10]);

impl Default for Settings {
    /// In the order of [`JsonSetting`].
    fn default() -> Self {
        Self([OFF, 2, 10, 1000, 1000, 14, ON, OFF, ON, OFF])
    }
}

impl Index<JsonSetting> for Settings {
    type Output = usize;

    fn index(&self, setting: JsonSetting) -> &usize {
        &self.0[setting as usize]
    }
}

enum Values {
    Words(&'static [&'static str]),
    Integers(RangeInclusive<i32>),
}

impl JsonSetting {
    fn values(self) -> Values {
        match self {
            Self::SparseRatio | Self::SparseSafe => Values::Integers(0..=i32::MAX),
            Self::EncodeMaxDepth | Self::DecodeMaxDepth => Values::Integers(1..=i32::MAX),
            Self::NumberPrecision => Values::Integers(1..=14),
            Self::EncodeInvalidNumbers => Values::Words(&["off", "on", "null"]),
            Self::SparseConvert | Self::KeepBuffer | Self::DecodeInvalidNumbers | Self::DecodeWithArrayMark => {
                Values::Words(&["off", "on"])
            }
        }
    }
}

/// Where the running function's settings are kept.
pub(super) trait SettingsHolder: 'static {
    fn load(stack: Stack) -> Settings;
    fn store(stack: Stack, setting: JsonSetting, value: usize);
}

/// The global `cjson`, which every run finds at its defaults.
#[derive(Default)]
pub(super) struct PerRun {
    run: Cell<u64>,
    settings: Cell<Settings>,
}

impl SettingsHolder for PerRun {
    #[inline]
    fn load(stack: Stack) -> Settings {
        let kept = stack.attached::<Self>();
        if kept.run.get() == stack.run_number() { kept.settings.get() } else { Settings::default() }
    }

    fn store(stack: Stack, setting: JsonSetting, value: usize) {
        let mut settings = Self::load(stack);
        settings.0[setting as usize] = value;
        let kept = stack.attached::<Self>();
        kept.run.set(stack.run_number());
        kept.settings.set(settings);
    }
}

/// One from `cjson.new()`. Its upvalue holds the settings that were changed.
pub(super) struct Own;

impl SettingsHolder for Own {
    fn load(stack: Stack) -> Settings {
        let mut settings = Settings::default();
        for (position, value) in (0..).zip(&mut settings.0) {
            stack.get_item(upvalue(1), position);
            *value = stack.number(-1).map_or(*value, |changed| changed as usize);
            stack.pop(1);
        }
        settings
    }

    fn store(stack: Stack, setting: JsonSetting, value: usize) {
        stack.push_number(value as f64);
        stack.set_item(upvalue(1), setting as i32);
    }
}

pub(super) fn set_methods<I: SettingsHolder>(stack: Stack) {
    use JsonSetting::*;
    set_method(stack, "encode_sparse_array", |stack| configure::<I>(stack, &[SparseConvert, SparseRatio, SparseSafe]));
    set_method(stack, "encode_max_depth", |stack| configure::<I>(stack, &[EncodeMaxDepth]));
    set_method(stack, "decode_max_depth", |stack| configure::<I>(stack, &[DecodeMaxDepth]));
    set_method(stack, "encode_number_precision", |stack| configure::<I>(stack, &[NumberPrecision]));
    set_method(stack, "encode_keep_buffer", |stack| configure::<I>(stack, &[KeepBuffer]));
    set_method(stack, "encode_invalid_numbers", |stack| configure::<I>(stack, &[EncodeInvalidNumbers]));
    set_method(stack, "decode_invalid_numbers", |stack| configure::<I>(stack, &[DecodeInvalidNumbers]));
    set_method(stack, "decode_array_with_array_mt", |stack| configure::<I>(stack, &[DecodeWithArrayMark]));
}

/// Sets those that have an argument, and returns them all.
fn configure<I: SettingsHolder>(stack: Stack, settings: &[JsonSetting]) -> LuaResult {
    let count = settings.len() as i32;
    if stack.top() > count {
        return Err(LuaError::argument(count + 1, "found too many arguments"));
    }
    stack.set_top(count);
    for (position, &setting) in (1..).zip(settings) {
        if !stack.is_none_or_nil(position) {
            I::store(stack, setting, read_value(stack, position, setting.values())?);
        }
        match (setting.values(), I::load(stack)[setting]) {
            (Values::Integers(_), value) => stack.push_number(value as f64),
            (Values::Words(_), value @ (OFF | ON)) => stack.push_boolean(value == ON),
            (Values::Words(words), value) => stack.push_bytes(words[value].as_bytes()),
        }
    }
    Ok(settings.len())
}

fn read_value(stack: Stack, position: i32, values: Values) -> LuaResult<usize> {
    match values {
        Values::Integers(range) => match int(stack, position)? {
            value if range.contains(&value) => Ok(value as usize),
            _ => Err(LuaError::argument(1, format!("expected integer between {} and {}", range.start(), range.end()))),
        },
        Values::Words(_) if stack.type_of(position) == LuaType::Boolean => Ok(stack.truthy(position).into()),
        Values::Words(words) => {
            let given = stack.check_bytes(position)?;
            let found = words.iter().position(|word| word.as_bytes() == given);
            found.ok_or_else(|| LuaError::argument(position, [b"invalid option '", given, b"'"].concat()))
        }
    }
}
