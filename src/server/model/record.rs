//! The small records that `ucp` itself serves: planes, subscriptions, groups, registrations, locks, roles and webhooks.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::keys::GROUP_TYPE;
use super::policy::Policy;
use super::properties::{
    Assignment, FeedStart, Group, Location, Lock, Plane, Provider, Quota, Role, Staple, Subscription, Token, Webhook,
};
use crate::arm::message::convert_exactly;
use crate::arm::{ApiError, Item, ResourceId, Tags};
use crate::sdk::registration::{ApiVersion, ResourceType};
use crate::sdk::stack_record::Stack;

/// What Azure's clients expect of a subscription, beside the fields of every record.
pub const SUBSCRIPTION_FIELDS: [&str; 4] = ["subscriptionId", "displayName", "state", "tenantId"];
/// Azure's clients take a tenant of this name for one that is not Microsoft's to vouch for.
pub const TENANT: &str = "adfs";

/// Typed access to the properties of one kind of record.
pub trait Properties: Sized {
    const KIND: Kind;
    fn of(content: &Content) -> Option<&Self>;
}

macro_rules! kinds {
    ($($(#[$stored:meta])* $kind:ident => $resource_type:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Kind { $($kind,)* }

        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "kind", content = "properties")]
        pub enum Content { $($(#[$stored])* $kind($kind),)* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub fn resource_type(self) -> &'static str {
                match self { $(Self::$kind => $resource_type,)* }
            }

            pub fn parse(self, properties: Value) -> Result<Content, ApiError> {
                match self { $(Self::$kind => convert_exactly(properties, "properties").map(Content::$kind),)* }
            }
        }

        impl Content {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$kind(_) => Kind::$kind,)* }
            }

            fn properties(&self) -> Value {
                match self { $(Self::$kind(properties) => json!(properties),)* }
            }
        }

        $(impl Properties for $kind {
            const KIND: Kind = Kind::$kind;
            fn of(content: &Content) -> Option<&Self> {
                if let Content::$kind(properties) = content { Some(properties) } else { None }
            }
        })*
    };
}

kinds! {
    Plane => "System.Radius/planes",
    // Release 0.1.0 stored webhooks as `Subscription`.
    #[serde(rename = "Team")]
    Subscription => "System.Resources/subscriptions",
    Group => GROUP_TYPE,
    Provider => "System.Resources/resourceProviders",
    ResourceType => "System.Resources/resourceProviders/resourceTypes",
    ApiVersion => "System.Resources/resourceProviders/resourceTypes/apiVersions",
    Location => "System.Resources/resourceProviders/locations",
    Lock => "System.Authorization/locks",
    Policy => "System.Authorization/policies",
    Quota => "System.Authorization/quotas",
    Role => "System.Authorization/roleDefinitions",
    Assignment => "System.Authorization/roleAssignments",
    Token => "System.Authorization/tokens",
    #[serde(rename = "Subscription")]
    Webhook => "System.Events/subscriptions",
    Stack => "System.Resources/stacks",
    Staple => "System.Resources/staples",
    FeedStart => "System.Resources/feedStarts",
}

impl Kind {
    /// The kind of record, or of collection, that `id` names. Each kind has the scopes that it may stand in.
    pub fn of(id: &ResourceId) -> Option<Self> {
        let resource_type = id.resource_type();
        let kind = *Self::ALL.iter().find(|kind| kind.resource_type().eq_ignore_ascii_case(&resource_type))?;
        let in_plane = id.scope_key() == id.plane_key();
        let fits = match kind {
            Self::Plane | Self::Subscription | Self::Group => id.is_scope(),
            Self::Lock | Self::Role | Self::Assignment => true,
            Self::Webhook | Self::Policy | Self::Quota => id.scope_keys().any(|scope| scope == id.scope_key()),
            Self::Stack | Self::Staple => {
                id.scope_key() == id.nearest_scope_key() && (id.group_key().is_some() || id.is_collection())
            }
            _ => in_plane,
        };
        fits.then_some(kind)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SystemData {
    pub created_at: Timestamp,
    pub created_by: String,
    pub last_modified_at: Timestamp,
    pub last_modified_by: String,
}

impl SystemData {
    /// The data of something that `principal` writes at `time`.
    pub fn after(previous: Option<&Self>, principal: &str, time: Timestamp) -> Self {
        Self {
            created_at: previous.map_or(time, |previous| previous.created_at),
            created_by: previous.map_or(principal, |previous| &previous.created_by).to_owned(),
            last_modified_at: time,
            last_modified_by: principal.to_owned(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: ResourceId,
    pub etag: i64,
    /// A number after every event from before it was created, and before every later one. Release 0.1.0 stored none.
    #[serde(default)]
    pub born: i64,
    /// The commit that last wrote it.
    #[serde(skip)]
    pub version: i64,
    /// Its size as it is stored.
    #[serde(skip)]
    pub bytes: usize,
    pub tags: Tags,
    pub system: SystemData,
    #[serde(rename = "spec")]
    pub content: Content,
}

impl Record {
    /// What `principal` makes of `old` by writing it. The store gives it its ETag.
    pub fn after(
        old: Option<&Self>,
        principal: &str,
        id: &ResourceId,
        tags: Tags,
        content: Content,
        time: Timestamp,
        committed: i64,
    ) -> Self {
        let system = SystemData::after(old.map(|old| &old.system), principal, time);
        let born = old.map_or(committed, |old| old.born);
        let id = old.map_or(id, |old| &old.id).clone();
        Self { id, etag: 0, born, version: 0, bytes: 0, tags, system, content }
    }

    pub fn properties<T: Properties>(&self) -> Option<&T> {
        T::of(&self.content)
    }

    pub fn etag(&self) -> String {
        self.etag.to_string()
    }

    /// Whether an event in this scope is of its present life, and not of an earlier scope of its name.
    pub fn was_there_for(&self, event_number: i64, event_time: Timestamp) -> bool {
        if self.born == 0 { self.system.created_at <= event_time } else { self.born < event_number }
    }

    /// This group, marked with the operation that is deleting it, or with none.
    pub fn with_deletion(&self, operation: Option<String>) -> Self {
        let mut record = self.clone();
        if let Content::Group(group) = &mut record.content {
            group.deletion = operation;
        }
        record
    }

    fn state(&self) -> &'static str {
        if matches!(self.content, Content::Group(Group { deletion: Some(_), .. })) { "Deleting" } else { "Succeeded" }
    }

    fn location(&self) -> &str {
        self.properties().and_then(|group: &Group| group.location.as_deref()).unwrap_or("global")
    }

    /// What a `$filter` judges.
    pub fn item(&self) -> Item {
        Item {
            id: self.id.clone(),
            name: self.id.name().to_owned(),
            resource_type: self.content.kind().resource_type().to_owned(),
            location: Some(self.location().to_owned()),
            tags: self.tags.clone(),
            provisioning_state: self.state().to_owned(),
            created_time: self.system.created_at,
            changed_time: self.system.last_modified_at,
            staple: None,
            truncated: false,
        }
    }

    /// The record as clients see it: without its secrets.
    pub fn view(&self) -> Value {
        let mut properties = self.content.properties();
        if let Some(fields) = properties.as_object_mut() {
            fields.retain(|name, _| !matches!(name.as_str(), "token" | "hash" | "secret" | "location"));
            fields.insert("provisioningState".into(), json!(self.state()));
            // A weak secret could be guessed from its hash.
            let members = fields.get_mut("members").and_then(Value::as_array_mut).into_iter().flatten();
            for member in members.filter_map(Value::as_object_mut) {
                member.remove("seal");
            }
        }
        let mut view = json!({
            "id": self.id,
            "name": self.id.name(),
            "type": self.content.kind().resource_type(),
            "location": self.location(),
            "tags": self.tags,
            "systemData": self.system,
            "properties": properties,
        });
        if self.content.kind() == Kind::Subscription {
            let name = self.id.name();
            for (field, value) in SUBSCRIPTION_FIELDS.into_iter().zip([name, name, "Enabled", TENANT]) {
                view[field] = value.into();
            }
        }
        view
    }
}
