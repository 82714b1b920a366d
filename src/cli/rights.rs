//! `ucp whoami` and `can-i`.

use anyhow::ensure;
use serde_json::json;
use ucp::{Client, HeldRole, Identity, ResourceId};

use super::context::Context;
use super::output::{Table, counted, line};
use super::scope::{Scope, resource_id};

/// For the dry run of a write whose route has none.
pub async fn require(client: &Client, action: &str, scope: &ResourceId) -> anyhow::Result<()> {
    ensure!(client.may(action, scope).await?, refusal(action, scope));
    Ok(())
}

fn refusal(action: &str, scope: &ResourceId) -> String {
    format!("none of your roles allows {action} on {scope}")
}

pub async fn whoami(Context { client, output }: &Context) -> anyhow::Result<()> {
    let identity = client.identity().await?;
    let mut described = json!(identity);
    described["name"] = json!(identity.principal);
    described["url"] = json!(client.url());
    output.show(&described, || describe(&identity, client.url()))
}

fn describe(identity: &Identity, url: &str) -> anyhow::Result<()> {
    line(format_args!("{} at {url}", identity.principal))?;
    if !identity.groups.is_empty() {
        line(format_args!("Groups: {}", identity.groups.join(", ")))?;
    }
    if identity.is_admin {
        return line("You may do everything.");
    }
    if identity.roles.is_empty() {
        return line(format_args!("You have no role. An Owner can run `ucp role assign {} ROLE`.", identity.principal));
    }
    let row = |HeldRole { role, scope, principal }: &HeldRole| [role.clone(), scope.to_string(), principal.clone()];
    Table::new(["ROLE", "SCOPE", "ASSIGNED TO"]).print(identity.roles.iter().map(row))?;
    if identity.more_roles > 0 {
        line(counted(identity.more_roles, "more role"))?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct CanI {
    /// read, write, delete, the name of an action such as listSecrets, or a whole action as roles write it
    verb: String,
    /// A type such as Acme.Shop/carts, or an ID [default: the scope itself]
    #[arg(value_name = "TYPE|ID")]
    type_or_id: Option<String>,
    /// One resource of the type; for a child, parent/child
    name: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

impl CanI {
    pub async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let verb = &self.verb;
        let is_complete = verb.contains('/') || ["read", "write", "delete"].contains(&verb.to_lowercase().as_str());
        // These would be taken for actions of those names, and could get a wrong yes.
        let is_misnamed = ["get", "list", "show", "create", "update", "put"].contains(&verb.to_lowercase().as_str());
        ensure!(!is_misnamed, "roles know read, write and delete; for an action of that name, write {verb}/action");
        let verb = if is_complete { verb.clone() } else { format!("{verb}/action") };
        let (action, scope) = match (&self.type_or_id, &self.name) {
            (None, _) => (verb, self.scope.id(client)?),
            (Some(id), None) if id.starts_with('/') => (verb, client.own(id.parse()?)?),
            (Some(resource_type), None) => (format!("{resource_type}/{verb}"), self.scope.id(client)?),
            (Some(resource_type), Some(name)) => (verb, resource_id(&self.scope.id(client)?, resource_type, name)?),
        };
        // `ucp resource forget` is no action of the resource's own type.
        let action = if self.verb.eq_ignore_ascii_case("forget") { ucp::FORGET_ACTION.into() } else { action };
        let is_allowed = client.may(&action, &scope).await?;
        let answer = json!({"allowed": is_allowed, "action": action, "scope": scope});
        output.show(&answer, || line(if is_allowed { "yes" } else { "no" }))?;
        ensure!(is_allowed, refusal(&action, &scope));
        Ok(())
    }
}
