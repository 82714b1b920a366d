//! `ucp token` and `ucp role`.

use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use ucp::{Client, ResourceId};

use super::arguments::{scope_of, short};
use super::context::Context;
use super::output::{note, text};
use super::replacing::put_record;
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
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Issue { name, expires_in } => issue_token(context, &name, expires_in).await,
            Self::List => list_tokens(context).await,
            Self::Revoke { name } => revoke_token(context, &name).await,
        }
    }
}

async fn issue_token(
    Context { client, output }: &Context,
    name: &str,
    expires_in: Option<Duration>,
) -> anyhow::Result<()> {
    let expires_at = match expires_in {
        Some(span) => Some(jiff::Timestamp::now().checked_add(span)?),
        None => None,
    };
    if output.is_dry_run {
        let id = client.plane().resource(TOKENS, name)?;
        super::rights::require(client, "issue/action", &id).await?;
        let exists = client.record(&id).await?.is_some();
        let verb = if exists { "Replaced" } else { "Issued" };
        return output.done(&json!({"name": name, "replaced": exists}), format_args!("{verb} token {name}"));
    }
    let token = client.issue_token(name, expires_at).await?;
    note(format_args!("This is not shown again. Give it rights with `ucp role assign token:{name} ROLE`."));
    let issued = json!({"token": token, "principal": format!("token:{name}"), "expiresAt": expires_at});
    output.secret(&issued, &token)
}

async fn list_tokens(Context { client, output }: &Context) -> anyhow::Result<()> {
    let row = |token: &Value| {
        let issued = &token["systemData"];
        let expires = token["properties"]["expiresAt"].as_str().unwrap_or("never");
        [text(&token["name"]), text(&issued["lastModifiedAt"]), text(&issued["lastModifiedBy"]), expires.into()]
    };
    let mut tokens = client.records(client.plane(), TOKENS);
    let hint = "No tokens. Make one with `ucp token issue NAME`.";
    output.pages(["NAME", "ISSUED", "BY", "EXPIRES"], &mut tokens, hint, row).await
}

async fn revoke_token(Context { client, output }: &Context, name: &str) -> anyhow::Result<()> {
    let id = client.plane().resource(TOKENS, name)?;
    let existed = client.delete_record(&id).await?;
    ensure!(existed, "there is no token '{name}'; see `ucp token list`");
    output.done(&json!({"id": id, "deleted": true}), format_args!("Revoked token {name}"))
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
    #[arg(long, value_name = "NAMESPACE", conflicts_with_all = ["group", "whole_subscription", "whole_plane", "scope"])]
    provider: Option<String>,
}

impl Grant {
    fn scope(&self, client: &Client) -> anyhow::Result<ResourceId> {
        match &self.provider {
            Some(namespace) => Ok(client.registration(namespace)?),
            None => self.scope.id(client),
        }
    }

    /// The assignments at `scope` that say the same as this.
    async fn find(&self, client: &Client, scope: &ResourceId) -> anyhow::Result<Vec<Value>> {
        let mut assignments = client.records(scope, ASSIGNMENTS).all().await?;
        assignments.retain(|assignment| self.is_same_as(assignment, scope));
        Ok(assignments)
    }

    fn is_same_as(&self, assignment: &Value, scope: &ResourceId) -> bool {
        let principal = text(&assignment["properties"]["principal"]);
        let is_same_principal = if principal.starts_with("token:") {
            principal.to_lowercase() == self.principal.to_lowercase()
        } else {
            principal == self.principal
        };
        let is_same_role = text(&assignment["properties"]["role"]).to_lowercase() == self.role.to_lowercase();
        let id = text(&assignment["id"]).parse::<ResourceId>();
        let is_same_scope = id.is_ok_and(|id| id.parent().as_ref() == Some(scope));
        is_same_principal && is_same_role && is_same_scope
    }
}

#[derive(clap::Subcommand)]
pub enum Role {
    /// Give a principal a role in a scope and everything in it
    Assign(Grant),
    /// List the assignments that a scope inherits, and those at and below it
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
    Define(DefineRole),
    /// Delete a custom role that nobody has
    Undefine {
        name: String,
        #[command(flatten)]
        scope: Scope,
    },
}

impl Role {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Define(command) => command.run(context).await,
            Self::Assign(grant) => assign_role(context, &grant).await,
            Self::Remove(grant) => remove_role(context, &grant).await,
            Self::List { scope, definitions: false } => list_assignments(context, &scope).await,
            Self::List { scope, definitions: true } => list_definitions(context, &scope).await,
            Self::Undefine { name, scope } => scope.delete(context, ROLES, "role", &name).await,
        }
    }
}

#[derive(clap::Args)]
pub struct DefineRole {
    name: String,
    /// Such as 'Acme.Shop/*/read'; repeat for each
    #[arg(long = "action", value_name = "PATTERN", required = true)]
    actions: Vec<String>,
    /// An exception to those; repeat for each
    #[arg(long = "not-action", value_name = "PATTERN")]
    not_actions: Vec<String>,
    /// Do not ask before erasing or weakening what an existing one has set
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    scope: Scope,
}

impl DefineRole {
    async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        let scope = self.scope.id(client)?;
        let id = scope.resource(ROLES, &self.name)?;
        let properties = json!({"actions": self.actions, "notActions": self.not_actions});
        let role = put_record(context, &id, properties, self.yes).await?;
        output.done(&role, format_args!("Defined role {} for {}", self.name, short(&scope)))
    }
}

async fn assign_role(Context { client, output }: &Context, grant: &Grant) -> anyhow::Result<()> {
    let Grant { principal, role, .. } = grant;
    let scope = grant.scope(client)?;
    let mut found = grant.find(client, &scope).await?;
    if found.is_empty() {
        let id = scope.resource(ASSIGNMENTS, &uuid::Uuid::new_v4().to_string())?;
        let assignment = client.put_record(&id, json!({"principal": principal, "role": role})).await?;
        found.push(assignment);
    }
    output.done(&found.first(), format_args!("{principal} is {role} of {}", short(&scope)))
}

async fn remove_role(Context { client, output }: &Context, grant: &Grant) -> anyhow::Result<()> {
    let Grant { principal, role, .. } = grant;
    let scope = grant.scope(client)?;
    let found = grant.find(client, &scope).await?;
    ensure!(!found.is_empty(), "{principal} has no role {role} at {scope}; see `ucp role list`");
    for assignment in &found {
        let id = text(&assignment["id"]).parse()?;
        client.delete_record(&id).await?;
    }
    output.done(&found, format_args!("{principal} is no longer {role} of {}", short(&scope)))
}

async fn list_assignments(context: &Context, scope: &Scope) -> anyhow::Result<()> {
    let row = |assignment: &Value| {
        let properties = &assignment["properties"];
        [text(&properties["principal"]), text(&properties["role"]), scope_of(assignment)]
    };
    let hint = "No roles are assigned. Add one with `ucp role assign PRINCIPAL ROLE`.";
    scope.list_with_inherited(context, ASSIGNMENTS, ["PRINCIPAL", "ROLE", "SCOPE"], hint, row).await
}

async fn list_definitions(context: &Context, scope: &Scope) -> anyhow::Result<()> {
    let row = |role: &Value| {
        let properties = &role["properties"];
        [text(&role["name"]), scope_of(role), text(&properties["actions"]), text(&properties["notActions"])]
    };
    scope.list_with_inherited(context, ROLES, ["NAME", "SCOPE", "ACTIONS", "EXCEPT"], "No custom roles.", row).await
}
