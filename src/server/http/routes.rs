//! The table of `ucp`'s own routes. Dispatch and the OpenAPI document are both made from it.

mod azure;
mod matching;

use std::sync::LazyLock;

use http::Method;

use crate::arm::query::Query;
use crate::arm::{ApiError, Path, ResourceId};
use crate::server::model::forwarding::FarRequest;
use crate::server::model::keys::is_reserved_namespace;
use crate::server::model::record::Kind;
use crate::server::telemetry::RouteLabel;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Endpoint {
    Alive,
    Ready,
    Metrics,
    OpenApi,
    Discovery,
    KubernetesOpenApi,
    Home,
    Console,
    IssueTicket,
    SignIn,
    SignOut,
    Login,
    WhoAmI,
    Permissions,
    List(Kind),
    Get(Kind),
    Put(Kind),
    Delete(Kind),
    DeleteGroup,
    IssueToken,
    HoldLease,
    Summaries,
    Summary,
    ProviderOpenApi,
    Icon,
    Usage,
    Misfits,
    Sync,
    ForgetProvider,
    Resources,
    References,
    Counts,
    Activity,
    Refresh,
    Forget,
    Changes,
    History,
    Revisions,
    Revision,
    AddRevision,
    Violations,
    Operations,
    ResourceState,
    Cancel,
    Status,
    Result,
    Relay,
    AzureCloud,
    AzureDiscovery,
    AzureToken,
    AzureProviders,
    AzureProvider,
    AzureRegister,
    AzureLocks,
    AzureLock,
    AzurePutLock,
    AzureDeleteLock,
    AzureTags,
    AzureChangeTags,
    AzureDeleteTags,
}

impl Endpoint {
    /// Whether it answers from the database, rather than from memory or a provider.
    pub fn reads_database(self) -> bool {
        use Endpoint::*;
        match self {
            Usage | Misfits => true,
            List(kind) | Get(kind) => matches!(kind, Kind::Stack | Kind::Webhook | Kind::Quota),
            Counts | Activity => true,
            Resources | References | Changes | History | Operations | ResourceState | Status | Result | Summaries
            | Summary => true,
            Revisions | Revision | Violations => true,
            _ => false,
        }
    }

    /// The query parameters that it reads.
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::List(_) | Self::Summaries | Self::AzureLocks => &["$filter", "$top", "$skipToken"],
            Self::AzureProviders => &["$filter", "$top", "$skipToken", "$expand"],
            Self::AzurePutLock | Self::AzureDeleteLock => &["dryRun"],
            Self::AzureProvider => &["$expand"],
            Self::AzureChangeTags | Self::AzureDeleteTags => &["dryRun", "allowRemoval"],
            Self::Resources => &["$filter", "$orderby", "$top", "$skipToken", "$expand"],
            Self::Counts => &["by", "$filter", "$top", "$skipToken"],
            Self::Activity => &["since", "until", "principal", "type", "change", "id", "after", "$top", "$skipToken"],
            Self::Put(_) | Self::Delete(_) => &["dryRun", "allowRemoval"],
            Self::DeleteGroup => &["cascade", "dryRun", "allowRemoval"],
            Self::Permissions => &["scope", "action"],
            Self::Summary => &["includeIcons"],
            Self::ProviderOpenApi => &["version"],
            Self::Misfits => &["$skipToken", "dryRun"],
            Self::Sync => &["force", "createGroups"],
            Self::Refresh => &["resourceId", "allowRemoval"],
            Self::Forget | Self::ResourceState => &["resourceId"],
            Self::Changes => &["after", "$top"],
            Self::History => &["resourceId", "$top", "$skipToken"],
            Self::References => &["resourceId", "dangling", "$top", "$skipToken"],
            Self::Violations => &["$filter", "$top", "$skipToken", "groups"],
            Self::Operations | Self::Revisions => &["$top", "$skipToken"],
            _ => &[],
        }
    }
}

pub struct OwnRoute {
    pub method: Method,
    /// `{name}` matches one segment. A leading `{scope}` matches a plane, subscription, group or resource.
    pub template: String,
    pub endpoint: Endpoint,
}

pub const PLANE: &str = "/planes/radius/{plane}";
const ANY_PLANE: &str = "/planes/{planeType}/{plane}";
pub const GROUP: &str = "/planes/radius/{plane}/resourcegroups/{group}";
pub const SUBSCRIPTION: &str = "/subscriptions/{subscription}";
pub const SUBSCRIPTION_GROUP: &str = "/subscriptions/{subscription}/resourceGroups/{group}";

pub static ROUTES: LazyLock<Vec<OwnRoute>> = LazyLock::new(|| {
    use Endpoint::*;
    let system = format!("{PLANE}/providers/System.Resources");
    let provider = format!("{system}/resourceproviders/{{namespace}}");
    let gets: [(String, Endpoint); _] = [
        ("/healthz".into(), Alive),
        ("/readyz".into(), Ready),
        ("/metrics".into(), Metrics),
        ("/login".into(), Login),
        ("/whoami".into(), WhoAmI),
        ("/permissions".into(), Permissions),
        ("/openapi.json".into(), OpenApi),
        ("/openapi/{version}".into(), KubernetesOpenApi),
        ("/planes".into(), List(Kind::Plane)),
        (format!("{PLANE}/resources"), Resources),
        (format!("{GROUP}/resources"), Resources),
        (format!("{PLANE}/references"), References),
        (format!("{GROUP}/references"), References),
        (format!("{PLANE}/resources/counts"), Counts),
        (format!("{GROUP}/resources/counts"), Counts),
        (format!("{PLANE}/activity"), Activity),
        (format!("{GROUP}/activity"), Activity),
        (format!("{PLANE}/changes"), Changes),
        (format!("{GROUP}/changes"), Changes),
        (format!("{PLANE}/history"), History),
        (format!("{PLANE}/resources/state"), ResourceState),
        (format!("{system}/stacks"), List(Kind::Stack)),
        (format!("{system}/staples"), List(Kind::Staple)),
        (format!("{GROUP}/providers/System.Resources/stacks/{{name}}/revisions"), Revisions),
        (format!("{GROUP}/providers/System.Resources/stacks/{{name}}/revisions/{{number}}"), Revision),
        (format!("{PLANE}/operations"), Operations),
        (format!("{SUBSCRIPTION}/operations"), Operations),
        (format!("{PLANE}/providers"), Summaries),
        (format!("{PLANE}/providers/{{namespace}}"), Summary),
        (format!("{provider}/openapi"), ProviderOpenApi),
        (format!("{provider}/resourcetypes/{{type}}/icons/{{hash}}"), Icon),
        (format!("{provider}/usage"), Usage),
        (format!("{system}/locations/{{location}}/operationStatuses/{{operation}}"), Status),
        (format!("{system}/locations/{{location}}/operationResults/{{operation}}"), Result),
        (format!("{ANY_PLANE}/{}/{{name}}", crate::server::proxy::links::RELAYS), Relay),
        (format!("{PLANE}/{}/{{name}}", crate::server::proxy::links::RELAYS), Relay),
    ];
    let posts: [(String, Endpoint); _] = [
        ("/sessions/tickets".into(), IssueTicket),
        ("/sessions".into(), SignIn),
        (format!("{PLANE}/resources/refresh"), Refresh),
        (format!("{PLANE}/resources/forget"), Forget),
        (format!("{PLANE}/operations/{{operation}}/cancel"), Cancel),
        (format!("{provider}/resourcetypes/{{type}}/apiversions/{{version}}/listMisfits"), Misfits),
        (format!("{provider}/sync"), Sync),
        (format!("{system}/leases/{{name}}/hold"), HoldLease),
        (format!("{GROUP}/providers/System.Resources/leases/{{name}}/hold"), HoldLease),
        (format!("{GROUP}/providers/System.Resources/stacks/{{name}}/revisions"), AddRevision),
        (format!("{provider}/forget"), ForgetProvider),
        (format!("{PLANE}/providers/System.Authorization/tokens/{{name}}/issue"), IssueToken),
    ];
    let records = [
        (Kind::Plane, PLANE.into()),
        (Kind::Plane, ANY_PLANE.into()),
        (Kind::Subscription, SUBSCRIPTION.into()),
        (Kind::Group, GROUP.into()),
        (Kind::Provider, provider.clone()),
        (Kind::ResourceType, format!("{provider}/resourcetypes/{{type}}")),
        (Kind::ApiVersion, format!("{provider}/resourcetypes/{{type}}/apiversions/{{version}}")),
        (Kind::Location, format!("{provider}/locations/{{location}}")),
        (Kind::Staple, format!("{GROUP}/providers/System.Resources/staples/{{name}}")),
        (Kind::Stack, format!("{GROUP}/providers/System.Resources/stacks/{{name}}")),
        (Kind::Lock, "{scope}/providers/System.Authorization/locks/{name}".into()),
        (Kind::Policy, format!("{PLANE}/providers/System.Authorization/policies/{{name}}")),
        (Kind::Policy, format!("{GROUP}/providers/System.Authorization/policies/{{name}}")),
        (Kind::Quota, format!("{PLANE}/providers/System.Authorization/quotas/{{name}}")),
        (Kind::Quota, format!("{GROUP}/providers/System.Authorization/quotas/{{name}}")),
        (Kind::Role, "{scope}/providers/System.Authorization/roleDefinitions/{name}".into()),
        (Kind::Assignment, "{scope}/providers/System.Authorization/roleAssignments/{name}".into()),
        (Kind::Token, format!("{PLANE}/providers/System.Authorization/tokens/{{name}}")),
        (Kind::Webhook, format!("{PLANE}/providers/System.Events/subscriptions/{{name}}")),
        (Kind::Webhook, format!("{GROUP}/providers/System.Events/subscriptions/{{name}}")),
    ];
    let mut routes = Vec::new();
    let mut add =
        |method, template: &str, endpoint| routes.push(OwnRoute { method, template: template.to_owned(), endpoint });
    for (template, endpoint) in gets {
        add(Method::GET, &template, endpoint);
    }
    for (template, endpoint) in posts {
        add(Method::POST, &template, endpoint);
    }
    add(Method::DELETE, "/sessions", SignOut);
    for (kind, template) in records {
        add(Method::GET, template.rsplit_once('/').unwrap_or_default().0, List(kind));
        add(Method::GET, &template, Get(kind));
        if kind == Kind::Policy {
            add(Method::GET, &format!("{template}/violations"), Violations);
        }
        add(Method::DELETE, &template, if kind == Kind::Group { DeleteGroup } else { Delete(kind) });
        if kind != Kind::Token {
            add(Method::PUT, &template, Put(kind));
            add(Method::PATCH, &template, Put(kind));
        }
    }
    let twins: Vec<_> = routes.iter().filter_map(|route| route.in_subscription(&routes)).collect();
    routes.extend(twins);
    routes.extend(azure::routes());
    routes
});

impl OwnRoute {
    /// The same route in a subscription, which has those about groups, and those that a plane shares with its groups.
    fn in_subscription(&self, all: &[Self]) -> Option<Self> {
        let rest = self.template.strip_prefix(PLANE).filter(|rest| !rest.is_empty())?;
        let template = match rest.strip_prefix("/resourcegroups") {
            Some(rest) => format!("{SUBSCRIPTION}/resourceGroups{rest}"),
            None if all.iter().any(|other| other.template.strip_prefix(GROUP) == Some(rest)) => {
                [SUBSCRIPTION, rest].concat()
            }
            None => return None,
        };
        Some(Self { method: self.method.clone(), template, endpoint: self.endpoint })
    }
}

pub enum Destination {
    Provider(ResourceId),
    Own(Endpoint, Path),
    Forwarded(Box<FarRequest>),
}

impl Destination {
    /// `based`: whether the path came after the path base.
    pub fn of(method: &Method, path: Path, based: bool) -> Result<Self, ApiError> {
        let key = path.key();
        if key.starts_with("/planes/radius/")
            && let Some(last) = path.after_providers()
            && last.split_once('/').is_some_and(|(namespace, _)| !is_reserved_namespace(namespace))
            && !azure::has_route(method, key, last)
        {
            return Ok(Self::Provider(path.try_into()?));
        }
        let method = if method == Method::HEAD { &Method::GET } else { method };
        let page = match key {
            "" if based => Some(Endpoint::Discovery),
            "" => Some(Endpoint::Home),
            _ => crate::arm::is_within(key, "/console").then_some(Endpoint::Console),
        };
        let fitting = matching::routes_for(key);
        let is_known = page.is_some() || !fitting.is_empty();
        let endpoint = match page {
            Some(page) if method == Method::GET => Some(page),
            _ => fitting.iter().find(|route| route.method == method).map(|route| route.endpoint),
        };
        match endpoint {
            Some(endpoint) => Ok(Self::Own(endpoint, path)),
            None if is_known => Err(ApiError::method_not_allowed(method, path.as_str())),
            None if key.starts_with("/planes/") && !crate::arm::is_within(key, "/planes/radius") => {
                let message = "This plane is not known. One that is not of type 'radius' belongs to another server: \
                               create it with properties.url, or set --other-planes.";
                Err(ApiError::new(http::StatusCode::NOT_FOUND, "NotFound", message))
            }
            None => Err(ApiError::not_found(format!("The route {}", path.as_str()))),
        }
    }

    /// Refuses a parameter that one of `ucp`'s own routes would ignore.
    pub fn check_query(&self, query: Query) -> Result<(), ApiError> {
        use Endpoint::{Discovery, KubernetesOpenApi, Metrics, Relay};
        match self {
            // A relay's query is the provider's, and Kubernetes and Prometheus add parameters of their own.
            Self::Provider(_) | Self::Own(Relay | Discovery | KubernetesOpenApi | Metrics, _) => Ok(()),
            Self::Forwarded(_) => Ok(()),
            Self::Own(endpoint, _) => query.allow_only(endpoint.parameters()),
        }
    }

    /// The `route` label of the metrics.
    pub fn label(&self, method: &Method) -> RouteLabel {
        match self {
            Self::Provider(_) if method.is_safe() => RouteLabel::ProxyRead,
            Self::Provider(_) => RouteLabel::ProxyWrite,
            Self::Own(Endpoint::Resources | Endpoint::Counts, _) => RouteLabel::Inventory,
            Self::Own(Endpoint::Changes | Endpoint::History | Endpoint::Activity, _) => RouteLabel::Feed,
            Self::Own(Endpoint::Alive | Endpoint::Ready | Endpoint::Metrics, _) => RouteLabel::Probe,
            Self::Own(..) => RouteLabel::Admin,
            Self::Forwarded(_) => RouteLabel::Forwarded,
        }
    }
}
