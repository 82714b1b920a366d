//! The rules of actions.

use http::Method;
use serde_json::{Value, json};

use super::{Check, answered, body};
use crate::arm::is_terminal;
use crate::arm::message::Reply;
use crate::sdk::client::Error;

impl Check<'_> {
    async fn invoke(&self, name: &str, input: &Value) -> Result<Reply, Error> {
        self.of(&self.id.join(name)?).send(Method::POST, &[], Some(input)).await
    }

    async fn shown(&self) -> Result<Value, Error> {
        Ok(body(&self.send(Method::GET, &[], None).await?))
    }

    pub(super) async fn act_on_absent(&mut self, actions: &[(String, Value)]) -> Result<(), Error> {
        let Some((name, input)) = actions.first() else { return Ok(()) };
        let reply = self.invoke(name, input).await?;
        let instead = format!("to {name}, {}", answered(&reply));
        self.recommend("An action on an absent resource is 404", reply.status() == 404, instead);
        Ok(())
    }

    pub(super) async fn act(&mut self, actions: &[(String, Value)]) -> Result<(), Error> {
        let reply = self.invoke("noSuchAction", &json!({})).await?;
        self.recommend("An unknown action is refused with a 4xx", reply.status().is_client_error(), answered(&reply));

        for (name, input) in actions {
            let before = self.shown().await?;
            let reply = self.invoke(name, input).await?;
            let failure = self.finish(Method::POST, reply).await.err();
            let instead = format!("{name}: {}", failure.as_deref().unwrap_or_default());
            if !self.require("An action is accepted, and its operation succeeds", failure.is_none(), instead) {
                continue;
            }
            let after = self.shown().await?;
            if crate::arm::is_reading_action(name) {
                let instead = format!("a GET differs after {name}");
                self.require("An action whose name begins with list changes nothing", before == after, instead);
            } else {
                let state = after["properties"]["provisioningState"].as_str().unwrap_or("Succeeded");
                let instead = format!("after {name}, it is '{state}'");
                self.require("The state is terminal once an action has ended", is_terminal(state), instead);
            }
        }
        Ok(())
    }
}
