//! `ucp token` and `ucp role`.

use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use ucp::{Client, ResourceId};

use super::arguments::{scope_of, short};
use super::context::Context;
use super::output::{note, text};
use super::scope::Scope;

const TOKENS: &str = "System.Authorization/tokens";
const ASSIGNMENTS: &str = "System.Authorization/roleAssignments";
const ROLES: &str = "System.Authorization/roleDefinitions";

#[derive(clap::Subcommand)]
pub enum Token {
    /// Issue a token for the principal token:NAME, in place of any that it had, and print it once
    Issue {
        name: String,
        /// Such as 12h or 90d [default: never]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        expires_in: Option<Duration>,
    },
    /// List the tokens
    List,
    /// Revoke a token, and remove its roles
    Revoke { name: String },
}

impl Token {
    pub async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Issue { name, expires_in } => {
                let expires_at = expires_in.map(|span| jiff::Timestamp::now().checked_add(span)).transpose()?;
                let token = client.issue_token(&name, expires_at).await?;
                note(format_args!("This is not shown again. Give it rights with `ucp role assign token:{name} ROLE`."));
                output.done(
                    &json!({"token": token, "principal": format!("token:{name}"), "expiresAt": expires_at}),
                    &token,
                )
            }
            Self::List => {
                let row = |token: &Value| {
                    let (issued, expires) =
                        (&token["systemData"], token["properties"]["expiresAt"].as_str().unwrap_or("never"));
                    [
                        text(&token["name"]),
                        text(&issued["lastModifiedAt"]),
                        text(&issued["lastModifiedBy"]),
                        expires.into(),
                    ]
                };
                let mut tokens = client.records(client.plane(), TOKENS);
                output
                    .pages(
                        ["NAME", "ISSUED", "BY", "EXPIRES"],
                        &mut tokens,
                        "No tokens. Make one with `ucp token issue NAME`.",
                        row,
                    )
                    .await
            }
            Self::Revoke { name } => {
                let id = client.plane().resource(TOKENS, &name)?;
                ensure!(client.delete_record(&id).await?, "there is no token '{name}'; see `ucp token list`");
                output.done(&json!({"id": id, "deleted": true}), format_args!("Revoked token {name}"))
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Grant {
    /// token:NAME, oidc:SUBJECT, oidc-group:NAME, k8s:USER, k8s-group:NAME or listener:providers
    principal: String,
    /// Reader, Contributor, Owner, or a role that you have defined
    role: String,
    #[command(flatten)]
    scope: Scope,
    /// Apply to the registration of one provider
    #[arg(long, value_name = "NAMESPACE", conflicts_with_all = ["group", "whole_plane", "scope"])]
    provider: Option<String>,
}

impl Grant {
    /// The scope, and the assignments there that say the same as this.
    async fn find(&self, client: &Client) -> anyhow::Result<(ResourceId, Vec<Value>)> {
        let scope = self
            .provider
            .as_ref()
            .map_or_else(|| self.scope.id(client), |namespace| Ok(client.registration(namespace)?))?;
        let is_same = |held: &Value| {
            let (principal, role) = (text(&held["properties"]["principal"]), text(&held["properties"]["role"]));
            (principal == self.principal
                || (principal.starts_with("token:") && principal.to_lowercase() == self.principal.to_lowercase()))
                && role.to_lowercase() == self.role.to_lowercase()
                && text(&held["id"]).parse::<ResourceId>().is_ok_and(|id| id.parent().as_ref() == Some(&scope))
        };
        let found = client.records(&scope, ASSIGNMENTS).all().await?.into_iter().filter(is_same).collect();
        Ok((scope, found))
    }
}

#[derive(clap::Subcommand)]
pub enum Role {
    /// Give a principal a role in a scope and everything in it
    Assign(Grant),
    /// List the assignments at and below a scope
    List {
        #[command(flatten)]
        scope: Scope,
        /// List custom roles instead
        #[arg(long)]
        definitions: bool,
    },
    /// Take a role away
    Remove(Grant),
    /// Define a custom role for a scope and everything in it
    Define {
        name: String,
        /// Such as 'Acme.Shop/*/read'; repeat for each
        #[arg(long = "action", value_name = "PATTERN", required = true)]
        actions: Vec<String>,
        /// An exception to those; repeat for each
        #[arg(long = "not-action", value_name = "PATTERN")]
        not_actions: Vec<String>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Delete a custom role that nobody has
    Undefine {
        name: String,
        #[command(flatten)]
        scope: Scope,
    },
}

impl Role {
    pub async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Assign(grant) => {
                let ((scope, mut found), Grant { principal, role, .. }) = (grant.find(client).await?, &grant);
                if found.is_empty() {
                    let id = scope.resource(ASSIGNMENTS, &uuid::Uuid::new_v4().to_string())?;
                    found.push(client.put_record(&id, json!({"principal": principal, "role": role})).await?);
                }
                output.done(&found.first(), format_args!("{principal} is {role} of {}", short(&scope)))
            }
            Self::Remove(grant) => {
                let ((scope, found), Grant { principal, role, .. }) = (grant.find(client).await?, &grant);
                ensure!(!found.is_empty(), "{principal} has no role {role} at {scope}; see `ucp role list`");
                for held in &found {
                    client.delete_record(&text(&held["id"]).parse()?).await?;
                }
                output.done(&found, format_args!("{principal} is no longer {role} of {}", short(&scope)))
            }
            Self::List { scope, definitions: false } => {
                let row = |held: &Value| {
                    [text(&held["properties"]["principal"]), text(&held["properties"]["role"]), scope_of(held)]
                };
                let hint = "No roles are assigned. Add one with `ucp role assign PRINCIPAL ROLE`.";
                output
                    .pages(
                        ["PRINCIPAL", "ROLE", "SCOPE"],
                        &mut client.records(&scope.id(client)?, ASSIGNMENTS),
                        hint,
                        row,
                    )
                    .await
            }
            Self::List { scope, definitions: true } => {
                let row = |role: &Value| {
                    [
                        text(&role["name"]),
                        scope_of(role),
                        text(&role["properties"]["actions"]),
                        text(&role["properties"]["notActions"]),
                    ]
                };
                output
                    .pages(
                        ["NAME", "SCOPE", "ACTIONS", "EXCEPT"],
                        &mut client.records(&scope.id(client)?, ROLES),
                        "No custom roles.",
                        row,
                    )
                    .await
            }
            Self::Define { name, actions, not_actions, scope } => {
                let scope = scope.id(client)?;
                let role = client
                    .put_record(&scope.resource(ROLES, &name)?, json!({"actions": actions, "notActions": not_actions}))
                    .await?;
                output.done(&role, format_args!("Defined role {name} for {}", short(&scope)))
            }
            Self::Undefine { name, scope } => scope.delete(context, ROLES, "role", &name).await,
        }
    }
}
