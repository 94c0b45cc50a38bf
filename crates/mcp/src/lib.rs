//! JSON-RPC in both of MCP's eras, and its transports. Payloads stay raw, so that fields which we
//! do not know and integers of any size pass unchanged.

mod era;
mod handler;
mod http;
mod lines;
mod link;
mod message;
mod mirrored;
mod object;
mod stdio;
mod upstream;

pub use self::era::{Client, Era};
pub use self::handler::{Call, Description, Handler, Peer, Questions};
pub use self::http::{HttpEndpoint, error_response};
pub use self::lines::{Line, Skipped, read_line};
pub use self::message::{Message, Raw, RpcError, raw};
pub use self::object::Object;
pub use self::stdio::serve_stdio;
pub use self::upstream::{
    Fault, HttpBody, HttpSender, Introduction, List, Observer, Transport, Upstream, read_body,
};
