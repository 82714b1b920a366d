//! A provider that keeps resources in memory, and misbehaves as a script tells it to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{P, VERSION};

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub path: String,
    pub key: String,
    pub query: String,
    pub version: http::Version,
    pub headers: http::HeaderMap,

    pub body: Value,
    pub at: Instant,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn is(&self, method: &str, ending: &str) -> bool {
        self.method == method && self.key.ends_with(ending)
    }
}

pub enum Act {
    Usual,
    Reply(http::Response<Bytes>),
    /// Closes the connection without answering.
    Drop,
    After(Duration, Box<Act>),
    Held(Gate, Box<Act>),
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl ToString) -> Act {
    let builder = headers
        .iter()
        .fold(http::Response::builder().status(status), |builder, (name, value)| builder.header(*name, *value));
    Act::Reply(builder.body(body.to_string().into()).unwrap())
}

pub fn error(status: u16, code: &str) -> Act {
    reply(status, &[], json!({"error": {"code": code, "message": code}}))
}

#[derive(Clone, Default)]
pub struct Gate {
    arrived: CancellationToken,
    released: CancellationToken,
}

impl Gate {
    pub async fn arrival(&self) {
        tokio::time::timeout(Duration::from_secs(30), self.arrived.cancelled())
            .await
            .expect("the held request arrives");
    }

    pub fn release(&self) {
        self.released.cancel();
    }
}

#[derive(Default)]
pub struct State {
    pub resources: BTreeMap<String, Value>,
    pub operations: Vec<(&'static str, Seen)>,
    pub log: Vec<Seen>,
    pub can_list: bool,
}

impl State {
    /// Makes a resource behind the proxy's back.
    pub fn plant(&mut self, id: &str, mut resource: Value) -> Value {
        json_patch::merge(
            &mut resource,
            &json!({"id": id, "name": id.rsplit('/').next(), "properties": {"provisioningState": "Succeeded"}}),
        );
        self.resources.insert(id.to_lowercase(), resource.clone());
        resource
    }

    fn set_state(&mut self, key: &str, state: &str) {
        self.resources
            .get_mut(key)
            .into_iter()
            .for_each(|resource| resource["properties"]["provisioningState"] = json!(state));
    }

    fn remove(&mut self, key: &str) {
        self.resources.retain(|other, _| !format!("{other}/").starts_with(&format!("{key}/")));
    }

    /// What a synchronous provider does.
    pub fn answer(&mut self, seen: &Seen) -> Act {
        let found = self.resources.get(&seen.key).cloned();
        match (seen.method.as_str(), found) {
            ("GET", _) if seen.key.contains("/locations/global/operation") => self.poll(seen),
            ("GET", _) if seen.key.ends_with("/widgets") && self.can_list => {
                let scope = seen.key.split("/providers/").next().unwrap();
                let listed = self.resources.iter().filter(|(key, _)| {
                    key.starts_with(&format!("{scope}/")) && key.rsplit('/').nth(1) == Some("widgets")
                });
                let skip = seen.query.split("skip=").nth(1).map_or(0, |skip| skip.parse().unwrap());
                let value: Vec<_> = listed.skip(skip).take(7).map(|(_, resource)| resource).collect();
                let next = (!value.is_empty())
                    .then(|| format!("http://elsewhere.invalid{}?api-version={VERSION}&skip={}", seen.path, skip + 7));
                reply(200, &[], json!({"value": value, "nextLink": next}))
            }
            ("GET", _) if seen.key.ends_with("/widgets") => error(405, "NoListing"),
            ("GET", Some(found)) => reply(200, &[], found),
            ("PUT", found) => {
                reply(if found.is_some() { 200 } else { 201 }, &[], self.plant(&seen.path, seen.body.clone()))
            }
            ("PATCH", Some(mut found)) => {
                json_patch::merge(&mut found, &seen.body);
                reply(200, &[], self.plant(&seen.path, found))
            }
            ("DELETE", found) => {
                self.remove(&seen.key);
                reply(if found.is_some() { 200 } else { 204 }, &[], "")
            }
            ("POST", _) => reply(200, &[], json!({"done": true})),
            _ => error(404, "NotFound"),
        }
    }

    /// Begins an asynchronous write, which runs until `finish`. An empty `header` sends no URL.
    pub fn start(&mut self, seen: &Seen, header: &str, retry_after: &str) -> Act {
        match seen.method.as_str() {
            "PUT" => drop(self.plant(&seen.path, seen.body.clone())),
            "DELETE" if self.resources.contains_key(&seen.key) => {}
            _ => return self.answer(seen),
        }
        self.set_state(&seen.key, if seen.method == "PUT" { "Updating" } else { "Deleting" });
        self.operations.push(("InProgress", seen.clone()));
        let kind = if header == "location" { "operationResults" } else { "operationStatuses" };
        let url = format!(
            "http://elsewhere.invalid{P}/providers/Acme.Shop/locations/global/{kind}/{}?api-version={VERSION}",
            self.operations.len() - 1
        );
        let headers = [("retry-after", retry_after), (header, &url)];
        let headers = &headers[..if header.is_empty() { 1 } else { 2 }];
        if seen.method == "PUT" && header != "location" {
            reply(201, headers, &self.resources[&seen.key])
        } else {
            reply(202, headers, "")
        }
    }

    pub fn finish(&mut self, status: &'static str) {
        for index in 0..self.operations.len() {
            if let ("InProgress", seen) = self.operations[index].clone() {
                self.operations[index].0 = status;
                if seen.method == "DELETE" && status == "Succeeded" {
                    self.remove(&seen.key)
                } else {
                    self.set_state(&seen.key, status)
                }
            }
        }
    }

    fn poll(&self, seen: &Seen) -> Act {
        let (status, _) = self.operations[seen.key.rsplit('/').next().unwrap().parse::<usize>().unwrap()];
        match (seen.key.contains("/operationstatuses/"), status) {
            (true, "Failed") => {
                reply(200, &[], json!({"status": status, "error": {"code": "InUse", "message": "in use"}}))
            }
            (true, _) => reply(200, &[], json!({"status": status})),
            (false, "InProgress") => reply(202, &[], ""),
            (false, "Succeeded") => reply(204, &[], ""),
            (false, _) => error(400, "InUse"),
        }
    }
}

type Script = Box<dyn FnMut(&mut State, &Seen) -> Act + Send>;

#[derive(Clone)]
pub struct Mock {
    pub url: String,
    state: Arc<Mutex<State>>,
    script: Arc<Mutex<Script>>,
}

impl Mock {
    pub async fn start() -> Self {
        Self::with_tls(None).await
    }

    pub async fn with_tls(tls: Option<tokio_rustls::TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let mock = Self { url, state: Arc::default(), script: Arc::new(Mutex::new(Box::new(|_, _| Act::Usual))) };
        let serving = mock.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mock, tls) = (serving.clone(), tls.clone());
                stream.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    // On a task of its own: a provider goes on when its caller hangs up.
                    let service = hyper::service::service_fn(|request| {
                        let task = tokio::spawn(mock.clone().serve(request));
                        async { task.await.ok().flatten().ok_or("dropped") }
                    });
                    let builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                    match tls {
                        Some(tls) => builder.serve_connection(TokioIo::new(tls.accept(stream).await?), service).await,
                        None => builder.serve_connection(TokioIo::new(stream), service).await,
                    }
                });
            }
        });
        mock
    }

    async fn serve(self, request: http::Request<hyper::body::Incoming>) -> Option<http::Response<Full<Bytes>>> {
        let (parts, body) = request.into_parts();
        let (raw, path) = (
            body.collect().await.ok()?.to_bytes(),
            percent_encoding::percent_decode_str(parts.uri.path()).decode_utf8_lossy().into_owned(),
        );
        let (method, query, body) = (
            parts.method.to_string(),
            parts.uri.query().unwrap_or_default().into(),
            serde_json::from_slice(&raw).unwrap_or_default(),
        );
        let seen = Seen {
            method,
            key: path.to_lowercase(),
            path,
            query,
            version: parts.version,
            headers: parts.headers,
            body,
            at: Instant::now(),
        };
        self.state().log.push(seen.clone());
        let mut act = self.script.lock()(&mut self.state(), &seen);
        loop {
            act = match act {
                Act::Usual => self.state().answer(&seen),
                Act::Reply(reply) => return Some(reply.map(Full::new)),
                Act::Drop => return None,
                Act::After(delay, then) => (tokio::time::sleep(delay).await, *then).1,
                Act::Held(gate, then) => {
                    gate.arrived.cancel();
                    (gate.released.cancelled().await, *then).1
                }
            }
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn script(&self, script: impl FnMut(&mut State, &Seen) -> Act + Send + 'static) {
        *self.script.lock() = Box::new(script);
    }

    pub fn behave(&self) {
        self.script(|_, _| Act::Usual);
    }

    pub fn asynchronous(&self, header: &'static str, retry_after: &'static str) {
        self.script(move |state, seen| state.start(seen, header, retry_after));
    }

    /// Holds the first request with this method, after applying it or before.
    pub fn hold_first(&self, method: &'static str, applied: bool) -> Gate {
        let gate = Gate::default();
        let mut unused = Some(gate.clone());
        self.script(move |state, seen| match unused.take_if(|_| seen.method == method) {
            Some(gate) => Act::Held(gate, Box::new(if applied { state.answer(seen) } else { Act::Usual })),
            None => Act::Usual,
        });
        gate
    }

    pub fn calls(&self, method: &str, containing: &str) -> Vec<Seen> {
        self.state().log.iter().filter(|seen| seen.method == method && seen.key.contains(containing)).cloned().collect()
    }

    /// Each resource's tags and state, by key; comparable with [`Mock::listed`].
    pub fn truth(&self) -> BTreeMap<String, Value> {
        let summary = |resource: &Value| {
            json!([resource.get("tags").unwrap_or(&json!({})), resource["properties"]["provisioningState"]])
        };
        self.state().resources.iter().map(|(key, resource)| (key.clone(), summary(resource))).collect()
    }

    pub fn listed(items: &[Value]) -> BTreeMap<String, Value> {
        items
            .iter()
            .map(|item| (item["id"].as_str().unwrap().to_lowercase(), json!([item["tags"], item["provisioningState"]])))
            .collect()
    }
}
