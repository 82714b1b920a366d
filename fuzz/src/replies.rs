//! No reply of a provider panics, and only a 404 proves a resource absent.

use crate::arm::reply::{PollStyle, Progress, Verdict, classify, progress, retry_after, sighting};

pub fn check((choice, values, body): (u8, [&[u8]; 4], &[u8])) {
    let status = [200, 201, 202, 204, 302, 400, 404, 429, 500][usize::from(choice) % 9];
    let mut reply = http::Response::builder().status(status).body(body.to_vec().into()).unwrap();
    for (name, value) in ["location", "azure-asyncoperation", "retry-after", "date"].into_iter().zip(values) {
        reply.headers_mut().extend(
            http::HeaderValue::from_bytes(value)
                .map(|value| (name.parse().unwrap(), value))
                .ok()
                .into_iter()
                .collect::<Vec<(http::HeaderName, _)>>(),
        );
    }
    let id = "/planes/radius/p/providers/A.B/c/d".parse().unwrap();
    for method in [http::Method::PUT, http::Method::DELETE, http::Method::POST] {
        assert!(
            status < 300 || matches!(classify(&method, &id, &reply), Verdict::Rejected { .. } | Verdict::Unknown(_))
        );
    }
    assert!(
        status < 300
            || [PollStyle::Status, PollStyle::Location]
                .iter()
                .all(|style| progress(*style, &reply) != Progress::Succeeded)
    );
    assert!(status == 404 || sighting(&reply) != Ok(None));
    assert!(retry_after(reply.headers()).is_none_or(|wait| (1..=600_000).contains(&wait)));
}
