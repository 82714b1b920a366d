//! The server's settings. Each is a flag, a `UCP_*` variable or a key of the config file, in that order.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, FromArgMatches};
use humantime::parse_duration;

/// How a [`Server`](crate::Server) runs. `docs/configuration.md` explains each setting.
#[derive(Clone, Args)]
#[non_exhaustive]
pub struct Settings {
    /// Address to listen on; port 0 takes any free port
    #[arg(long, env = "UCP_LISTEN", default_value = "127.0.0.1:9000", value_parser = address)]
    pub listen: SocketAddr,
    /// sqlite:PATH or postgres://… [default: SQLite in the user's data directory]
    #[arg(long, env = "UCP_DATABASE", hide_env_values = true)]
    pub database: Option<String>,
    /// The token that may do everything; required with PostgreSQL [default: generated into a private file]
    #[arg(long, env = "UCP_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub admin_token: Option<String>,
    /// The URL that clients use, when another proxy stands in front
    #[arg(long, env = "UCP_PUBLIC_URL", value_name = "URL")]
    pub public_url: Option<String>,

    /// How long a provider may take to answer
    #[arg(long, env = "UCP_PROVIDER_TIMEOUT", default_value = "60s", value_parser = span, value_name = "TIME", help_heading = "Providers")]
    pub provider_timeout: Duration,
    /// Serves locations that have no address [default: the built-in provider]
    #[arg(long, env = "UCP_DEFAULT_PROVIDER", value_name = "URL", help_heading = "Providers")]
    pub default_provider: Option<String>,
    /// Forward every plane whose type is not radius to this server, such as Radius's ucpd
    #[arg(long, env = "UCP_OTHER_PLANES", value_name = "URL", help_heading = "Providers")]
    pub other_planes: Option<String>,
    /// Register the manifests in this folder at each start
    #[arg(long, env = "UCP_MANIFESTS", value_name = "DIR", help_heading = "Providers")]
    pub manifests: Option<PathBuf>,
    /// More certificate authorities to trust for https providers
    #[arg(long, env = "UCP_PROVIDER_CA", value_name = "PEM", help_heading = "Providers")]
    pub provider_ca: Option<PathBuf>,
    /// Client certificate to show to providers
    #[arg(long, env = "UCP_PROVIDER_CERT", value_name = "PEM", help_heading = "Providers")]
    pub provider_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "UCP_PROVIDER_KEY", value_name = "PEM", help_heading = "Providers")]
    pub provider_key: Option<PathBuf>,

    /// How long an operation is followed before it is listed as failed
    #[arg(long, env = "UCP_OPERATION_TIMEOUT", default_value = "24h", value_parser = span, value_name = "TIME", help_heading = "Inventory")]
    pub operation_timeout: Duration,
    /// How often each provider is swept; 0s for only on request
    #[arg(long, env = "UCP_SWEEP_INTERVAL", default_value = "1h", value_parser = parse_duration, value_name = "TIME", help_heading = "Inventory")]
    pub sweep_interval: Duration,
    /// How long the change feed keeps events
    #[arg(long, env = "UCP_HISTORY_RETENTION", default_value = "7d", value_parser = span, value_name = "TIME", help_heading = "Inventory")]
    pub history_retention: Duration,
    /// How long the activity keeps changes of resources and records
    #[arg(long, env = "UCP_ACTIVITY_RETENTION", default_value = "90d", value_parser = span, value_name = "TIME", help_heading = "Inventory")]
    pub activity_retention: Duration,
    /// How long the deletion of a group may take
    #[arg(long, env = "UCP_GROUP_DELETION_TIMEOUT", default_value = "2h", value_parser = span, value_name = "TIME", help_heading = "Inventory")]
    pub group_deletion_timeout: Duration,

    /// Certificate chain to serve TLS with; read again when it changes
    #[arg(long, env = "UCP_TLS_CERT", value_name = "PEM", help_heading = "Access")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "UCP_TLS_KEY", value_name = "PEM", help_heading = "Access")]
    pub tls_key: Option<PathBuf>,
    /// Serve TLS with a certificate of its own, kept in the user's data directory; `ucp env` tells clients to trust it
    #[arg(long, env = "UCP_TLS_SELF_SIGNED", value_parser = clap::builder::BoolishValueParser::new(), help_heading = "Access")]
    pub tls_self_signed: bool,
    /// Listen beyond loopback without TLS, behind a proxy that has it
    #[arg(long, env = "UCP_ALLOW_PLAIN_HTTP", value_parser = clap::builder::BoolishValueParser::new(), help_heading = "Access")]
    pub allow_plain_http: bool,
    /// Treat callers with no token as the admin; on loopback only
    #[arg(long, env = "UCP_NO_AUTH", value_parser = clap::builder::BoolishValueParser::new(), help_heading = "Access")]
    pub no_auth: bool,
    /// A second address, where callers with no token are the principal listener:providers
    #[arg(long, env = "UCP_PROVIDER_LISTEN", value_parser = address, value_name = "ADDRESS", help_heading = "Access")]
    pub provider_listen: Option<SocketAddr>,
    /// Accept JWTs from this OpenID Connect issuer
    #[arg(long, env = "UCP_OIDC_ISSUER", value_name = "URL", help_heading = "Access")]
    pub oidc_issuer: Option<String>,
    /// The audience that they must name
    #[arg(long, env = "UCP_OIDC_AUDIENCE", value_name = "NAME", help_heading = "Access")]
    pub oidc_audience: Option<String>,
    /// The claim that lists a caller's groups
    #[arg(long, env = "UCP_OIDC_GROUPS_CLAIM", default_value = "groups", value_name = "NAME", help_heading = "Access")]
    pub oidc_groups_claim: String,
    /// The certificate authorities to trust for the issuer [default: the system's]
    #[arg(long, env = "UCP_OIDC_CA", value_name = "PEM", help_heading = "Access")]
    pub oidc_ca: Option<PathBuf>,
    /// A token to read the issuer's keys with, as Kubernetes needs; the file is read each time
    #[arg(long, env = "UCP_OIDC_TOKEN_FILE", value_name = "FILE", help_heading = "Access")]
    pub oidc_token_file: Option<PathBuf>,
    /// The issuer's public client that `ucp login` uses [default: the audience]
    #[arg(long, env = "UCP_OIDC_CLIENT_ID", value_name = "ID", help_heading = "Access")]
    pub oidc_client_id: Option<String>,
    /// The scopes that it asks for
    #[arg(
        long,
        env = "UCP_OIDC_SCOPES",
        default_value = "openid,offline_access",
        value_delimiter = ',',
        value_name = "SCOPES",
        help_heading = "Access"
    )]
    pub oidc_scopes: Vec<String>,
    /// More parameters of its request, such as audience=ucp
    #[arg(
        long,
        env = "UCP_OIDC_PARAMETERS",
        value_delimiter = ',',
        value_name = "NAME=VALUE",
        help_heading = "Access"
    )]
    pub oidc_parameters: Vec<String>,
    /// Believe X-Remote-User from a Kubernetes API server whose client certificate this authority signed
    #[arg(long, env = "UCP_FRONT_PROXY_CA", value_name = "PEM", help_heading = "Access")]
    pub front_proxy_ca: Option<PathBuf>,
    /// The common names that such a certificate may have; '' for any, as in Kubernetes
    #[arg(
        long,
        env = "UCP_FRONT_PROXY_NAMES",
        value_delimiter = ',',
        default_value = "front-proxy-client",
        value_name = "NAMES",
        help_heading = "Access"
    )]
    pub front_proxy_names: Vec<String>,

    /// How long to honour tokens and roles while the database cannot be reached
    #[arg(long, env = "UCP_STALE_ACCESS_TIMEOUT", default_value = "5m", value_parser = span, value_name = "TIME", help_heading = "Access")]
    pub stale_access_timeout: Duration,

    /// Open connections
    #[arg(long, env = "UCP_MAX_CONNECTIONS", default_value_t = 10_000, value_parser = count, value_name = "N", help_heading = "Limits")]
    pub max_connections: usize,
    /// Requests in flight
    #[arg(long, env = "UCP_MAX_REQUESTS", default_value_t = 2048, value_parser = count, value_name = "N", help_heading = "Limits")]
    pub max_requests: usize,
    /// Calls in flight to one provider
    #[arg(long, env = "UCP_MAX_PROVIDER_CALLS", default_value_t = 1024, value_parser = count, value_name = "N", help_heading = "Limits")]
    pub max_provider_calls: usize,
    /// Memory for large bodies, in MiB
    #[arg(long, env = "UCP_MAX_BUFFERED_MIB", default_value_t = 256, value_parser = count, value_name = "N", help_heading = "Limits")]
    pub max_buffered_mib: usize,
    /// Requests a second for each principal [default: no limit]
    #[arg(long, env = "UCP_RATE_LIMIT", value_parser = count, value_name = "N", help_heading = "Limits")]
    pub rate_limit: Option<usize>,
    /// How long a client may take to send a request, stay idle, or read nothing
    #[arg(long, env = "UCP_CLIENT_TIMEOUT", default_value = "20s", value_parser = span, value_name = "TIME", help_heading = "Limits")]
    pub client_timeout: Duration,

    /// An address that serves /metrics and the probes, with no token
    #[arg(long, env = "UCP_METRICS_LISTEN", value_parser = address, value_name = "ADDRESS", help_heading = "Operation")]
    pub metrics_listen: Option<SocketAddr>,
    /// How long to go on serving after SIGTERM, while /readyz fails
    #[arg(long, env = "UCP_SHUTDOWN_DELAY", default_value = "0s", value_parser = parse_duration, value_name = "TIME", help_heading = "Operation")]
    pub shutdown_delay: Duration,
}

fn address(text: &str) -> anyhow::Result<SocketAddr> {
    let mut found =
        std::net::ToSocketAddrs::to_socket_addrs(text).context("expected HOST:PORT, such as 127.0.0.1:9000")?;
    found.next().context("the host has no address")
}

fn span(text: &str) -> anyhow::Result<Duration> {
    let span = parse_duration(text)?;
    ensure!(span.as_millis() > 0 && span.as_secs() < 1 << 32, "expected a time such as 60s, 15m or 24h");
    Ok(span)
}

fn count(text: &str) -> anyhow::Result<usize> {
    Ok(text.parse::<std::num::NonZeroU32>()?.get() as usize)
}

impl Settings {
    /// The settings that these flags give, whatever the environment says.
    pub fn from_flags<'a>(flags: impl IntoIterator<Item = &'a str>) -> anyhow::Result<Self> {
        let command = Self::augment_args(clap::Command::new("serve").no_binary_name(true).args_override_self(true));
        Ok(Self::from_arg_matches(&command.mut_args(|argument| argument.env(None)).try_get_matches_from(flags)?)?)
    }

    /// Refuses combinations that would be unsafe or have no meaning.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let pairs = [
            (self.tls_cert.is_some(), self.tls_key.is_some(), "--tls-cert and --tls-key"),
            (self.provider_cert.is_some(), self.provider_key.is_some(), "--provider-cert and --provider-key"),
            (self.oidc_issuer.is_some(), self.oidc_audience.is_some(), "--oidc-issuer and --oidc-audience"),
        ];
        for (one, other, names) in pairs {
            ensure!(one == other, "{names} go together");
        }
        ensure!(!self.tls_self_signed || self.tls_cert.is_none(), "give --tls-self-signed or --tls-cert, not both");
        ensure!(self.front_proxy_ca.is_none() || self.tls_cert.is_some(), "--front-proxy-ca needs --tls-cert");
        ensure!(
            !self.no_auth || self.listen.ip().is_loopback(),
            "--no-auth is accepted only with a loopback --listen address"
        );
        for address in std::iter::once(self.listen).chain(self.provider_listen) {
            ensure!(
                address.ip().is_loopback() || self.tls_cert.is_some() || self.tls_self_signed || self.allow_plain_http,
                "listening on {address} without TLS would expose tokens; give --tls-cert and --tls-key, or --allow-plain-http"
            );
        }
        for (flag, url) in [
            ("--public-url", &self.public_url),
            ("--default-provider", &self.default_provider),
            ("--other-planes", &self.other_planes),
        ] {
            ensure!(
                url.as_deref().is_none_or(crate::server::model::names::is_address),
                "{flag} must be an http or https URL with no user, query or fragment"
            );
        }
        Ok(())
    }
}
