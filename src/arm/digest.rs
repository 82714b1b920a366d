//! The hash that stands for a text which is too long, or too secret, to keep.

use aws_lc_rs::digest::{SHA256, digest};

pub fn sha256_hex(data: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, data.as_ref()))
}
