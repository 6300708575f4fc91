//! The arguments of the commands that take `FIELDS numfields ...`.

use smallvec::SmallVec;

use crate::commands::Context;
use crate::commands::deadline::{ExpireIf, TimeForm, invalid_expire_time};
use crate::commands::prelude::*;

/// The latest deadline that Redis allows a field.
const MAX_DEADLINE: i64 = (1 << 46) - 1;

pub type Names<'a> = SmallVec<[&'a [u8]; 16]>;

/// What becomes of a field's deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Renewal {
    Keep,
    Clear,
    At(i64),
}

pub struct FieldOptions<'a> {
    /// Names, or for `HSETEX` names and values.
    pub fields: Args<'a>,
    pub renewal: Renewal,
    pub condition: ExpireIf,
    /// `FXX` or `FNX`.
    pub must_exist: Option<bool>,
}

/// For `key FIELDS numfields field [field ...]`, with no options.
pub fn exact_fields(args: Args<'_>) -> Result<Args<'_>, Error> {
    if !args[2].eq_ignore_ascii_case(b"FIELDS") {
        return Err(Error::fixed("ERR Mandatory argument FIELDS is missing or not at the right position"));
    }
    match parse::at_least(1, args[3], Error::fixed("ERR Number of fields must be a positive integer"))? {
        count if count == args.len() - 4 => Ok(&args[4..]),
        _ => Err(Error::fixed("ERR The `numfields` parameter must match the number of arguments")),
    }
}

fn parse_deadline(context: &Context, form: TimeForm, time: &[u8], command: &[u8]) -> Result<i64, Error> {
    let time = parse::integer(time)?;
    if time < 0 {
        return Err(Error::fixed("ERR invalid expire time, must be >= 0"));
    }
    let deadline = form.to_deadline(time, context.now());
    deadline
        .filter(|deadline| *deadline <= MAX_DEADLINE || context.replaying)
        .ok_or_else(|| invalid_expire_time(command))
}

fn parse_count(arg: &[u8], error: &'static str) -> Result<usize, Error> {
    parse::short_integer(arg).ok().filter(|count| *count > 0).map(|count| count as usize).ok_or(Error::fixed(error))
}

fn unknown(argument: &[u8]) -> Error {
    Error::quoting("ERR unknown argument: ", argument, "")
}

impl<'a> FieldOptions<'a> {
    fn new(renewal: Renewal) -> Self {
        Self { fields: &[], renewal, condition: ExpireIf::empty(), must_exist: None }
    }

    /// Takes `count` fields of `width` arguments each, and returns what follows them.
    fn take_fields(&mut self, rest: Args<'a>, count: usize, width: usize) -> Result<Args<'a>, Error> {
        let split = rest.split_at_checked(count * width);
        let (fields, rest) = split.ok_or(Error::fixed("ERR wrong number of arguments"))?;
        self.fields = fields;
        Ok(rest)
    }

    fn check_no_fields_yet(&self) -> Outcome {
        if self.fields.is_empty() { Ok(()) } else { Err(Error::fixed("ERR FIELDS keyword specified multiple times")) }
    }

    fn complete(self) -> Result<Self, Error> {
        if self.fields.is_empty() { Err(Error::fixed("ERR missing FIELDS argument")) } else { Ok(self) }
    }

    /// For `HEXPIRE` and its like.
    pub fn of_expire(context: &Context, args: Args<'a>, form: TimeForm) -> Result<Self, Error> {
        let mut options = Self::new(Renewal::At(parse_deadline(context, form, args[2], args[0])?));
        let mut rest = &args[3..];
        while let [option, after @ ..] = rest {
            let keyword = &*Keyword::new(option);
            rest = after;
            if keyword == b"FIELDS" {
                options.check_no_fields_yet()?;
                if rest.len() < 2 {
                    return Err(Error::fixed("ERR FIELDS requires at least numfields and one field argument"));
                }
                let count = parse_count(rest[0], "ERR Parameter `numFields` should be greater than 0");
                rest = options.take_fields(&rest[1..], count?, 1)?;
            } else {
                options.condition |= ExpireIf::of_option(keyword).ok_or_else(|| unknown(option))?;
            }
        }
        let options = options.complete()?;
        match options.condition.bits().count_ones() {
            0 | 1 => Ok(options),
            _ => Err(Error::fixed("ERR Multiple condition flags specified")),
        }
    }

    pub fn of_get(context: &Context, args: Args<'a>) -> Result<Self, Error> {
        Self::of_get_or_set(context, args, false)
    }

    pub fn of_set(context: &Context, args: Args<'a>) -> Result<Self, Error> {
        Self::of_get_or_set(context, args, true)
    }

    fn of_get_or_set(context: &Context, args: Args<'a>, sets: bool) -> Result<Self, Error> {
        let (command, usual, other, other_name) = match sets {
            true => ("hsetex", Renewal::Clear, Renewal::Keep, "KEEPTTL"),
            false => ("hgetex", Renewal::Keep, Renewal::Clear, "PERSIST"),
        };
        let (mut options, mut rest) = (Self::new(usual), &args[2..]);
        while let [option, after @ ..] = rest {
            let keyword = &*Keyword::new(option);
            rest = after;
            match (keyword, TimeForm::of_option(keyword)) {
                (b"FIELDS", _) => {
                    options.check_no_fields_yet()?;
                    let (count, after) = rest.split_first().ok_or_else(|| Error::wrong_arity(command))?;
                    let count = parse_count(count, "ERR invalid number of fields")?;
                    rest = options.take_fields(after, count, 1 + usize::from(sets))?;
                }
                (b"FXX" | b"FNX", _) if sets => {
                    if options.must_exist.replace(keyword == b"FXX").is_some() {
                        return Err(Error::fixed("ERR Only one of FXX or FNX arguments can be specified"));
                    }
                }
                // Valkey's conditions on the key, which held on the primary.
                (b"XX" | b"NX", _) if sets && context.replaying => {}
                (_, None) if keyword != other_name.as_bytes() => return Err(unknown(option)),
                _ if options.renewal != usual => {
                    let before = "ERR Only one of EX, PX, EXAT, PXAT or ";
                    return Err(Error::quoting(before, other_name.as_bytes(), " arguments can be specified"));
                }
                (_, None) => options.renewal = other,
                (_, Some(form)) => {
                    let time = rest.split_off_first().ok_or(Error::fixed("ERR missing expire time"))?;
                    options.renewal = Renewal::At(parse_deadline(context, form, time, args[0])?);
                }
            }
        }
        options.complete()
    }
}
