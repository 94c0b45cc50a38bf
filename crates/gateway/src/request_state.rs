//! A server's `requestState` travels through the client, so it is signed and tied to its call.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use skillpen_mcp::{Call, Object, Raw, raw};
use skillpen_policy::Error;
use skillpen_store::Purpose;

use crate::{Gateway, Server};

const KEY: &str = "requestState";
const GOOD_FOR: Duration = Duration::from_secs(600);

impl Gateway {
    pub(crate) async fn seal_state(
        &self,
        server: &Server,
        call: &Call,
        result: Raw,
    ) -> Result<Raw, Error> {
        let fields = result.get().contains(KEY).then(|| Object::parse(&result)).flatten();
        let Some(mut fields) = fields else { return Ok(result) };
        let Some(state) = fields.get::<String>(KEY) else { return Ok(result) };
        let claims = format!("{}.{state}", (Timestamp::now() + GOOD_FOR).as_second());
        let keys = self.servers.policy.keys().await?;
        let signature = keys.sign(Purpose::RequestState, &self.bound(server, call, &claims));
        fields.set(KEY, &format!("{signature}.{claims}"));
        Ok(raw(&fields))
    }

    /// Leaves the server's own state in the call.
    pub(crate) async fn open_state(&self, server: &Server, call: &mut Call) -> Result<(), Error> {
        if call.params.raw(KEY).is_none_or(|state| state.get() == "null") {
            return Ok(());
        }
        let (sealed, keys) =
            (call.params.get::<String>(KEY).unwrap_or_default(), self.servers.policy.keys().await?);
        let state = sealed
            .split_once('.')
            .filter(|(signature, claims)| {
                keys.verify(Purpose::RequestState, &self.bound(server, call, claims), signature)
            })
            .and_then(|(_, claims)| claims.split_once('.'))
            .filter(|(end, _)| {
                end.parse().is_ok_and(|end: i64| Timestamp::now().as_second() < end)
            });
        let (_, state) = state.ok_or_else(|| {
            Error::invalid(
                "requestState has expired, or is not for this call",
                "Call again without it.",
            )
        })?;
        call.params.set(KEY, state);
        Ok(())
    }

    fn bound(&self, server: &Server, call: &Call, claims: &str) -> Vec<u8> {
        let params = ["name", "uri", "arguments"].map(|key| call.params.get::<Value>(key));
        let mut bound = json!([claims, self.who.id, server.id, call.method, params]);
        bound.sort_all_objects();
        bound.to_string().into_bytes()
    }
}
