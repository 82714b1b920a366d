use proptest::prelude::*;

use super::*;

const ID: &str = "/planes/radius/local/resourcegroups/g/providers/A.B/c/d";
const AAO: (&str, &str) = ("azure-asyncoperation", "/aao");
const OL: (&str, &str) = ("operation-location", "/ol");
const LOC: (&str, &str) = ("location", "/location");
type Headers<'a> = &'a [(&'a str, &'a str)];

/// A `body` that is one word is a resource in that state.
fn reply(status: u16, headers: Headers, body: &str) -> Reply {
    let body = match body {
        "stateless" => format!(r#"{{"id": "{}", "properties": null}}"#, ID.to_uppercase()),
        state if state.starts_with(char::is_alphabetic) => {
            format!(r#"{{"id": "{ID}", "properties": {{"provisioningState": "{state}"}}}}"#)
        }
        other => other.to_owned(),
    };
    let builder = headers.iter().fold(http::Response::builder(), |b, (name, value)| b.header(*name, *value));
    builder.status(status).body(body.into()).unwrap()
}

#[test]
fn first_replies() {
    let table: &[(&str, u16, Headers, &str, &str)] = &[
        ("PUT", 400, &[AAO], "Succeeded", "rejected"),
        ("PUT", 409, &[], "{broken", "rejected"),
        ("DELETE", 404, &[], "", "absent"),
        ("PUT", 307, &[LOC], "", "rejected"),
        ("POST", 303, &[LOC], "", "unknown"),
        ("PUT", 500, &[], "Succeeded", "unknown"),
        ("PUT", 200, &[], "Succeeded", "stored"),
        ("PUT", 201, &[], "failed", "stored"),
        ("PATCH", 200, &[], "Canceled", "stored"),
        ("PATCH", 200, &[AAO], "Succeeded", "poll /aao"),
        ("PUT", 201, &[LOC, OL, AAO], "Creating", "poll /aao"),
        ("DELETE", 204, &[AAO], "", "poll /aao"),
        ("POST", 202, &[LOC, AAO], "", "poll /aao"),
        ("PUT", 202, &[LOC, OL], "", "poll /ol"),
        ("DELETE", 202, &[LOC], "", "poll /location"),
        ("PUT", 201, &[LOC], "Succeeded", "poll /location"),
        ("PUT", 201, &[], "Accepted", "watch"),
        ("PATCH", 200, &[], "Deleted", "watch"),
        ("PUT", 200, &[], r#"{"properties": {"provisioningState": "Creating"}}"#, "watch"),
        ("PUT", 200, &[("retry-after", "10")], "stateless", "stored"),
        ("PUT", 201, &[("location", "")], "stateless", "stored"),
        ("PUT", 202, &[], "Succeeded", "watch"),
        ("PUT", 204, &[], "", "done"),
        ("PUT", 201, &[], "", "done"),
        ("PUT", 200, &[], "{broken", "done"),
        ("PUT", 200, &[], r#"["id"]"#, "done"),
        ("PUT", 200, &[], r#"{"id": "/another"}"#, "done"),
        ("DELETE", 200, &[], "Deleting", "deleted"),
        ("DELETE", 204, &[], "", "deleted"),
        ("POST", 200, &[], "Updating", "done"),
        ("DELETE", 202, &[], "", "unknown"),
        ("POST", 202, &[], "", "unknown"),
    ];
    for (method, status, headers, body, expected) in table {
        let verdict = match classify(&method.parse().unwrap(), &ID.parse().unwrap(), &reply(*status, headers, body)) {
            Verdict::Rejected { absent } => if absent { "absent" } else { "rejected" }.into(),
            Verdict::Running { poll, .. } => poll.map_or("watch".into(), |poll| format!("poll {}", poll.url)),
            Verdict::Stored(_) => "stored".into(),
            Verdict::Unknown(_) => "unknown".into(),
            other => format!("{other:?}").to_lowercase(),
        };
        assert_eq!(verdict, *expected, "{method} {status} {headers:?} {body}");
    }
}

#[test]
fn poll_replies() {
    use PollStyle::{Location, Status};
    let table: &[(PollStyle, u16, Headers, &str, &str)] = &[
        (Status, 200, &[], r#"{"status": "succeeded"}"#, "Succeeded"),
        (Status, 200, &[], r#"{"status": "Failed", "error": {"code": "Q"}}"#, r#"Failed(ErrorDetail { code: "Q""#),
        (Status, 200, &[], r#"{"status": "Canceled", "error": "odd"}"#, "Failed"),
        (Status, 202, &[LOC], r#"{"status": "Accepted"}"#, "Running { moved_to: None"),
        (Status, 200, &[], "", "Lost"),
        (Status, 200, &[], "{broken", "Lost"),
        (Status, 200, &[], "Succeeded", "Lost"),
        (Status, 400, &[], "", "Lost"),
        (Status, 404, &[], "", "Lost"),
        (Status, 500, &[], "", "Retry"),
        (Status, 409, &[("retry-after", "1")], "", "Retry"),
        (Location, 202, &[], "", "Running { moved_to: None"),
        (Location, 202, &[LOC], "", r#"Running { moved_to: Some("/location")"#),
        (Location, 204, &[], "", "Succeeded"),
        (Location, 200, &[], "[1]", "Succeeded"),
        (Location, 200, &[], "Failed", "Failed"),
        (Location, 400, &[], "{broken", "Failed"),
        (Location, 404, &[], "", "Lost"),
        (Location, 429, &[], "", "Retry"),
        (Location, 503, &[], "", "Retry"),
    ];
    for (style, status, headers, body, expected) in table {
        let actual = format!("{:?}", progress(*style, &reply(*status, headers, body)));
        assert!(actual.starts_with(expected), "{style:?} {status} {body}: {actual}");
    }
}

#[test]
fn only_a_providers_own_404_proves_absence() {
    assert_eq!(sighting(&reply(404, &[], "")), Ok(None));
    assert_eq!(sighting(&reply(404, &[], r#"{"error": {}}"#)), Ok(None));
    for (status, body) in [(404, "<html>"), (200, "<html>"), (204, ""), (403, "{}"), (500, "{}")] {
        assert!(sighting(&reply(status, &[], body)).is_err(), "{status} {body}");
    }
}

#[test]
fn retry_after_takes_seconds_or_a_date_and_is_capped() {
    let wait = |value| {
        retry_after(reply(202, &[("retry-after", value), ("date", "Fri, 01 Jan 2027 00:00:00 GMT")], "").headers())
    };
    assert_eq!(["3", "86400", "Fri, 01 Jan 2027 00:00:07 GMT"].map(wait), [3000, 600_000, 7000].map(Some));
    assert_eq!(["0", "-1", "/bar"].map(wait), [None; 3]);
}

proptest! {
    #![proptest_config(crate::arm::seeded())]

    #[test]
    fn no_body_makes_an_error_look_like_success(status in 300..600u16, body in ".*") {
        let verdict = classify(&Method::PUT, &ID.parse().unwrap(), &reply(status, &[AAO], &body));
        let refused = matches!(verdict, Verdict::Rejected { .. } | Verdict::Unknown(_));
        prop_assert!(refused);
    }
}
