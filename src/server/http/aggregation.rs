//! Replies that go back through a Kubernetes API server, which does not tell by what name its client knows it.

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http_body_util::BodyExt;

use crate::arm::PATH_BASE;
use crate::arm::message::Streamed;
use crate::server::proxy::links::replace_next_link;

/// Takes the scheme and host out of a `nextLink` that begins with `root`. A page is always one frame of its body.
pub fn with_relative_next_link(mut response: Streamed, root: String) -> Streamed {
    response.headers_mut().remove(CONTENT_LENGTH);
    let shorten = move |part: Bytes| {
        let relative = |url: &str| Some([PATH_BASE, url.strip_prefix(&root)?].concat());
        replace_next_link(&part, relative).unwrap_or(part)
    };
    response.map(|body| body.map_frame(move |frame| frame.map_data(&shorten)).boxed_unsync())
}
