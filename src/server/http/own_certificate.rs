//! The certificate that a server makes for itself, for clients that insist on TLS.

use std::net::IpAddr;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};

use crate::sdk::files::write_private;
use crate::sdk::local::Home;
use crate::server::settings::Settings;

/// Returns the files of the certificate and its key. They are kept for as long as the server's names are the same,
/// so that clients go on trusting it.
pub fn ensure(settings: &Settings) -> anyhow::Result<(PathBuf, PathBuf)> {
    let home = Home::find()?;
    let (certificate_file, key_file) = (home.certificate(), home.certificate_key());
    let names = names(settings);
    let heading = format!("# For {}\n", names.join(", "));
    let kept = std::fs::read_to_string(&certificate_file).ok();
    let certificate = match kept.filter(|kept| kept.starts_with(&heading) && key_file.exists()) {
        Some(kept) => kept,
        None => {
            let key = KeyPair::generate()?;
            let certificate = heading + &sign(names, &key)?;
            // First, so that a crash cannot leave the old certificate with the new key.
            write_private(&certificate_file, "")?;
            write_private(&key_file, key.serialize_pem())?;
            write_private(&certificate_file, &certificate)?;
            certificate
        }
    };
    write_private(&home.certificate_bundle(), certificate + &system_roots())?;
    Ok((certificate_file, key_file))
}

fn names(settings: &Settings) -> Vec<String> {
    let mut names = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
    let address = Some(settings.listen.ip()).filter(|address| !address.is_unspecified());
    let url = settings.public_url.as_deref().and_then(|url| url::Url::parse(url).ok());
    let host = url.as_ref().and_then(url::Url::host_str).map(|host| host.trim_matches(['[', ']']).to_owned());
    for name in address.as_ref().map(IpAddr::to_string).into_iter().chain(host) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// It is no authority, so whoever trusts it trusts nothing but these names.
fn sign(names: Vec<String>, key: &KeyPair) -> anyhow::Result<String> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name.push(DnType::CommonName, "ucp");
    parameters.is_ca = rcgen::IsCa::ExplicitNoCa;
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok(parameters.self_signed(key)?.pem())
}

fn system_roots() -> String {
    let mut text = String::new();
    for root in rustls_native_certs::load_native_certs().certs {
        let lines: Vec<_> = root.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
        text += &format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"));
    }
    text
}
