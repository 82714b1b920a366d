//! Kubernetes's functions on URLs. They give each part as it was written, where the `url` crate would normalise it.

use std::collections::HashMap;

use cel::common::types::{CelBool, CelList, CelMap, CelMapKey, CelString};
use cel::common::value::Val;
use cel::{DeclarationError, Env, ExecutionError, add_member_overload, add_overload};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::calling::opaque;
use crate::schema::budget::spend;

const ESCAPED_IN_PATHS: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Url {
    scheme: String,
    /// With the port.
    host: String,
    path: String,
    query: String,
}

opaque!(Url, "kubernetes.URL");

impl Url {
    pub fn bytes(&self) -> usize {
        self.scheme.len() + self.host.len() + self.path.len() + self.query.len()
    }

    /// Takes an absolute URL or an absolute path.
    fn parse(text: &str) -> Option<Self> {
        if text.contains(|it: char| it.is_ascii_control()) {
            return None;
        }
        let text = text.split('#').next()?;
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let url = Self { query: query.into(), ..Self::default() };
        if text.starts_with('/') {
            return Some(Self { path: text.to_owned(), ..url });
        }
        let (scheme, rest) = text.split_once(':').filter(|(scheme, _)| is_scheme(scheme))?;
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", if rest.starts_with('/') { rest } else { "" }),
        };
        let host = authority.rsplit('@').next()?.to_owned();
        let url = Self { scheme: scheme.to_ascii_lowercase(), host, path: path.to_owned(), ..url };
        let (name, port) = url.name_and_port();
        let is_valid =
            port.bytes().all(|it| it.is_ascii_digit()) && !name.contains([' ', '\\', '^', '`', '{', '|', '}']);
        is_valid.then_some(url)
    }

    fn name_and_port(&self) -> (&str, &str) {
        let parts = self.host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
        let (name, port) = parts.unwrap_or((&self.host, ""));
        (name.trim_matches(['[', ']']), port)
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphabetic())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it))
}

fn to_url(text: &CelString) -> Result<Url, ExecutionError> {
    Url::parse(text.inner()).ok_or_else(|| ExecutionError::function_error("url", "it is no URL"))
}

fn is_url(text: &CelString) -> CelBool {
    Url::parse(text.inner()).is_some().into()
}

fn get_scheme(this: &Url) -> CelString<'static> {
    this.scheme.clone().into()
}

fn get_host(this: &Url) -> CelString<'static> {
    this.host.clone().into()
}

fn get_hostname(this: &Url) -> CelString<'static> {
    this.name_and_port().0.to_owned().into()
}

fn get_port(this: &Url) -> CelString<'static> {
    this.name_and_port().1.to_owned().into()
}

fn get_escaped_path(this: &Url) -> CelString<'static> {
    utf8_percent_encode(&this.path, ESCAPED_IN_PATHS).to_string().into()
}

fn get_query<'v>(this: &Url) -> CelMap<'v> {
    let mut values: HashMap<String, Vec<Box<dyn Val + 'v>>> = HashMap::new();
    for (name, value) in url::form_urlencoded::parse(this.query.as_bytes()) {
        spend(12);
        values.entry(name.into_owned()).or_default().push(Box::new(CelString::from(value.into_owned())));
    }
    let entries =
        values.into_iter().map(|(name, all)| (name.into(), Box::new(CelList::from(all)) as Box<dyn Val + 'v>));
    entries.collect::<HashMap<CelMapKey, _>>().into()
}

pub fn declare(library: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(library, fn to_url: (CelString) -> Result<Url>, name = "url")?;
    add_overload!(library, fn is_url: (CelString) -> CelBool, name = "isURL")?;
    add_member_overload!(library, fn get_scheme: (Url) -> CelString)?;
    add_member_overload!(library, fn get_host: (Url) -> CelString)?;
    add_member_overload!(library, fn get_hostname: (Url) -> CelString)?;
    add_member_overload!(library, fn get_port: (Url) -> CelString)?;
    add_member_overload!(library, fn get_escaped_path: (Url) -> CelString)?;
    add_member_overload!(library, fn get_query: (Url) -> CelMap)
}
