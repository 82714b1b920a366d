//! Checking a provider against the contract, by taking one scratch resource through its life.

mod actions;
mod children;

use http::Method;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::client::{Client, Error, Operation};
use crate::arm::message::Reply;
use crate::arm::reply::{POLL_HEADERS, sighting};
use crate::arm::{ResourceId, header, is_terminal};

const MAX_NEXT_LINKS: usize = 1000;

/// How a provider did on one rule.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What the contract asks.
    pub rule: &'static str,
    /// Whether the inventory, or the guard on a stateful type, can go wrong without it. The others are recommended.
    pub required: bool,
    /// What the provider did instead; nothing if it kept the rule.
    pub breach: Option<String>,
}

/// What [`Client::check_provider_with`] cannot learn from the registration.
#[derive(Clone, Debug, Default)]
pub struct CheckOptions {
    /// Those that the type requires.
    pub properties: Map<String, Value>,
    /// Those that its declared child types require.
    pub child_properties: Map<String, Value>,
    /// The actions to invoke, each with its body.
    pub actions: Vec<(String, Value)>,
}

struct Check<'a> {
    client: &'a Client,
    id: &'a ResourceId,
    version: &'a str,
    is_stateful: bool,
    findings: Vec<Finding>,
}

fn scratch_body(properties: &Map<String, Value>) -> Value {
    json!({"location": "global", "tags": {"check": "one", "removalPolicy": "destroy"}, "properties": properties})
}

fn body(reply: &Reply) -> Value {
    serde_json::from_slice(reply.body()).unwrap_or_default()
}

fn answered(reply: &Reply) -> String {
    match body(reply)["error"]["message"].as_str() {
        Some(message) => format!("it answered {}: {message}", reply.status()),
        None => format!("it answered {}", reply.status()),
    }
}

impl Client {
    /// Creates, reads, lists, updates and deletes the resource `id`, which must not exist.
    pub async fn check_provider(
        &self,
        id: &ResourceId,
        version: &str,
        properties: &Value,
    ) -> Result<Vec<Finding>, Error> {
        let properties = crate::arm::message::convert::<Option<_>>(properties.clone(), "properties")?;
        let options = CheckOptions { properties: properties.unwrap_or_default(), ..Default::default() };
        self.check_provider_with(id, version, &options).await
    }

    /// The same, with actions, and with properties for the children that the type declares.
    pub async fn check_provider_with(
        &self,
        id: &ResourceId,
        version: &str,
        options: &CheckOptions,
    ) -> Result<Vec<Finding>, Error> {
        let declared = self.provider(id.namespace()).await?.type_of(id)?.declared.clone();
        let is_stateful = declared.stateful == Some(true);
        let mut check = Check { client: self, id, version, is_stateful, findings: Vec::new() };
        let wanted = scratch_body(&options.properties);
        let mut children = Vec::new();
        check.absent().await?;
        check.act_on_absent(&options.actions).await?;
        if check.create(&wanted).await? {
            check.read().await?;
            check.update(wanted).await?;
            check.act(&options.actions).await?;
            children = check.create_children(&declared.child_types, &scratch_body(&options.child_properties)).await?;
        }
        check.delete().await?;
        check.children_are_gone(&children).await?;
        Ok(check.findings)
    }
}

impl Check<'_> {
    fn require(&mut self, rule: &'static str, holds: bool, instead: impl Into<String>) -> bool {
        self.note(true, rule, holds, instead)
    }

    fn recommend(&mut self, rule: &'static str, holds: bool, instead: impl Into<String>) -> bool {
        self.note(false, rule, holds, instead)
    }

    fn note(&mut self, required: bool, rule: &'static str, holds: bool, instead: impl Into<String>) -> bool {
        let breach = if holds { None } else { Some(instead.into()) };
        self.findings.push(Finding { rule, required, breach });
        holds
    }

    async fn send(&self, method: Method, headers: &[(&str, &str)], body: Option<&Value>) -> Result<Reply, Error> {
        let confirmed = format!("&allowRemoval={}", crate::arm::query::escape(self.id.as_str()));
        self.client.exchange(method, &(self.id.target(self.version) + &confirmed), headers, body).await
    }

    /// A check of another resource, with findings of its own.
    fn of<'b>(&'b self, id: &'b ResourceId) -> Check<'b> {
        Check { id, findings: Vec::new(), ..*self }
    }

    async fn absent(&mut self) -> Result<(), Error> {
        let reply = self.send(Method::GET, &[], None).await?;
        let code = header::text(reply.headers(), &header::ERROR_CODE);
        let cannot_be_checked = matches!(code, Some("BadGateway" | "AuthorizationFailed" | "BadRequest"));
        if cannot_be_checked {
            // This turns the refusal into the error.
            self.client.send(Method::GET, &self.id.target(self.version), None).await?;
        }
        self.require(
            "GET of an absent resource is 404, with a JSON or empty body",
            sighting(&reply) == Ok(None),
            answered(&reply),
        );
        let error = &body(&reply)["error"];
        self.recommend(
            "An error has the body {error: {code, message}}",
            error["code"].is_string() && error["message"].is_string(),
            "that 404 has not",
        );
        let reply = self.send(Method::DELETE, &[], None).await?;
        self.require("DELETE of an absent resource is 204", reply.status() == 204, answered(&reply));
        Ok(())
    }

    /// Checks the form of an accepted write, and waits for it.
    async fn finish(&mut self, method: Method, reply: Reply) -> Result<(), String> {
        if !reply.status().is_success() {
            return Err(answered(&reply));
        }
        let has_url = POLL_HEADERS.iter().any(|(name, _)| reply.headers().contains_key(name));
        if reply.status() == 202 {
            self.require(
                "A 202 has a Location or Azure-AsyncOperation header",
                has_url,
                format!("that of the {method} has neither"),
            );
        }
        if let Some(wait) = header::text(reply.headers(), &http::header::RETRY_AFTER) {
            self.recommend(
                "Retry-After is a whole number of seconds",
                wait.parse::<u32>().is_ok(),
                format!("it is '{wait}'"),
            );
        }
        let operation = Operation::new(self.client, method, self.id, self.id.target(self.version), reply);
        operation.wait().await.map(drop).map_err(|error| error.to_string())
    }

    async fn create(&mut self, wanted: &Value) -> Result<bool, Error> {
        let mut reply = self.send(Method::PUT, &[("if-none-match", "*")], Some(wanted)).await?;
        let rule = "A PUT with If-None-Match: * creates an absent resource";
        if !self.note(self.is_stateful, rule, reply.status() != 412, answered(&reply)) {
            reply = self.send(Method::PUT, &[], Some(wanted)).await?;
        }
        if matches!(reply.status().as_u16(), 200 | 201) {
            self.require(
                "The reply to a PUT is the resource",
                self.describes(&body(&reply)),
                "its body lacks the right id, name or type",
            );
        }
        let outcome = self.finish(Method::PUT, reply).await;
        Ok(self.require(
            "PUT creates the resource, and its operation succeeds",
            outcome.is_ok(),
            outcome.err().unwrap_or_default(),
        ))
    }

    fn describes(&self, resource: &Value) -> bool {
        let is = |field: &str, expected: &str| {
            resource[field].as_str().is_some_and(|actual| actual.to_lowercase() == expected.to_lowercase())
        };
        is("id", self.id.as_str()) && is("name", self.id.name()) && is("type", &self.id.resource_type())
    }

    async fn read(&mut self) -> Result<(), Error> {
        let reply = self.send(Method::GET, &[], None).await?;
        let resource = body(&reply);
        let is_found = reply.status() == 200;
        self.require("GET finds the resource once its creation has ended", is_found, answered(&reply));
        if is_found {
            self.require(
                "A resource has its id, name and type",
                self.describes(&resource),
                "one is missing or differs from the URL",
            );
            self.require(
                "A resource keeps its tags",
                resource["tags"]["check"] == "one",
                format!("its tags are {}", resource["tags"]),
            );
            let state = resource["properties"]["provisioningState"].as_str().unwrap_or("Succeeded");
            self.require(
                "The state is terminal once the operation has ended",
                is_terminal(state),
                format!("it is '{state}'"),
            );
        }
        let shouted: ResourceId = self.id.as_str().to_ascii_uppercase().parse()?;
        let reply = self.client.exchange(Method::GET, &shouted.target(self.version), &[], None).await?;
        self.require("IDs ignore letter case", reply.status() == 200, format!("in upper case, {}", answered(&reply)));

        let collection = format!("providers/{}", self.id.resource_type());
        let scopes = [
            (self.id.parent(), "A group's collection lists the resource"),
            (Some(self.id.plane()), "A plane's collection lists the resource"),
        ];
        for (scope, rule) in scopes {
            let Some(scope) = scope else { continue };
            let listed = self.find_in(&scope.join(&collection)?).await;
            self.recommend(rule, listed.is_ok(), listed.err().unwrap_or_default());
        }
        Ok(())
    }

    async fn find_in(&self, collection: &ResourceId) -> Result<(), String> {
        let mut pages = self.client.pages::<Value>(collection.target(self.version));
        for _ in 0..=MAX_NEXT_LINKS {
            let Some(page) = pages.next().await.map_err(|error| error.to_string())? else { break };
            if page.iter().any(|resource| self.describes(resource)) {
                return Ok(());
            }
        }
        Err("it is not there".into())
    }

    async fn update(&mut self, mut wanted: Value) -> Result<(), Error> {
        for (condition, rule) in [
            (("if-match", "\"stale\""), "A write with a stale If-Match is 412"),
            (("if-none-match", "*"), "A PUT with If-None-Match: * is 412 if the resource exists"),
        ] {
            let reply = self.send(Method::PUT, &[condition], Some(&wanted)).await?;
            self.note(self.is_stateful, rule, reply.status() == 412, answered(&reply));
            if reply.status().is_success() {
                let _ = self.finish(Method::PUT, reply).await;
            }
        }
        let mut patch = json!({"tags": wanted["tags"]});
        patch["tags"]["check"] = json!("three");
        wanted["tags"]["check"] = json!("two");
        wanted["tags"]["spare"] = json!("one");
        self.change_tags(Method::PUT, &wanted, true, "PUT replaces a resource").await?;
        if let Some(tags) = self.change_tags(Method::PATCH, &patch, false, "PATCH changes tags").await? {
            let instead = "it kept one that the PATCH left out, which policies do not expect";
            self.recommend("PATCH replaces the tags as a whole", tags["spare"].is_null(), instead);
        }
        Ok(())
    }

    /// Returns the tags that a GET then shows, if the write worked.
    async fn change_tags(
        &mut self,
        method: Method,
        sent: &Value,
        required: bool,
        rule: &'static str,
    ) -> Result<Option<Value>, Error> {
        let reply = self.send(method.clone(), &[], Some(sent)).await?;
        let outcome = self.finish(method, reply).await;
        let tags = body(&self.send(Method::GET, &[], None).await?)["tags"].clone();
        let has_worked = outcome.is_ok() && tags["check"] == sent["tags"]["check"];
        self.note(required, rule, has_worked, outcome.err().unwrap_or("a GET still shows the old tags".into()));
        Ok(has_worked.then_some(tags))
    }

    async fn delete(&mut self) -> Result<(), Error> {
        let reply = self.send(Method::DELETE, &[], None).await?;
        let outcome = self.finish(Method::DELETE, reply).await;
        self.require(
            "DELETE is accepted, and its operation succeeds",
            outcome.is_ok(),
            outcome.err().unwrap_or_default(),
        );
        let reply = self.send(Method::GET, &[], None).await?;
        self.require("GET is 404 once the deletion has ended", reply.status() == 404, answered(&reply));
        Ok(())
    }
}
