//! The inventory's `$filter`.

use std::cmp::Ordering;
use std::iter::Peekable;
use std::vec::IntoIter;

use jiff::Timestamp;

use super::time::parse_time;
use super::{ApiError, Item};

const MAX_DEPTH: usize = 32;
const MAX_TOKENS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Type,
    Name,
    Location,
    Group,
    State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeField {
    Created,
    Changed,
}

/// Values are in lower case, but for a tag's.
#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    Equals(Field, String),
    NameContains(String),
    TagStartsWith(String),
    NameStartsWith(String),
    Time(TimeField, Ordering, Timestamp),
    Tag { name: String, value: Option<String> },
    Not(Box<Filter>),
    All(Vec<Filter>),
    Any(Vec<Filter>),
}

/// Writes a value as a filter's string.
pub fn quote(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self, ApiError> {
        let parse = || {
            let mut parser = Parser(tokens(text)?.into_iter().peekable());
            let filter = parser.any(0)?;
            match parser.0.next() {
                None => Ok(filter),
                extra => Err(expected("'and', 'or' or the end", extra)),
            }
        };
        parse().map_err(|reason: String| ApiError::bad_request(format!("'$filter' is not valid: {reason}.")))
    }

    /// The name of the group that every match is in, if the filter gives one.
    pub fn group(&self) -> Option<&str> {
        match self {
            Self::Equals(Field::Group, name) => Some(name),
            Self::All(parts) => parts.iter().find_map(Self::group),
            _ => None,
        }
    }

    /// Whether it looks only at types, locations, tags and states, which many resources share.
    pub fn reads_only_traits(&self) -> bool {
        match self {
            Self::Equals(field, _) => matches!(field, Field::Type | Field::Location | Field::State),
            Self::Tag { .. } | Self::TagStartsWith(_) => true,
            Self::NameContains(_) | Self::NameStartsWith(_) | Self::Time(..) => false,
            Self::Not(filter) => filter.reads_only_traits(),
            Self::All(filters) | Self::Any(filters) => filters.iter().all(Self::reads_only_traits),
        }
    }

    pub fn matches(&self, item: &Item) -> bool {
        match self {
            Self::Equals(field, value) => {
                let actual = match field {
                    Field::Type => &item.resource_type,
                    Field::Name => &item.name,
                    Field::Location => item.location.as_deref().unwrap_or_default(),
                    Field::Group => item.home().group_name().unwrap_or_default(),
                    Field::State => &item.provisioning_state,
                };
                actual.to_lowercase() == *value
            }
            Self::NameContains(part) => folded(&item.name).contains(&folded(part)),
            Self::NameStartsWith(start) => folded(&item.name).starts_with(&folded(start)),
            Self::Time(TimeField::Created, ordering, time) => item.created_time.cmp(time) == *ordering,
            Self::Time(TimeField::Changed, ordering, time) => item.changed_time.cmp(time) == *ordering,
            Self::Tag { name, value } => item.tags.iter().any(|(own_name, own_value)| {
                let has_value = value.as_ref().is_none_or(|value| value == own_value);
                has_value && own_name.to_lowercase() == *name
            }),
            Self::TagStartsWith(start) => item.tags.keys().any(|name| folded(name).starts_with(&folded(start))),
            Self::Not(filter) => !filter.matches(item),
            Self::All(filters) => filters.iter().all(|filter| filter.matches(item)),
            Self::Any(filters) => filters.iter().any(|filter| filter.matches(item)),
        }
    }
}

/// A sigma's lower case depends on where in a word it stands.
fn folded(text: &str) -> String {
    text.to_lowercase().replace('ς', "σ")
}

#[derive(Debug, PartialEq)]
enum Token {
    /// A keyword in lower case, a bracket or a comma.
    Word(String),
    Text(String),
}

fn tokens(text: &str) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    let mut chars = text.chars().peekable();
    while let Some(first) = chars.next() {
        if first == '\'' {
            tokens.push(Token::Text(rest_of_text(&mut chars)?));
        } else if !first.is_whitespace() {
            let mut word = String::from(first);
            let is_part_of_time = |c: char| first.is_ascii_digit() && "-:.+".contains(c);
            while first.is_alphanumeric()
                && let Some(next) = chars.next_if(|c| c.is_alphanumeric() || is_part_of_time(*c))
            {
                word.push(next);
            }
            tokens.push(Token::Word(word.to_lowercase()));
        }
    }
    if tokens.len() > MAX_TOKENS { Err(format!("it has more than {MAX_TOKENS} words")) } else { Ok(tokens) }
}

/// Reads past the closing quote.
fn rest_of_text(chars: &mut Peekable<std::str::Chars>) -> Result<String, String> {
    let mut text = String::new();
    while let Some(next) = chars.next() {
        if next == '\'' {
            let is_doubled = chars.next_if_eq(&'\'').is_some();
            if !is_doubled {
                return Ok(text);
            }
        }
        text.push(next);
    }
    Err("a quote is not closed; write '' for a quote inside a value".into())
}

fn expected(what: &str, found: Option<Token>) -> String {
    match found {
        Some(Token::Word(found) | Token::Text(found)) => format!("expected {what}, found '{found}'"),
        None => format!("expected {what}, found the end"),
    }
}

struct Parser(Peekable<IntoIter<Token>>);

impl Parser {
    fn any(&mut self, depth: usize) -> Result<Filter, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it nests more than {MAX_DEPTH} deep"));
        }
        let mut choices = vec![self.all(depth)?];
        while self.take("or") {
            choices.push(self.all(depth)?);
        }
        Ok(joined(choices, Filter::Any))
    }

    fn all(&mut self, depth: usize) -> Result<Filter, String> {
        let mut parts = Vec::new();
        loop {
            if self.take("tagvalue") {
                let Some(Filter::Tag { value: value @ None, .. }) = parts.last_mut() else {
                    return Err("tagValue must follow a name, as in tagName eq 'k' and tagValue eq 'v'".into());
                };
                self.require("eq")?;
                *value = Some(self.text()?);
            } else {
                parts.push(self.condition(depth)?);
            }
            if !self.take("and") {
                return Ok(joined(parts, Filter::All));
            }
        }
    }

    fn condition(&mut self, depth: usize) -> Result<Filter, String> {
        let token = self.0.next();
        let word = if let Some(Token::Word(word)) = &token { word.as_str() } else { "" };
        let field = match word {
            "(" => return self.bracketed(depth),
            "not" => {
                self.require("(")?;
                return Ok(Filter::Not(Box::new(self.bracketed(depth)?)));
            }
            "substringof" => {
                self.require("(")?;
                let part = self.text()?.to_lowercase();
                self.require(",")?;
                self.require("name")?;
                self.require(")")?;
                return Ok(Filter::NameContains(part));
            }
            "startswith" => {
                self.require("(")?;
                let is_of_tag = self.take("tagname");
                if !is_of_tag && !self.take("name") {
                    return Err(expected("'name' or 'tagName'", self.0.next()));
                }
                self.require(",")?;
                let start = self.text()?.to_lowercase();
                self.require(")")?;
                return Ok(if is_of_tag { Filter::TagStartsWith(start) } else { Filter::NameStartsWith(start) });
            }
            "createdtime" => return self.time(TimeField::Created),
            "changedtime" => return self.time(TimeField::Changed),
            "resourcegroup" => Field::Group,
            "tagname" => {
                self.require("eq")?;
                return Ok(Filter::Tag { name: self.text()?.to_lowercase(), value: None });
            }
            "resourcetype" => Field::Type,
            "name" => Field::Name,
            "location" => Field::Location,
            "provisioningstate" => Field::State,
            _ => {
                let known = "resourceType, resourceGroup, name, location, provisioningState, createdTime, changedTime, \
                             tagName, startswith or substringof";
                return Err(expected(known, token));
            }
        };
        let negated = self.take("ne");
        if !negated && !self.take("eq") {
            return Err(expected("'eq' or 'ne'", self.0.next()));
        }
        let equals = Filter::Equals(field, self.text()?.to_lowercase());
        Ok(if negated { Filter::Not(Box::new(equals)) } else { equals })
    }

    /// OData writes a time bare or as `datetime'…'`, and ARM's clients put it in plain quotes.
    fn time(&mut self, field: TimeField) -> Result<Filter, String> {
        let comparisons =
            [("lt", "ge", Ordering::Less), ("eq", "ne", Ordering::Equal), ("gt", "le", Ordering::Greater)];
        for (word, opposite, ordering) in comparisons {
            let negated = self.take(opposite);
            if !negated && !self.take(word) {
                continue;
            }
            self.take("datetime");
            let Some(Token::Word(text) | Token::Text(text)) = self.0.next() else {
                return Err(expected("a time", None));
            };
            let compared = Filter::Time(field, ordering, parse_time(&text)?);
            return Ok(if negated { Filter::Not(Box::new(compared)) } else { compared });
        }
        Err(expected("'gt', 'ge', 'lt', 'le', 'eq' or 'ne'", self.0.next()))
    }

    fn bracketed(&mut self, depth: usize) -> Result<Filter, String> {
        let inner = self.any(depth + 1)?;
        self.require(")")?;
        Ok(inner)
    }

    fn take(&mut self, word: &str) -> bool {
        self.0.next_if(|token| matches!(token, Token::Word(next) if next == word)).is_some()
    }

    fn require(&mut self, word: &str) -> Result<(), String> {
        if self.take(word) { Ok(()) } else { Err(expected(&format!("'{word}'"), self.0.next())) }
    }

    fn text(&mut self) -> Result<String, String> {
        match self.0.next() {
            Some(Token::Text(text)) => Ok(text),
            other => Err(expected("a value in single quotes", other)),
        }
    }
}

fn joined(filters: Vec<Filter>, join: fn(Vec<Filter>) -> Filter) -> Filter {
    <[Filter; 1]>::try_from(filters).map_or_else(join, |[only]| only)
}

#[cfg(test)]
mod tests;
