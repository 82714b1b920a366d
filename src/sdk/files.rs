//! Files that people write, and files that only their owner may read.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;

/// Reads every document of a YAML or JSON file; `-` is standard input.
pub fn load_all<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Vec<T>> {
    read_text(path)
        .map_err(anyhow::Error::from)
        .and_then(|text| parse_all(&text))
        .with_context(|| format!("reading {}", path.display()))
}

pub(crate) fn parse_all<T: DeserializeOwned>(text: &str) -> anyhow::Result<Vec<T>> {
    // An error gives the line but not its text, which may be secret. `no` and `007` stay text.
    let options = serde_saphyr::options! {
        strict_booleans: true, with_snippet: false, skip_null_documents: true, leading_zero_numbers_as_strings: true,
        // Many resources may share one anchor. What aliases expand to has a limit of its own.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::from_str_multiple_with_options(text.trim_start_matches('\u{feff}'), options)
        .map_err(|error| anyhow::Error::msg(error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))
}

/// Reads a YAML or JSON file with one document; `-` is standard input.
pub fn load<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    only_document(path, load_all(path)?)
}

pub(crate) fn only_document<T>(path: &Path, documents: Vec<T>) -> anyhow::Result<T> {
    match <[T; 1]>::try_from(documents) {
        Ok([only]) => Ok(only),
        Err(all) => bail!("{} must hold one document, and holds {}", path.display(), all.len()),
    }
}

/// Reads a file that holds a token and nothing else; `-` is standard input.
pub fn read_token(path: &Path) -> anyhow::Result<String> {
    let text = read_text(path).with_context(|| format!("reading {}", path.display()))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    anyhow::ensure!(!token.is_empty(), "{} is empty, and must hold a token", path.display());
    let is_token = token.bytes().all(|byte| byte.is_ascii_graphic());
    anyhow::ensure!(is_token, "{} must hold one token, in ASCII and without spaces", path.display());
    Ok(token.into())
}

pub(crate) fn read_text(path: &Path) -> std::io::Result<String> {
    if path == "-" { std::io::read_to_string(std::io::stdin()) } else { std::fs::read_to_string(path) }
}

pub(crate) fn create_private_folder(path: &Path) -> anyhow::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(|| format!("creating {}", path.display()))
}

/// Replaces a file durably and at once, so that a crash leaves the old one or the new.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    create_private_folder(folder)?;
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("writing {}", path.display()))
}

/// An optional time such as `10m`, for `#[serde(with)]`.
pub(crate) mod duration {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(span: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        span.map(|span| humantime::format_duration(span).to_string()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        let parse = |text: String| {
            let span = humantime::parse_duration(&text).ok().filter(|span| span.as_secs() < 1 << 32);
            span.ok_or_else(|| serde::de::Error::custom(format!("'{text}' is not a time such as 90s, 10m or 2h")))
        };
        Option::deserialize(from)?.map(parse).transpose()
    }
}
