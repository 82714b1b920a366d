//! The arguments that name one resource.

use anyhow::{bail, ensure};
use clap::Args;
use ucp::{Client, ResourceId};

use super::arguments::version_or_default;
use super::scope::{group_id, group_or_default, resource_id};

/// One resource.
#[derive(Args)]
pub struct Target {
    /// A type such as Acme.Shop/carts, or the resource's whole ID
    #[arg(value_name = "TYPE|ID")]
    type_or_id: Option<String>,
    /// The resource's name; for a child, parent/child
    name: Option<String>,
    /// Its group [default: UCP_GROUP]
    #[arg(short, long)]
    group: Option<String>,
    /// [default: the type's default version, or its only one]
    #[arg(long, value_name = "VERSION")]
    api_version: Option<String>,
}

impl Target {
    pub fn id(&self, client: &Client) -> anyhow::Result<ResourceId> {
        match (&self.type_or_id, &self.name, &group_or_default(self.group.as_deref())) {
            (Some(id), None, _) if id.starts_with('/') => {
                let id = client.own(id.parse()?)?;
                if let Some(group) = &self.group {
                    let has_name = id.group_name().is_some_and(|own| own.to_lowercase() == group.to_lowercase());
                    let is_inside = has_name || id.group() == Some(group_id(client, group)?);
                    ensure!(is_inside, "{id} is not in the group '{group}'; leave out -g");
                }
                Ok(id)
            }
            (Some(resource_type), Some(name), Some(group)) => {
                resource_id(&group_id(client, group)?, resource_type, name)
            }
            _ => bail!("name the resource as TYPE NAME -g GROUP, or by its ID alone"),
        }
    }

    pub fn names_resource(&self) -> bool {
        self.type_or_id.is_some()
    }

    pub fn group(&self) -> Option<String> {
        group_or_default(self.group.as_deref())
    }

    /// The resource's ID, and the API version to call it with.
    pub async fn resolve(&self, client: &Client) -> anyhow::Result<(ResourceId, String)> {
        let id = self.id(client)?;
        let version = version_or_default(client, &id, self.api_version.as_deref()).await?;
        Ok((id, version))
    }

    /// Takes the last word for something else, when the resource is named by its ID.
    pub fn take_name_after_id(&mut self) -> Option<String> {
        let is_named_by_id = self.type_or_id.as_ref().is_some_and(|id| id.starts_with('/'));
        if is_named_by_id { self.name.take() } else { None }
    }
}
