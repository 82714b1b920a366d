//! The functions through which a rewritten rule pays for what it is about to do.

use cel::common::types::{CelBool, CelBytes, CelInt, CelList, CelMap, CelOptional, CelString, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use super::calling::{Arguments, Outcome};
use super::library::LIBRARY;
use super::urls::Url;
use crate::schema::budget::spend;

/// Gives its argument, and pays for copying or comparing all of it.
pub const WHOLE: &str = "@whole";
/// Gives its argument, which a field or an item is about to be taken from.
pub const PARTED: &str = "@parted";
/// Gives its argument, which `in` is about to search.
pub const SEARCHED: &str = "@searched";
/// Gives its first argument, and pays the second for each of its items.
pub const ITERATED: &str = "@iterated";
/// Gives true, unless the stack is too deep.
pub const DESCEND: &str = "@descend";
/// Calls the function that its first argument names.
pub const FUNCTION: &str = "@function";
/// The same for a method, whose receiver is the second argument.
pub const METHOD: &str = "@method";
/// With the receiver.
pub const MAX_ARGUMENTS: usize = 4;

const BYTES_PER_STEP: usize = 16;
/// A value takes about 64 bytes.
const STEPS_PER_VALUE: usize = 4;

pub fn declare(library: &mut Env) -> Result<(), DeclarationError> {
    library.add_overload(WHOLE, WHOLE, vec![DYN_TYPE], whole)?;
    library.add_overload(PARTED, PARTED, vec![DYN_TYPE], parted)?;
    library.add_overload(SEARCHED, SEARCHED, vec![DYN_TYPE], searched)?;
    library.add_overload(ITERATED, ITERATED, vec![DYN_TYPE, DYN_TYPE], iterated)?;
    library.add_overload(DESCEND, DESCEND, vec![], descend)?;
    for count in 0..=MAX_ARGUMENTS {
        let signature = || (0..=count).map(|_| DYN_TYPE).collect::<Vec<_>>();
        library.add_overload(FUNCTION, &count.to_string(), signature(), |arguments| call(arguments, false))?;
        library.add_overload(METHOD, &count.to_string(), signature(), |arguments| call(arguments, true))?;
    }
    Ok(())
}

fn text(value: &dyn Val) -> &str {
    value.downcast_ref::<CelString>().map_or("", CelString::inner)
}

fn items(value: &dyn Val) -> usize {
    let of_map = || value.downcast_ref::<CelMap>().map(|map| map.len());
    value.downcast_ref::<CelList>().map(|list| list.inner().len()).or_else(of_map).unwrap_or(0)
}

/// The steps of copying `value`, without what it holds.
fn own_weight(value: &dyn Val) -> usize {
    let bytes = value.downcast_ref::<CelBytes>().map_or(0, |bytes| bytes.inner().len());
    let url = value.downcast_ref::<Url>().map_or(0, Url::bytes);
    STEPS_PER_VALUE + (text(value).len() + bytes + url) / BYTES_PER_STEP
}

/// The steps of copying `value`.
fn weight(value: &dyn Val) -> usize {
    let held = if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.iter().map(|(key, item)| own_weight(key.inner()) + weight(item.as_ref())).sum()
    } else {
        value.downcast_ref::<CelOptional>().and_then(CelOptional::inner).map_or(0, weight)
    };
    own_weight(value) + held
}

fn whole<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let value = arguments.swap_remove(0);
    spend(weight(value.as_ref()));
    Ok(value)
}

/// A part of an optional is copied, and any other is borrowed.
fn parted<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let is_optional = arguments[0].downcast_ref::<CelOptional>().is_some();
    if is_optional { whole(arguments) } else { Ok(arguments.swap_remove(0)) }
}

fn searched<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let is_map = arguments[0].downcast_ref::<CelMap>().is_some();
    if is_map { Ok(arguments.swap_remove(0)) } else { whole(arguments) }
}

fn iterated<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let each = arguments[1].downcast_ref::<CelInt>().and_then(|steps| usize::try_from(*steps.inner()).ok());
    spend(items(arguments[0].as_ref()).saturating_mul(each.unwrap_or(usize::MAX)));
    whole(arguments)
}

fn descend<'b, 'v>(_: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    spend(1);
    Ok(CowVal::owned(CelBool::from(true)))
}

fn call<'b, 'v>(mut arguments: Arguments<'b, 'v>, is_method: bool) -> Outcome<'b, 'v> {
    let name = arguments.remove(0);
    let name = text(name.as_ref());
    let function = LIBRARY.function(name).and_then(|declared| declared.find_overload(is_method, &arguments));
    let Some(function) = function else {
        let types = arguments.iter().map(|argument| argument.get_type().name().to_owned());
        return Err(ExecutionError::no_such_overload(name, types.collect()));
    };
    if name == "size" {
        spend(own_weight(arguments[0].as_ref()));
        return function(arguments);
    }
    spend(arguments.iter().map(|argument| weight(argument.as_ref())).sum());
    spend(extra_steps(name, &arguments));
    let result = function(arguments)?;
    spend(weight(result.as_ref()));
    Ok(result)
}

/// For the functions whose work or result can be far larger than their arguments. Patterns pay for themselves.
fn extra_steps(function: &str, arguments: &[CowVal]) -> usize {
    let occurrences = |within: &CowVal, sought: &CowVal| text(within.as_ref()).matches(text(sought.as_ref())).count();
    let pairs = |left: &CowVal, right: &CowVal| items(left.as_ref()).saturating_mul(weight(right.as_ref()));
    match (function, arguments) {
        ("replace", [within, old, new, ..]) => occurrences(within, old).saturating_mul(own_weight(new.as_ref())),
        ("split", [within, separator, ..]) => occurrences(within, separator) * STEPS_PER_VALUE,
        ("indexOf" | "lastIndexOf", [within, sought, ..]) => {
            text(within.as_ref()).len().saturating_mul(own_weight(sought.as_ref())) / STEPS_PER_VALUE
        }
        ("join", [list, separator]) => pairs(list, separator),
        // A number can be printed with 400 digits.
        ("format", [_, list]) => weight(list.as_ref()).saturating_mul(8),
        ("distinct", [list]) => pairs(list, list),
        ("sets.contains" | "sets.equivalent" | "sets.intersects", [left, right]) => {
            pairs(left, right).saturating_add(pairs(right, left))
        }
        _ => 0,
    }
}
