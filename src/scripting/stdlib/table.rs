//! What `table.lua` needs from Rust.

use std::cmp::Ordering;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use smallvec::SmallVec;

use super::arguments::int_or;
use super::buffer::Buffer;
use crate::scripting::luajit::{LuaError, LuaResult, LuaType, Stack, TableView, ValueRef, View};
use crate::text::leading_bytes;

/// Into the table on top of the stack.
pub(super) fn register(stack: Stack) {
    stack.set_function(-1, "concat", concat);
    stack.set_function(-1, "sort_plain", |stack| {
        stack.push_boolean(sort_plain(stack)?);
        Ok(1)
    });
    stack.set_function(-1, "setn", |stack| {
        stack.check_type(1, LuaType::Table)?;
        Err(LuaError::message("'setn' is obsolete"))
    });
    stack.set_function(-1, "refuse_sort", |stack| {
        stack.check_type(1, LuaType::Table)?;
        if !stack.is_none_or_nil(2) {
            stack.check_type(2, LuaType::Function)?;
        }
        Err(LuaError::message("invalid order function for sorting"))
    });
    stack.set_function(-1, "less_than", |stack| {
        stack.set_top(2);
        stack.push_boolean(stack.less_than(1, 2)?);
        Ok(1)
    });
}

/// Sorts a list of only numbers or only strings, where no order of ties could be told from another. Gives whether it is
/// such a list.
fn sort_plain(stack: Stack) -> LuaResult<bool> {
    let sorted =
        stack.read(1, |list| if let View::Table(list) = list { sorted_positions(stack, list) } else { Ok(None) })?;
    let Some(mut sources) = sorted else { return Ok(false) };
    // Each cycle of moves starts by lifting one item out, and ends by putting it in the place that is left.
    for start in 1..=sources.len() as i32 {
        let (mut place, mut going_on) = (start, Ok(()));
        stack.get_item(1, start);
        while going_on.is_ok() {
            let source = std::mem::replace(&mut sources[place as usize - 1], place);
            if source == start || source == place {
                break;
            }
            stack.get_item(1, source);
            stack.set_item(1, place);
            (place, going_on) = (source, stack.interrupted());
        }
        stack.set_item(1, place);
        going_on?;
    }
    Ok(true)
}

#[derive(Clone, Copy)]
struct SortItem<'a> {
    /// Settles all comparisons of numbers, and most of strings, without following a pointer.
    rank: u64,
    value: ValueRef<'a>,
    position: i32,
}

impl SortItem<'_> {
    #[inline(always)]
    fn compare(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank).then_with(|| match (self.value.view(), other.value.view()) {
            (View::String(left), View::String(right)) => left.cmp(right),
            _ => Ordering::Equal,
        })
    }
}

/// Where each item of the sorted list is now.
fn sorted_positions(stack: Stack, list: TableView) -> LuaResult<Option<SmallVec<[i32; 32]>>> {
    let len = list.border();
    stack.check_memory(len * size_of::<(SortItem, i32)>())?;
    let mut items = SmallVec::<[SortItem; 32]>::with_capacity(len);
    let of_strings = matches!(list.item(1).view(), View::String(_));
    for position in 1..len + 1 {
        stack.interrupted()?;
        let value = list.item(position);
        let rank = match value.view() {
            View::String(text) if of_strings => leading_bytes(text),
            View::Number(number) if !of_strings && number < 0.0 => !number.to_bits(),
            View::Number(number) if !of_strings && number.is_sign_positive() && !number.is_nan() => {
                number.to_bits() | 1 << 63
            }
            _ => return Ok(None),
        };
        items.push(SortItem { rank, value, position: position as i32 });
    }
    // Unwinding is the one way out of the standard sort, which is safe against it.
    let polling = |left: &SortItem, right: &SortItem| match stack.interrupted() {
        Ok(()) => left.compare(right),
        Err(error) => resume_unwind(Box::new(error)),
    };
    catch_unwind(AssertUnwindSafe(|| items.sort_unstable_by(polling)))
        .map_err(|payload| *payload.downcast::<LuaError>().unwrap_or_else(|panic| resume_unwind(panic)))?;
    Ok(Some(items.iter().map(|item| item.position).collect()))
}

fn concat(stack: Stack) -> LuaResult {
    let separator = if stack.is_none_or_nil(2) { b"" } else { stack.check_bytes(2)? };
    stack.check_type(1, LuaType::Table)?;
    let (first, last) = (int_or(stack, 3, 1)?, int_or(stack, 4, stack.len(1) as i32)?);
    let mut output = Buffer::new(stack);
    for position in first..=last {
        stack.interrupted()?;
        stack.get_item(1, position);
        if !output.append_text_on_top()? {
            let kind = stack.type_of(-1).name();
            return Err(LuaError::message(format!("invalid value ({kind}) at index {position} in table for 'concat'")));
        }
        stack.pop(1);
        if position < last {
            output.append(separator)?;
        }
    }
    output.finish()
}
