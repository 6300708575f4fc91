//! `cmsgpack.unpack`, `unpack_one` and `unpack_limit`.

use smallvec::SmallVec;

use super::marker::*;
use crate::scripting::luajit::{LuaError, LuaResult, Stack};
use crate::scripting::stdlib::tape::{MOST_SLOTS, Tape, TapeNode};

/// Returns up to `limit` values from `offset` on, after the next offset. With neither it returns just all the values.
pub(super) fn unpack(stack: Stack, limit: i64, offset: i64) -> LuaResult {
    let document = stack.check_bytes(1)?;
    let (shown_offset, len) = (offset as i32, document.len());
    let (Ok(limit), Ok(offset)) = (usize::try_from(limit), usize::try_from(offset)) else {
        // Redis prints the length where it says "limit".
        return Err(LuaError::message(format!(
            "Invalid request to unpack with offset of {shown_offset} and limit of {len}."
        )));
    };
    if offset > len {
        return Err(LuaError::message(format!("Start offset {shown_offset} greater than input length {len}.")));
    }
    let wants_all = limit == 0 && offset == 0;
    let mut reader = Unpacker { document, at: offset };
    let mut tape = Tape::new(stack);
    let mut count = 0;
    while reader.at < len && (wants_all || count < limit) {
        reader.value(&mut tape)?;
        count += 1;
        if count > 8 && !stack.reserve(count + 1) {
            return Err(LuaError::message(
                "stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)",
            ));
        }
    }
    if !wants_all {
        stack.push_number(if reader.at == len { -1.0 } else { reader.at as f64 });
    }
    tape.build(document, &[], None)?;
    Ok(count + usize::from(!wants_all))
}

struct Unpacker<'a> {
    document: &'a [u8],
    at: usize,
}

impl Unpacker<'_> {
    /// Reads a value with all that it contains.
    fn value(&mut self, tape: &mut Tape) -> LuaResult<()> {
        let mut enclosing = SmallVec::<[usize; 16]>::new();
        let mut missing = 1;
        loop {
            let node = self.node()?;
            tape.push(node)?;
            missing -= 1;
            let contents = match node {
                TapeNode::List { items } => items as usize,
                TapeNode::Map { pairs } => 2 * pairs as usize,
                _ => 0,
            };
            if contents > 0 {
                enclosing.push(std::mem::replace(&mut missing, contents));
                if 2 * enclosing.len() > MOST_SLOTS {
                    return Err(LuaError::message("stack overflow (in function mp_decode_to_lua_array)"));
                }
            }
            while missing == 0 {
                let Some(outer) = enclosing.pop() else { return Ok(()) };
                missing = outer;
            }
        }
    }

    #[inline(always)]
    fn node(&mut self) -> LuaResult<TapeNode> {
        let [marker] = self.take()?;
        Ok(match marker {
            ..SHORT_MAP | SHORT_NEGATIVE.. => TapeNode::Number((marker as i8).into()),
            SHORT_MAP..SHORT_ARRAY => TapeNode::Map { pairs: (marker - SHORT_MAP).into() },
            SHORT_ARRAY..SHORT_STRING => TapeNode::List { items: (marker - SHORT_ARRAY).into() },
            SHORT_STRING..NIL => self.string((marker - SHORT_STRING).into())?,
            NIL => TapeNode::Nil,
            FALSE | TRUE => TapeNode::Boolean(marker == TRUE),
            FLOAT_32 => TapeNode::Number(f32::from_be_bytes(self.take()?).into()),
            FLOAT_64 => TapeNode::Number(f64::from_be_bytes(self.take()?)),
            // In Redis too, the upper half of the unsigned 64-bit numbers comes out negative.
            UNSIGNED_8..=UNSIGNED_64 => TapeNode::Number(self.unsigned(marker - UNSIGNED_8)? as i64 as f64),
            SIGNED_8..=SIGNED_64 => {
                let unused_bits = 64 - (8 << (marker - SIGNED_8));
                TapeNode::Number(((self.unsigned(marker - SIGNED_8)? as i64) << unused_bits >> unused_bits) as f64)
            }
            STRING_8..=STRING_32 => self.unsigned(marker - STRING_8).and_then(|len| self.string(len as usize))?,
            ARRAY_16 | ARRAY_32 => TapeNode::List { items: self.unsigned(marker - ARRAY_16 + 1)? as u32 },
            MAP_16 | MAP_32 => TapeNode::Map { pairs: self.unsigned(marker - MAP_16 + 1)? as u32 },
            _ => return Err(LuaError::message("Bad data format in input.")),
        })
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> LuaResult<[u8; N]> {
        let bytes = self.document[self.at..].first_chunk().ok_or_else(missing_bytes)?;
        self.at += N;
        Ok(*bytes)
    }

    /// A number of `2^doublings` bytes.
    #[inline]
    fn unsigned(&mut self, doublings: u8) -> LuaResult<u64> {
        Ok(match doublings {
            0 => u8::from_be_bytes(self.take()?).into(),
            1 => u16::from_be_bytes(self.take()?).into(),
            2 => u32::from_be_bytes(self.take()?).into(),
            _ => u64::from_be_bytes(self.take()?),
        })
    }

    #[inline]
    fn string(&mut self, len: usize) -> LuaResult<TapeNode> {
        if len > self.document.len() - self.at {
            return Err(missing_bytes());
        }
        self.at += len;
        Ok(TapeNode::Verbatim { start: (self.at - len) as u32, end: self.at as u32 })
    }
}

#[cold]
fn missing_bytes() -> LuaError {
    LuaError::message("Missing bytes in input.")
}
