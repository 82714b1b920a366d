//! Which server a command calls, and with whose credential.

use anyhow::ensure;
use ucp::Client;
use ucp::login::Contexts;

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The first of the variables that give a token.
pub fn token_variable() -> Option<&'static str> {
    ["UCP_TOKEN", "UCP_TOKEN_FILE"].into_iter().find(|name| variable(name).is_some())
}

/// The context that `--context`, `UCP_CONTEXT`, `UCP_URL` or `ucp context use` chooses, in that order.
pub fn chosen_context(flag: Option<&str>) -> anyhow::Result<Option<String>> {
    if let Some(name) = flag {
        return Ok(Some(name.into()));
    }
    let named = variable("UCP_CONTEXT");
    let Ok(contexts) = Contexts::of_user() else { return Ok(named) };
    let Some(url) = variable("UCP_URL") else {
        return if named.is_some() { Ok(named) } else { contexts.current() };
    };
    ensure!(named.is_none(), "set UCP_CONTEXT or UCP_URL, not both");
    if token_variable().is_some() {
        return Ok(None);
    }
    let has_url = |name: &String| contexts.get(name).is_ok_and(|saved| saved.url == url.trim_end_matches('/'));
    let mut matching: Vec<_> = contexts.names()?.into_iter().filter(has_url).collect();
    if let Some(current) = contexts.current()?.filter(|current| matching.contains(current)) {
        return Ok(Some(current));
    }
    ensure!(matching.len() < 2, "{url} has the contexts {}; choose one with --context", matching.join(" and "));
    Ok(matching.pop())
}

pub fn client(flag: Option<&str>) -> anyhow::Result<Client> {
    let Some(name) = chosen_context(flag)? else { return Client::from_environment() };
    if let Some(variable) = token_variable() {
        ensure!(flag.is_some(), "{variable} is not sent to the context '{name}'; set UCP_URL too, or unset it");
    }
    Contexts::of_user()?.client(&name)
}
