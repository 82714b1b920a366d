//! Kubernetes's functions on lists.

use std::cmp::Ordering;

use cel::common::types::{CelBool, CelInt, CelList, DYN_TYPE, LIST_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use super::calling::{Arguments, Outcome};
use crate::schema::budget::spend;

pub fn declare(library: &mut Env) -> Result<(), DeclarationError> {
    library.add_member_overload("isSorted", "list", LIST_TYPE, vec![], is_sorted)?;
    library.add_member_overload("sum", "list", LIST_TYPE, vec![], sum)?;
    library.add_member_overload("min", "list", LIST_TYPE, vec![], |arguments| extreme(arguments, Ordering::Less))?;
    library.add_member_overload("max", "list", LIST_TYPE, vec![], |arguments| extreme(arguments, Ordering::Greater))?;
    library.add_member_overload("indexOf", "list", LIST_TYPE, vec![DYN_TYPE], |arguments| {
        Ok(index(items(&arguments).iter().position(|item| item.equals(arguments[1].as_ref()))))
    })?;
    library.add_member_overload("lastIndexOf", "list", LIST_TYPE, vec![DYN_TYPE], |arguments| {
        Ok(index(items(&arguments).iter().rposition(|item| item.equals(arguments[1].as_ref()))))
    })
}

fn items<'a, 'v>(arguments: &'a [CowVal<'_, 'v>]) -> &'a [Box<dyn Val + 'v>] {
    arguments[0].downcast_ref::<CelList>().map_or(&[], CelList::inner)
}

fn index<'b, 'v>(position: Option<usize>) -> CowVal<'b, 'v> {
    CowVal::owned(CelInt::from(position.and_then(|position| i64::try_from(position).ok()).unwrap_or(-1)))
}

fn mistyped(item: &dyn Val, want: &str) -> ExecutionError {
    ExecutionError::UnexpectedType { got: item.get_type().name().to_owned(), want: want.to_owned() }
}

fn compare(left: &dyn Val, right: &dyn Val) -> Result<Ordering, ExecutionError> {
    left.as_comparer().ok_or_else(|| mistyped(left, "one that has an order"))?.compare(right)
}

fn is_sorted<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let mut is_sorted = true;
    for pair in items(&arguments).windows(2) {
        is_sorted &= compare(pair[0].as_ref(), pair[1].as_ref())?.is_le();
    }
    Ok(CowVal::owned(CelBool::from(is_sorted)))
}

fn sum<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let Some((first, rest)) = items(&arguments).split_first() else { return Ok(CowVal::owned(CelInt::from(0))) };
    let mut sum = first.clone();
    for item in rest {
        spend(1);
        // Strings and lists can be added too, at a cost that grows with the square of their number.
        let adder = sum.as_adder().filter(|_| sum.as_sizer().is_none());
        let next = adder.ok_or_else(|| mistyped(sum.as_ref(), "a number"))?.add(item.as_ref())?.into_owned();
        sum = next;
    }
    Ok(CowVal::Owned(sum))
}

fn extreme<'b, 'v>(arguments: Arguments<'b, 'v>, wanted: Ordering) -> Outcome<'b, 'v> {
    let empty = || ExecutionError::function_error(if wanted.is_lt() { "min" } else { "max" }, "the list is empty");
    let (mut best, rest) = items(&arguments).split_first().ok_or_else(empty)?;
    for item in rest {
        if compare(item.as_ref(), best.as_ref())? == wanted {
            best = item;
        }
    }
    Ok(CowVal::Owned(best.clone()))
}
