//! What is wrong with a value, field by field. No message repeats a value, which may be secret.

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use serde_json::Value;

use crate::arm::message::invalid;
use crate::arm::pointer::{dotted, step};
use crate::arm::{ApiError, ErrorDetail};

pub const MAX_FAULTS: usize = 20;
const MAX_MESSAGE_BYTES: usize = 4096;
const MAX_CHOICES: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Missing,
    Unknown,
    /// It differs from a declared name only in letter case.
    Misspelled,
    Misfit,
}

pub struct Fault {
    /// Of the field, even if that is missing.
    pub pointer: String,
    pub cause: Cause,
    /// What the field should be, such as `must be at least 1`.
    pub demand: String,
}

impl Fault {
    pub fn misfit(pointer: impl Into<String>, demand: impl Into<String>) -> Self {
        Self { pointer: pointer.into(), cause: Cause::Misfit, demand: demand.into() }
    }

    /// One for each field that an error of the validator is about.
    pub(super) fn of(error: &ValidationError) -> Vec<Self> {
        let pointer = error.instance_path().as_str();
        let field =
            |name: &str, cause, demand: &str| Self { pointer: step(pointer, name), cause, demand: demand.into() };
        match error.kind() {
            Kind::Required { property } => {
                vec![field(property.as_str().unwrap_or_default(), Cause::Missing, "is required")]
            }
            Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
                let unknown = |name: &String| field(name, Cause::Unknown, "is not a known field; check its spelling");
                unexpected.iter().map(unknown).collect()
            }
            _ => vec![Self::misfit(pointer, demand(error))],
        }
    }

    /// Names the field below `prefix`.
    pub fn detail(&self, prefix: &str) -> ErrorDetail {
        let field = shortened(dotted(&format!("/{prefix}{}", self.pointer)));
        ErrorDetail::new("InvalidProperties", format!("{field}: {}", shortened(self.demand.clone()))).about(field)
    }
}

/// The refusal of a resource whose `properties` have these faults, if there are any.
pub fn refuse(faults: &[Fault]) -> Result<(), ApiError> {
    let details: Vec<_> = faults.iter().take(MAX_FAULTS).map(|fault| fault.detail("properties")).collect();
    let Some((first, others)) = details.split_first() else { return Ok(()) };
    let mut message = format!("{}.", first.message.trim_end_matches('.'));
    if !others.is_empty() {
        let fields: Vec<_> = others.iter().filter_map(|other| other.target.as_deref()).collect();
        message += &format!(" Also wrong: {}.", shortened(fields.join(", ")));
    }
    let target = first.target.clone().unwrap_or_default();
    Err(invalid(message).about(target).with_details(details))
}

fn demand(error: &ValidationError) -> String {
    match error.kind() {
        Kind::Type { kind: TypeKind::Single(name) } => format!("must be of type {name}"),
        Kind::Type { kind: TypeKind::Multiple(names) } => {
            format!("must be of type {}", names.iter().map(|name| name.to_string()).collect::<Vec<_>>().join(" or "))
        }
        Kind::Enum { options } => format!("must be one of {}", choices(options)),
        Kind::Constant { expected_value } => format!("must be {expected_value}"),
        Kind::Minimum { limit } => format!("must be at least {limit}"),
        Kind::Maximum { limit } => format!("must be at most {limit}"),
        Kind::ExclusiveMinimum { limit } => format!("must be more than {limit}"),
        Kind::ExclusiveMaximum { limit } => format!("must be less than {limit}"),
        Kind::MultipleOf { multiple_of } => format!("must be a multiple of {multiple_of}"),
        Kind::MinLength { limit } => format!("must have a length of at least {limit}"),
        Kind::MaxLength { limit } => format!("must have a length of at most {limit}"),
        Kind::MinItems { limit } => format!("must have {limit} or more items"),
        Kind::MaxItems { limit } => format!("must have {limit} or fewer items"),
        Kind::MinProperties { limit } => format!("must have {limit} or more fields"),
        Kind::MaxProperties { limit } => format!("must have {limit} or fewer fields"),
        Kind::Pattern { pattern } => format!("must match {pattern}"),
        Kind::Format { format } => format!("must have the format {format}"),
        Kind::UniqueItems => "must not repeat an item".into(),
        Kind::FalseSchema => "must be left out".into(),
        Kind::Not { schema } => format!("must not fit {schema}"),
        Kind::PropertyNames { error } => format!("the name of each field {}", demand(error)),
        Kind::OneOfMultipleValid { .. } => "must fit only one of the alternatives of its oneOf".into(),
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => alternatives(error, context),
        _ => error.masked().to_string(),
    }
}

pub(super) fn choices(options: &Value) -> String {
    let options = options.as_array().map_or(&[][..], Vec::as_slice);
    let mut named: Vec<_> = options.iter().take(MAX_CHOICES).map(Value::to_string).collect();
    if options.len() > MAX_CHOICES {
        named.push(format!("and {} more", options.len() - MAX_CHOICES));
    }
    named.join(", ")
}

/// The first thing that each alternative lacks.
fn alternatives(error: &ValidationError, causes: &[Vec<ValidationError>]) -> String {
    let outer = error.instance_path().as_str();
    let lacking = |errors: &Vec<ValidationError>| {
        let fault = Fault::of(errors.first()?).into_iter().next()?;
        let field = dotted(fault.pointer.strip_prefix(outer).unwrap_or_default());
        Some(format!("{field} {}", fault.demand).trim_start().to_owned())
    };
    let each: Vec<_> = causes.iter().take(MAX_FAULTS).filter_map(lacking).collect();
    shortened(each.join("; or "))
}

fn shortened(mut text: String) -> String {
    if text.len() > MAX_MESSAGE_BYTES {
        text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
        text.push('…');
    }
    text
}
