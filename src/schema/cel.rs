//! Rules in the Common Expression Language, for policies and for `x-kubernetes-validations`.
//!
//! The `cel` crate parses and evaluates. It counts neither time nor memory, so each rule is rewritten to report both
//! to [`super::budget`] before it uses them.

mod calling;
mod costs;
mod library;
mod lists;
mod named_formats;
mod patterns;
mod quantities;
mod rewriting;
mod urls;
mod variables;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, ExecutionError, ParseErrors, Value};

use self::library::LIBRARY;
use self::rewriting::Rewritten;
pub use self::variables::Variables;
use super::budget::{self, Budget};
use crate::arm::text;

/// The longest rule.
pub const MAX_BYTES: usize = 16 << 10;
const MAX_NESTING: u16 = 64;
/// Unoptimised, the parser takes tens of kilobytes for each level. Pages that it does not touch cost nothing.
const PARSER_STACK: usize = 64 << 20;
const PARSING_STEPS_PER_BYTE: usize = 50;
/// A step stands for at most 16 bytes, so a rule allocates 80 MB at the most.
const ONE_RULE: Budget = Budget { steps: 5_000_000, time: Duration::from_secs(5) };
const MAX_MESSAGE_CHARACTERS: usize = 200;

/// Why a rule gave no answer. It quotes no value but a missing key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// It passed the budget of one rule.
    #[error("it is too costly to evaluate")]
    TooCostly,
    /// It read a field that is absent, mixed types, or the like.
    #[error("{0}")]
    Error(String),
}

/// A compiled rule.
#[derive(Debug)]
pub struct Program(Rewritten);

impl Program {
    /// Compiles `source`, which may read `variables`. The error is a phrase that says what is wrong with it.
    ///
    /// Names of variables and functions, and patterns that are written out, are checked. Types are not.
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes"));
        }
        budget::spend_much();
        budget::spend(source.len() * PARSING_STEPS_PER_BYTE);
        let compile = || {
            let parser = LIBRARY.parser().max_recursion_depth(MAX_NESTING).enable_ident_escape_syntax(true);
            let parsed = parser.error_recovery_limit(1).parse(source).map_err(first_of)?;
            rewriting::rewrite(parsed, variables)
        };
        let rewritten = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, compile);
            let thread = thread.map_err(|error| format!("no thread could compile it: {error}"))?;
            thread.join().unwrap_or_else(|_| Err("it cannot be parsed".to_owned()))
        })?;
        budget::spend(rewritten.patterns.iter().map(patterns::Pattern::compiling_steps).sum());
        Ok(Self(rewritten))
    }

    /// Whether the rule mentions `variable`.
    pub fn reads(&self, variable: &str) -> bool {
        self.fields_of(variable).next().is_some()
    }

    /// For each mention of `variable`, the field that is taken from it, or nothing where it is used as a whole.
    pub fn fields_of(&self, variable: &str) -> impl Iterator<Item = Option<&str>> {
        self.0.fields.iter().filter(move |(it, _)| it == variable).map(|(_, field)| field.as_deref())
    }

    /// Evaluates a rule whose value is true or false.
    pub fn holds(&self, variables: &Variables) -> Result<bool, Failure> {
        match self.evaluate(variables)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(mistyped(&other, "true or false")),
        }
    }

    /// Evaluates a rule whose value is a string.
    pub fn text(&self, variables: &Variables) -> Result<String, Failure> {
        match self.evaluate(variables)? {
            Value::String(text) => Ok(text.to_string()),
            other => Err(mistyped(&other, "a string")),
        }
    }

    fn evaluate(&self, variables: &Variables) -> Result<Value, Failure> {
        let bindings = Bindings { variables, patterns: &self.0.patterns };
        let mut context = Context::with_env(LIBRARY.clone());
        context.set_variable_resolver(&bindings);
        let work = || {
            budget::spend(self.0.steps);
            // `resolve_val` would be inlined here, where a debug build gives each level 34 KB of stack.
            context.resolve(&self.0.expression).map_err(|error| Failure::Error(shortened(&describe(&error))))
        };
        match catch_unwind(AssertUnwindSafe(|| ONE_RULE.run(work))) {
            Ok(outcome) => outcome.unwrap_or(Err(Failure::TooCostly)),
            Err(cause) if budget::is_spent(&*cause) => std::panic::resume_unwind(cause),
            Err(_) => Err(Failure::Error("the interpreter failed".to_owned())),
        }
    }
}

fn mistyped(value: &Value, wanted: &str) -> Failure {
    Failure::Error(format!("its value is of type {}, not {wanted}", value.type_of()))
}

struct Bindings<'a, 'v> {
    variables: &'a Variables<'v>,
    patterns: &'a [patterns::Pattern],
}

impl VariableResolver for Bindings<'_, '_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let value: &dyn Val = match name.strip_prefix(rewriting::PATTERN_PREFIX) {
            Some(index) => self.patterns.get(index.parse::<usize>().ok()?)?,
            None => self.variables.get(name)?,
        };
        Some(CowVal::Borrowed(value))
    }
}

fn first_of(errors: ParseErrors) -> String {
    let Some(error) = errors.errors.first() else { return "it cannot be parsed".to_owned() };
    let (line, column) = error.pos;
    shortened(&format!("at line {line}, column {column}: {}", error.msg))
}

fn shortened(message: &str) -> String {
    text::start(message, MAX_MESSAGE_CHARACTERS).to_owned()
}

/// The crate's own messages quote values, which may be secrets.
fn describe(error: &ExecutionError) -> String {
    use ExecutionError as E;
    match error {
        E::NoSuchKey(key) => format!("no such key: {key}"),
        E::UndeclaredReference(name) => format!("'{name}' has no value"),
        E::NoSuchOverload(overload) => overload.to_string(),
        E::UnexpectedType { got, want } => format!("a value is of type {got}, not {want}"),
        E::FunctionError { function, .. } => format!("{function}() cannot take the value that it was given"),
        E::UnsupportedBinaryOperator(operator, ..) => format!("no such overload: the operands of '{operator}'"),
        E::DivisionByZero(_) | E::RemainderByZero(_) => "division by zero".to_owned(),
        E::Overflow(..) => "a number overflows".to_owned(),
        E::IndexOutOfBounds(_) => "an index is out of bounds".to_owned(),
        E::DuplicateKey(_) => "a map has a key twice".to_owned(),
        _ => "a value is of the wrong type".to_owned(),
    }
}

#[cfg(test)]
mod tests;
