//! `ucp login`, `logout` and `context`.

use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use serde_json::{Value, json};
use ucp::login::{Contexts, Credential, DeviceCode, SavedContext, SignIn};

use super::output::{Listing, Output, note, text};
use super::server_choice::{chosen_context, token_variable, variable};

#[derive(clap::Args)]
pub struct Login {
    /// The server [default: that of the context in use, or UCP_URL]
    url: Option<String>,
    /// Keep the token in this file, in place of signing in at the server's issuer; - for standard input
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The only certificate authorities to trust for the server
    #[arg(long, env = "UCP_CA_FILE", value_name = "PEM")]
    ca_file: Option<PathBuf>,
    /// The only certificate authorities to trust for the issuer
    #[arg(long, value_name = "PEM", conflicts_with = "token_file")]
    issuer_ca_file: Option<PathBuf>,
    /// Send tokens unencrypted to another machine
    #[arg(long)]
    allow_plain_http: bool,
}

/// The server's host, with its port if the URL has one.
fn default_name(url: &str) -> anyhow::Result<String> {
    let parsed = url::Url::parse(url).ok().filter(url::Url::has_host);
    let parsed = parsed.with_context(|| format!("'{url}' is not an http or https URL"))?;
    Ok(parsed.authority().replace(['[', ']'], ""))
}

fn show_code(DeviceCode { issuer, url, code }: DeviceCode<'_>) {
    note(format_args!("Sign in at {issuer} with the code {code}, in any browser:\n  {url}"));
}

/// A failure here leaves nothing that the user could try again with, so it is only reported.
async fn revoke(credential: Option<Credential>) {
    if let Some(Credential::Oidc(sign_in)) = credential
        && let Err(error) = sign_in.revoke().await
    {
        note(format_args!("The tokens are gone from this machine, but the issuer did not revoke them: {error:#}"));
    }
}

impl Login {
    /// The context's name, and the context without a credential.
    fn target(&self, contexts: &Contexts, flag: Option<&str>) -> anyhow::Result<(String, SavedContext)> {
        let named = if self.url.is_some() { flag.map(String::from) } else { chosen_context(flag)? };
        let known = named.as_deref().map(|name| contexts.find(name)).transpose()?.flatten();
        let url = self.url.clone().or(known.map(|known| known.url)).or_else(|| variable("UCP_URL"));
        let url = url.context("name the server: ucp login URL")?.trim_end_matches('/').to_owned();
        let name = named.map_or_else(|| default_name(&url), Ok)?;
        let fresh = SavedContext {
            url: url.clone(),
            ca_file: None,
            issuer_ca_file: None,
            plane: "local".into(),
            credential: None,
        };
        let known = contexts.find(&name)?;
        let is_allowed = self.allow_plain_http || known.is_some();
        let mut context = known.unwrap_or(fresh);
        ensure!(context.url == url, "the context '{name}' is for {}; name another with --context", context.url);
        ensure!(is_allowed || !context.is_exposed(), "{url} is not encrypted; use https, or add --allow-plain-http");
        context.credential = None;
        if let Some(file) = &self.ca_file {
            context.ca_file = Some(std::path::absolute(file)?);
        }
        if let Some(file) = &self.issuer_ca_file {
            context.issuer_ca_file = Some(std::path::absolute(file)?);
        }
        Ok((name, context))
    }

    pub async fn run(self, flag: Option<&str>, plane: Option<String>, output: Output) -> anyhow::Result<()> {
        let contexts = Contexts::of_user()?;
        let (name, mut context) = self.target(&contexts, flag)?;
        context.plane = plane.unwrap_or(context.plane);
        context.credential = Some(match &self.token_file {
            Some(file) => Credential::Token(ucp::files::read_token(file)?),
            None => {
                let issuer_ca = context.issuer_ca_file.clone();
                let sign_in = SignIn::by_device_flow(&context.client()?, issuer_ca, show_code).await?;
                if !sign_in.is_renewable() {
                    note("The issuer gave no refresh token, so this sign-in ends with its first token.");
                }
                Credential::Oidc(sign_in.into())
            }
        });
        let principal = context.client()?.identity().await.context("the server did not take the token")?.principal;
        // The replaced tokens are not revoked: an issuer may end the new ones with them.
        let _lock = contexts.lock(&name).await?;
        contexts.save(&name, &context)?;
        contexts.set_current(Some(&name))?;
        if let Some(variable) = token_variable() {
            note(format_args!("{variable} is set. Unset it, or add --context {name}, to use this sign-in."));
        }
        let result = json!({"name": name, "url": context.url, "principal": principal});
        output.done(&result, format_args!("Signed in to {} as {principal}, in the context {name}", context.url))
    }
}

pub async fn logout(flag: Option<&str>, output: Output) -> anyhow::Result<()> {
    let contexts = Contexts::of_user()?;
    let name = chosen_context(flag)?.context("no context is in use; name one with --context")?;
    let _lock = contexts.lock(&name).await?;
    let mut context = contexts.get(&name)?;
    let credential = context.credential.take();
    contexts.save(&name, &context)?;
    revoke(credential).await;
    output.done(&json!({"name": name, "url": context.url}), format_args!("Signed out of {}", context.url))
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the servers that you have signed in to
    List,
    /// Send commands to this one from now on
    Use { name: String },
    /// Send commands to the server on this machine again
    Unset,
    /// Sign out of one, and forget it
    Delete { name: String },
}

impl Command {
    pub async fn run(self, flag: Option<&str>, output: Output) -> anyhow::Result<()> {
        let contexts = Contexts::of_user()?;
        match self {
            Self::List => list(&contexts, flag, output),
            Self::Use { name } => {
                let url = contexts.get(&name)?.url;
                contexts.set_current(Some(&name))?;
                if chosen_context(None)?.as_ref() != Some(&name) {
                    note("In this shell, UCP_URL or UCP_CONTEXT overrides it.");
                }
                output.done(&json!({"name": name, "url": url}), format_args!("Using {name}, at {url}"))
            }
            Self::Unset => {
                contexts.set_current(None)?;
                output.done(&json!({}), "Using the server on this machine")
            }
            Self::Delete { name } => {
                let _lock = contexts.lock(&name).await?;
                let credential = contexts.get(&name).ok().and_then(|context| context.credential);
                contexts.delete(&name)?;
                revoke(credential).await;
                output.done(&json!({"name": name}), format_args!("Deleted context {name}"))
            }
        }
    }
}

fn list(contexts: &Contexts, flag: Option<&str>, output: Output) -> anyhow::Result<()> {
    let in_use = chosen_context(flag).unwrap_or_default();
    let mut described = Vec::new();
    for name in contexts.names()? {
        let SavedContext { url, plane, credential, .. } = contexts.get(&name)?;
        let credential = match credential {
            Some(Credential::Oidc(_)) => "OIDC",
            Some(Credential::Token(_)) => "token",
            None => "none",
        };
        let is_in_use = in_use.as_ref() == Some(&name);
        described.push(json!({"name": name, "url": url, "plane": plane, "credential": credential, "inUse": is_in_use}));
    }
    let row = |context: &Value| {
        let mark = if context["inUse"] == true { "*" } else { "" };
        let cell = |field: &str| text(&context[field]);
        [cell("name"), cell("url"), cell("plane"), cell("credential"), mark.into()]
    };
    let mut listing = Listing::new(output, ["NAME", "URL", "PLANE", "CREDENTIAL", "IN USE"]);
    listing.add(&described, row)?;
    listing.finish("No contexts. Add one with `ucp login URL`.")
}
