//! `ucp package`.

use std::path::PathBuf;

use anyhow::{Context as _, bail};
use serde_json::json;
use ucp::stack::{Claim, Definition, Package, Signer, Verification};

use super::output::{Output, Table, line, note};

#[derive(clap::Args)]
pub struct Trust {
    /// The cosign public key that must have signed the package [default: UCP_PACKAGE_KEY]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["identity", "issuer", "trusted_root"])]
    key: Option<PathBuf>,
    /// For a keyless signature: who must have signed, as an email address or a workflow's URL
    #[arg(long, value_name = "IDENTITY", group = "identity")]
    certificate_identity: Option<String>,
    /// The same as a regular expression; anchor it with ^ and $
    #[arg(long, value_name = "PATTERN", group = "identity")]
    certificate_identity_regexp: Option<String>,
    /// The OIDC issuer that must have vouched for that identity
    #[arg(long, value_name = "URL", group = "issuer")]
    certificate_oidc_issuer: Option<String>,
    /// The same as a regular expression
    #[arg(long, value_name = "PATTERN", group = "issuer")]
    certificate_oidc_issuer_regexp: Option<String>,
    /// A Sigstore trusted_root.json [default: the public Sigstore's, as it was when ucp was built]
    #[arg(long, value_name = "FILE", requires = "identity")]
    trusted_root: Option<PathBuf>,
    /// Use the package without checking a signature
    #[arg(long, conflicts_with_all = ["key", "identity", "issuer"])]
    no_verify: bool,
    /// Call the registry without TLS; implied on loopback
    #[arg(long)]
    plain_http: bool,
}

fn claim(exact: Option<&String>, pattern: Option<&String>) -> Option<Claim> {
    exact.cloned().map(Claim::Exact).or(pattern.cloned().map(Claim::Pattern))
}

impl Trust {
    /// Nothing if no flag says whose signature to want.
    fn verification(&self) -> anyhow::Result<Option<Verification>> {
        if self.no_verify {
            return Ok(Some(Verification::Skip));
        }
        let identity = claim(self.certificate_identity.as_ref(), self.certificate_identity_regexp.as_ref());
        let issuer = claim(self.certificate_oidc_issuer.as_ref(), self.certificate_oidc_issuer_regexp.as_ref());
        match (identity, issuer) {
            (Some(identity), Some(issuer)) => {
                Ok(Some(Verification::Keyless(Signer { identity, issuer, trusted_root: self.trusted_root.clone() })))
            }
            (None, None) => {
                let default = std::env::var_os("UCP_PACKAGE_KEY").map(PathBuf::from);
                Ok(self.key.clone().or(default).map(Verification::Key))
            }
            _ => bail!("a keyless signature takes both --certificate-identity and --certificate-oidc-issuer"),
        }
    }

    /// Refuses a flag that asks for a signature, where there is no package to have one.
    pub fn require_none(&self) -> anyhow::Result<()> {
        let identity = claim(self.certificate_identity.as_ref(), self.certificate_identity_regexp.as_ref());
        let issuer = claim(self.certificate_oidc_issuer.as_ref(), self.certificate_oidc_issuer_regexp.as_ref());
        if self.key.is_some() || identity.is_some() || issuer.is_some() {
            bail!("a signature was asked for, but the resources do not come from a package");
        }
        Ok(())
    }

    pub async fn open(&self, source: &str) -> anyhow::Result<Package> {
        let verification = self.verification()?.context(
            "a package's signature is checked: give the public key with --key, or the signer with \
             --certificate-identity and --certificate-oidc-issuer, or use --no-verify",
        )?;
        Package::open(source, &verification, self.plain_http).await
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Pack a definition into a reproducible .tar.zst
    Build(Build),
    /// Upload a package to a registry, and print the reference to sign
    Push(Push),
    /// Show a package's components and values; with --key or a signer, also check its signature
    Inspect(Inspect),
}

impl Command {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Build(command) => command.run(output),
            Self::Push(command) => command.run(output).await,
            Self::Inspect(command) => command.run(output).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Build {
    /// The definition, or a folder with a package.yaml
    #[arg(default_value = ".")]
    path: PathBuf,
    /// [default: NAME-VERSION.tar.zst]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Build {
    fn run(self, output: Output) -> anyhow::Result<()> {
        let package = Package::build(&self.path)?;
        let file = self.out.unwrap_or(package.file_name().into());
        if !output.is_dry_run {
            std::fs::write(&file, package.archive()).with_context(|| format!("writing {}", file.display()))?;
        }
        let built = json!({"file": file, "digest": package.digest});
        output.done(&built, format_args!("Built {} ({})", file.display(), package.digest))
    }
}

#[derive(clap::Args)]
pub struct Push {
    /// The .tar.zst
    file: String,
    /// oci://REGISTRY/REPOSITORY[:TAG]; the tag defaults to the package's version
    destination: String,
    /// Call the registry without TLS; implied on loopback
    #[arg(long)]
    plain_http: bool,
}

impl Push {
    async fn run(self, output: Output) -> anyhow::Result<()> {
        let package = Package::open(&self.file, &Verification::Skip, false).await?;
        if output.is_dry_run {
            let sentence = format!("Pushed {} to {}", package.file_name(), self.destination);
            return output.done(&json!({"destination": self.destination}), sentence);
        }
        let digest = package.push(&self.destination, self.plain_http).await?;
        let reference = Package::pinned(&self.destination, &digest).split_off("oci://".len());
        note("Pushed. Sign it with `cosign sign --key cosign.key` and this reference:");
        output.done(&json!({"reference": reference, "digest": digest}), &reference)
    }
}

#[derive(clap::Args)]
pub struct Inspect {
    /// A .tar.zst, or oci://…
    source: String,
    #[command(flatten)]
    trust: Trust,
}

impl Inspect {
    async fn run(self, output: Output) -> anyhow::Result<()> {
        let verification = self.trust.verification()?.unwrap_or(Verification::Skip);
        let is_verified = !matches!(verification, Verification::Skip);
        let Package { definition, digest, .. } =
            Package::open(&self.source, &verification, self.trust.plain_http).await?;
        let inspected = json!({"digest": digest, "verified": is_verified, "definition": definition});
        output.show(&inspected, || describe(&definition, &digest, is_verified))
    }
}

fn describe(definition: &Definition, digest: &str, is_verified: bool) -> anyhow::Result<()> {
    let name = definition.name.as_deref().unwrap_or_default();
    let version = definition.version.as_deref().unwrap_or_default();
    let description = definition.description.as_deref().unwrap_or_default();
    let signature = if is_verified { "verified" } else { "not checked" };
    line(format_args!("{name} {version}: {description}\nDigest: {digest}\nSignature: {signature}\n"))?;
    print_components(definition)?;
    let schema = serde_saphyr::to_string(&json!({"valuesSchema": definition.values_schema}))?;
    line(format_args!("\n{}", schema.trim_end()))
}

fn print_components(definition: &Definition) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for (name, is_required, description, keys) in definition.components() {
        let name = if name.is_empty() { "-" } else { name };
        let required = if is_required { "yes" } else { "no" };
        rows.push([name.into(), required.into(), keys.join(","), description.into()]);
    }
    Table::new(["COMPONENT", "REQUIRED", "RESOURCES", "DESCRIPTION"]).print(rows)
}
