//! `ucp package`.

use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::json;
use ucp::stack::{Package, Verification};

use super::output::{self, Output, Table, line, note};

#[derive(clap::Args)]
pub struct Trust {
    /// The cosign public key that must have signed the package
    #[arg(long, env = "UCP_PACKAGE_KEY", value_name = "FILE")]
    key: Option<PathBuf>,
    /// Use the package without checking a signature
    #[arg(long)]
    no_verify: bool,
    /// Call the registry without TLS; implied on loopback
    #[arg(long)]
    plain_http: bool,
}

impl Trust {
    pub async fn open(&self, source: &str) -> anyhow::Result<Package> {
        let key = self
            .key
            .clone()
            .context("a package's signature is checked: give the public key with --key, or use --no-verify");
        Package::open(
            source,
            &if self.no_verify { Verification::Skip } else { Verification::Key(key?) },
            self.plain_http,
        )
        .await
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Pack a definition into a reproducible .tar.zst
    Build {
        /// The definition, or a folder with a package.yaml
        #[arg(default_value = ".")]
        path: PathBuf,
        /// [default: NAME-VERSION.tar.zst]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Upload a package to a registry, and print the reference to sign
    Push {
        /// The .tar.zst
        file: String,
        /// oci://REGISTRY/REPOSITORY[:TAG]; the tag defaults to the package's version
        destination: String,
        /// Call the registry without TLS; implied on loopback
        #[arg(long)]
        plain_http: bool,
    },
    /// Show a package's components and values; with --key, also check its signature
    Inspect {
        /// A .tar.zst, or oci://…
        source: String,
        #[command(flatten)]
        trust: Trust,
    },
}

impl Command {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Build { path, out } => {
                let package = Package::build(&path)?;
                let file = out.unwrap_or(package.file_name().into());
                std::fs::write(&file, package.archive()).with_context(|| format!("writing {}", file.display()))?;
                output.done(
                    &json!({"file": file, "digest": package.digest}),
                    format_args!("Built {} ({})", file.display(), package.digest),
                )
            }
            Self::Push { file, destination, plain_http } => {
                let digest =
                    Package::open(&file, &Verification::Skip, false).await?.push(&destination, plain_http).await?;
                let reference = Package::pinned(&destination, &digest).split_off("oci://".len());
                note("Pushed. Sign it with `cosign sign --key cosign.key` and this reference:");
                output.done(&json!({"reference": reference, "digest": digest}), &reference)
            }
            Self::Inspect { source, mut trust } => {
                trust.no_verify |= trust.key.is_none();
                let Package { definition, digest, .. } = trust.open(&source).await?;
                if output.is_json() {
                    return output::json(
                        &json!({"digest": digest, "verified": !trust.no_verify, "definition": definition}),
                    );
                }
                let [name, version, description] = [&definition.name, &definition.version, &definition.description]
                    .map(|text| text.clone().unwrap_or_default());
                let signature = if trust.no_verify { "not checked" } else { "verified" };
                line(format_args!("{name} {version}: {description}\nDigest: {digest}\nSignature: {signature}\n"))?;
                let row = |(name, required, description, keys): (&str, bool, &str, Vec<&str>)| {
                    [
                        if name.is_empty() { "-" } else { name }.into(),
                        if required { "yes" } else { "no" }.into(),
                        keys.join(","),
                        description.into(),
                    ]
                };
                Table::new(["COMPONENT", "REQUIRED", "RESOURCES", "DESCRIPTION"])
                    .print(definition.components().into_iter().map(row))?;
                line(format_args!(
                    "\n{}",
                    serde_saphyr::to_string(&json!({"valuesSchema": definition.values_schema}))?.trim_end()
                ))
            }
        }
    }
}
