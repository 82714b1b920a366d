//! Reading a PostgreSQL URL. Each parameter is honoured or refused, and no message holds a value.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::session;

/// The parameters that sqlx honours as they are.
const PASSED_ON: [&str; 8] =
    ["user", "password", "dbname", "application_name", "options", "sslcert", "sslkey", "statement-cache-capacity"];
const READ_HERE: [&str; 6] = ["host", "hostaddr", "port", "sslmode", "sslrootcert", "connect_timeout"];
/// Parameters of which only some values describe what happens.
const LIMITED: [(&str, &[&str]); 8] = [
    ("target_session_attrs", &["any", "primary", "read-write"]),
    ("channel_binding", &["disable", "prefer"]),
    ("gssencmode", &["disable", "prefer"]),
    ("client_encoding", &["UTF8", "UTF-8"]),
    ("load_balance_hosts", &["disable"]),
    ("sslcompression", &["0"]),
    ("sslnegotiation", &["postgres"]),
    ("sslsni", &["1"]),
];
/// The variables that stand in for parameters. sqlx reads the others itself.
const VARIABLES: [(&str, &str); 9] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
];
const UNESCAPED: &str = "percent-encode any @, /, ?, & or # in the user's name, the password and other values";

type Parameters = BTreeMap<String, String>;

pub struct PostgresUrl {
    /// There is at least one.
    pub hosts: Vec<PgConnectOptions>,
    pub connect_timeout: Option<Duration>,
    /// Whether a primary that is set to be read-only is passed over.
    pub must_be_writable: bool,
}

impl PostgresUrl {
    pub fn parse(url: &str, environment: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let mut parameters = parameters(url)?;
        for (name, variable) in VARIABLES {
            let value = environment(variable).unwrap_or_default();
            if !value.is_empty() && !parameters.contains_key(name) {
                check(name, &value).context(variable)?;
                parameters.insert(name.into(), value);
            }
        }
        let hosts = hosts(&parameters)?;
        let asks_for_writes =
            parameters.get("target_session_attrs").is_some_and(|wanted| wanted.eq_ignore_ascii_case("read-write"));
        // Zero means no limit.
        let limit = |seconds| if seconds == 0 { Duration::MAX } else { Duration::from_secs(seconds) };
        let seconds = parameters.get("connect_timeout").map(|seconds| seconds.parse()).transpose()?;
        Ok(Self { must_be_writable: asks_for_writes || hosts.len() > 1, connect_timeout: seconds.map(limit), hosts })
    }
}

/// All parts of the URL, as the parameters that libpq has for them. The `url` crate takes no list of hosts.
fn parameters(url: &str) -> anyhow::Result<Parameters> {
    let (_, rest) = url.trim().split_once("://").context("it has no scheme")?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (credentials, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let may_be_split_password = credentials.is_empty() && database.contains('@');
    ensure!(!url.contains('#') && !may_be_split_password, UNESCAPED);

    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(split_port).unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut parameters = Parameters::new();
    for (name, part) in
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)]
    {
        if !part.is_empty() {
            let value = percent_decode_str(part).decode_utf8().with_context(|| format!("'{name}' is not UTF-8"))?;
            check(name, &value)?;
            parameters.insert(name.into(), value.into());
        }
    }
    parameters.extend(query_parameters(query)?);
    Ok(parameters)
}

fn split_port(address: &str) -> (&str, &str) {
    let is_bare_ipv6 = address.ends_with(']');
    if is_bare_ipv6 { (address, "") } else { address.rsplit_once(':').unwrap_or((address, "")) }
}

fn query_parameters(query: &str) -> anyhow::Result<Parameters> {
    // What has no name may be the rest of a secret.
    ensure!(query.split('&').all(|pair| pair.is_empty() || pair.contains('=')), "a parameter has no '='; {UNESCAPED}");
    let mut parameters = Parameters::new();
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        ensure!(name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.[]".contains(c)), UNESCAPED);
        // These are sqlx's own spellings.
        let name = match &*name {
            "ssl-mode" => "sslmode",
            "ssl-root-cert" | "ssl-ca" => "sslrootcert",
            "ssl-cert" => "sslcert",
            "ssl-key" => "sslkey",
            name => name,
        };
        check(name, &value)?;
        let earlier = parameters.insert(name.into(), value.into());
        ensure!(earlier.is_none(), "the parameter '{name}' is given twice");
    }
    Ok(parameters)
}

fn is_passed_on(name: &str) -> bool {
    PASSED_ON.contains(&name) || (name.starts_with("options[") && name.ends_with(']'))
}

fn check(name: &str, value: &str) -> anyhow::Result<()> {
    if let Some((_, allowed)) = LIMITED.iter().find(|(limited, _)| *limited == name) {
        let is_allowed = allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(value));
        ensure!(is_allowed, "the parameter '{name}' is supported only as {}", allowed.join(" or "));
        return Ok(());
    }
    ensure!(is_passed_on(name) || READ_HERE.contains(&name), "the parameter '{name}' is not supported");
    let is_valid = match name {
        "sslmode" => value.parse::<PgSslMode>().is_ok(),
        "connect_timeout" | "statement-cache-capacity" => value.parse::<u16>().is_ok(),
        "port" => value.split(',').all(|port| port.is_empty() || port.parse::<u16>().is_ok()),
        "hostaddr" => value.split(',').all(|address| address.parse::<IpAddr>().is_ok()),
        _ => !value.contains('\0'),
    };
    ensure!(is_valid, "the value of '{name}' is not valid");
    Ok(())
}

fn hosts(parameters: &Parameters) -> anyhow::Result<Vec<PgConnectOptions>> {
    let list = |name: &str| parameters.get(name).map_or(vec![""], |list| list.split(',').collect());
    let count = list("host").len().max(list("hostaddr").len());
    let mut hosts = vec![parameters.clone(); count];
    for name in ["host", "hostaddr", "port"] {
        let values = list(name);
        ensure!(values.len() == 1 || values.len() == count, "'{name}' must have one value, or one for each host");
        for (host, value) in hosts.iter_mut().zip(values.into_iter().cycle()) {
            host.insert(name.into(), value.into());
        }
    }
    hosts.iter().map(options).collect()
}

/// The options for one host.
fn options(parameters: &Parameters) -> anyhow::Result<PgConnectOptions> {
    let given = |name: &str| parameters.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let mut url = url::Url::parse("postgres://")?;
    url.query_pairs_mut().extend_pairs(parameters.iter().filter(|(name, _)| is_passed_on(name)));
    for (name, value) in
        [("host", given("host").or(given("hostaddr"))), ("hostaddr", given("hostaddr")), ("port", given("port"))]
    {
        url.query_pairs_mut().extend_pairs(value.map(|value| (name, value)));
    }
    // PgBouncer refuses extra_float_digits, and no column holds a float.
    let mut options = PgConnectOptions::from_url(&url)?.extra_float_digits(None).disable_statement_logging();
    session::check_options(options.get_options().unwrap_or_default())?;

    // A file that is missing later would look like a server that is not up yet.
    for name in ["sslcert", "sslkey"] {
        if let Some(path) = given(name) {
            read_file(name, path)?;
        }
    }
    let root = given("sslrootcert");
    if let Some(root) = root {
        options = options.ssl_root_cert_from_pem(authorities(root)?);
    }

    let is_socket = options.get_socket().is_some() || options.get_host().starts_with('/');
    let is_local = is_loopback(options.get_host()) && given("hostaddr").is_none_or(is_loopback);
    let mode = match given("sslmode").map(str::parse).transpose()? {
        // PostgreSQL has no TLS on a Unix socket.
        _ if is_socket && given("hostaddr").is_none() => PgSslMode::Disable,
        None if is_local && root.is_none() => PgSslMode::Prefer,
        None => PgSslMode::VerifyFull,
        Some(PgSslMode::VerifyFull) => PgSslMode::VerifyFull,
        Some(_) if root == Some("system") => bail!("sslrootcert=system needs sslmode=verify-full"),
        // As in libpq, an authority that is given is used.
        Some(PgSslMode::Require) if root.is_some() => PgSslMode::VerifyCa,
        // sqlx would never try TLS.
        Some(PgSslMode::Allow) => PgSslMode::Prefer,
        Some(mode) => mode,
    };
    Ok(options.ssl_mode(mode))
}

/// The authorities to trust beside the system's.
fn authorities(root: &str) -> anyhow::Result<Vec<u8>> {
    match root {
        "system" => Ok(Vec::new()),
        pem if pem.trim_start().starts_with("-----BEGIN") => Ok(pem.into()),
        path => read_file("sslrootcert", path),
    }
}

fn read_file(parameter: &str, path: &str) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("reading the file that '{parameter}' names"))
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use super::*;

    fn hosts_of(url: &str, ssl_mode: Option<&str>) -> String {
        let environment = |name: &str| ssl_mode.filter(|_| name == "PGSSLMODE").map(String::from);
        let describe = |host: &PgConnectOptions| format!("{} {:?}", host.get_port(), host.get_ssl_mode());
        PostgresUrl::parse(url, environment).unwrap().hosts.iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn each_host_beyond_loopback_is_verified_unless_told_otherwise() {
        let mixed = "postgres://u:p@db:1,localhost:2,[::1]:3,%2Frun:4,10.0.0.1:5/ucp";
        assert_eq!(hosts_of(mixed, None), "1 VerifyFull, 2 Prefer, 3 Prefer, 4 Disable, 5 VerifyFull");
        assert_eq!(hosts_of("postgres://localhost?host=a,b&port=1", None), "1 VerifyFull, 1 VerifyFull");
        assert_eq!(hosts_of("postgres://localhost:1?hostaddr=10.0.0.1", None), "1 VerifyFull");
        assert_eq!(hosts_of("postgres://db:1", Some("disable")), "1 Disable");
        assert_eq!(hosts_of("postgres://db:1?sslmode=require", Some("nonsense")), "1 Require");
        assert!(PostgresUrl::parse("postgres://db", |name| (name == "PGSSLMODE").then(|| "verify".into())).is_err());
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]
        #[test]
        fn no_refusal_shows_an_unescaped_password(marks in "[@/?&#:,%0-9]{0,4}") {
            if let Err(error) = PostgresUrl::parse(&format!("postgres://u:{marks}secret@db/ucp"), |_| None) {
                assert!(!format!("{error:#}").contains("secret"));
            }
        }
    }
}
