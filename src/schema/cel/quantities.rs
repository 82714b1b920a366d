//! Kubernetes's quantities, such as `500m` and `2Gi`.

use cel::common::types::{CelBool, CelDouble, CelInt, CelString};
use cel::{DeclarationError, Env, ExecutionError, add_member_overload, add_overload};

use super::calling::opaque;

const BILLION: i128 = 1_000_000_000;
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// In billionths, which is as fine as Kubernetes counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Quantity(i128);

opaque!(Quantity, "kubernetes.Quantity");

/// The factor, and the power of ten, that turn a number with `suffix` into billionths.
fn scale(suffix: &str) -> Option<(u128, i32)> {
    if let Some((_, power)) = DECIMAL_SUFFIXES.iter().zip((0..).step_by(3)).find(|(it, _)| **it == suffix) {
        return Some((1, power));
    }
    if let Some((_, power)) = BINARY_SUFFIXES.iter().zip(1..).find(|(it, _)| **it == suffix) {
        return Some((1024_u128.pow(power), 9));
    }
    let exponent: i16 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((1, i32::from(exponent) + 9))
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
    let number = unsigned.strip_suffix(suffix)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (factor, power) = scale(suffix)?;
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(factor)?;
    let power = power.checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let tens = 10_u128.checked_pow(power.unsigned_abs());
    let size = if power < 0 { digits.div_ceil(tens.unwrap_or(u128::MAX)) } else { digits.checked_mul(tens?)? };
    let size = i128::try_from(size).ok()?;
    Some(Quantity(if text.starts_with('-') { -size } else { size }))
}

fn quantity(text: &CelString) -> Result<Quantity, ExecutionError> {
    parse(text.inner()).ok_or_else(|| ExecutionError::function_error("quantity", "it is no quantity"))
}

fn is_quantity(text: &CelString) -> CelBool {
    parse(text.inner()).is_some().into()
}

fn sign(this: &Quantity) -> CelInt {
    compare_to(this, &Quantity(0))
}

fn compare_to(this: &Quantity, other: &Quantity) -> CelInt {
    (this.cmp(other) as i64).into()
}

fn is_greater_than(this: &Quantity, other: &Quantity) -> CelBool {
    (this > other).into()
}

fn is_less_than(this: &Quantity, other: &Quantity) -> CelBool {
    (this < other).into()
}

fn add(this: &Quantity, other: &Quantity) -> Result<Quantity, ExecutionError> {
    this.0.checked_add(other.0).map(Quantity).ok_or_else(|| ExecutionError::function_error("add", "it overflows"))
}

fn sub(this: &Quantity, other: &Quantity) -> Result<Quantity, ExecutionError> {
    this.0.checked_sub(other.0).map(Quantity).ok_or_else(|| ExecutionError::function_error("sub", "it overflows"))
}

fn add_integer(this: &Quantity, other: &CelInt) -> Result<Quantity, ExecutionError> {
    add(this, &Quantity(i128::from(*other.inner()) * BILLION))
}

fn sub_integer(this: &Quantity, other: &CelInt) -> Result<Quantity, ExecutionError> {
    sub(this, &Quantity(i128::from(*other.inner()) * BILLION))
}

fn as_integer(this: &Quantity) -> Result<CelInt, ExecutionError> {
    let is_whole = this.0 % BILLION == 0;
    match i64::try_from(this.0 / BILLION) {
        Ok(integer) if is_whole => Ok(integer.into()),
        _ => Err(ExecutionError::function_error("asInteger", "it is no integer")),
    }
}

fn is_integer(this: &Quantity) -> CelBool {
    as_integer(this).is_ok().into()
}

fn as_approximate_float(this: &Quantity) -> CelDouble {
    (this.0 as f64 / BILLION as f64).into()
}

pub fn declare(library: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(library, fn quantity: (CelString) -> Result<Quantity>)?;
    add_overload!(library, fn is_quantity: (CelString) -> CelBool)?;
    add_overload!(library, fn sign: (Quantity) -> CelInt, id = "sign")?;
    add_member_overload!(library, fn sign: (Quantity) -> CelInt)?;
    add_member_overload!(library, fn compare_to: (Quantity, Quantity) -> CelInt)?;
    add_member_overload!(library, fn is_greater_than: (Quantity, Quantity) -> CelBool)?;
    add_member_overload!(library, fn is_less_than: (Quantity, Quantity) -> CelBool)?;
    add_member_overload!(library, fn add: (Quantity, Quantity) -> Result<Quantity>)?;
    add_member_overload!(library, fn sub: (Quantity, Quantity) -> Result<Quantity>)?;
    add_member_overload!(library, fn add_integer: (Quantity, CelInt) -> Result<Quantity>, name = "add")?;
    add_member_overload!(library, fn sub_integer: (Quantity, CelInt) -> Result<Quantity>, name = "sub")?;
    add_member_overload!(library, fn as_integer: (Quantity) -> Result<CelInt>)?;
    add_member_overload!(library, fn is_integer: (Quantity) -> CelBool)?;
    add_member_overload!(library, fn as_approximate_float: (Quantity) -> CelDouble)
}
