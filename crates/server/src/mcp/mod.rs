//! skillpen as an MCP server, over Streamable HTTP and over stdio.

mod approval;
mod client;
mod handler;
mod prompts;
mod resources;
mod server_endpoint;

use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use serde::Deserialize;
use skillpen_chat::tools::ToolSet;
use skillpen_gateway::Gateway;
use skillpen_mcp::{Handler, RpcError, error_response};
use skillpen_policy::{Error, Principal, Via};
use skillpen_service::Service;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use self::client::LocalClient;
use self::handler::Skillpen;
use self::server_endpoint::ServerEndpoint;
use crate::app::App;
use crate::extract::{Caller, Path, Query, fixed_session, receive};
use crate::maintenance;
use crate::reply::{Refusal, Reply, status_of};

#[derive(Deserialize)]
pub(crate) struct Choice {
    tools: Option<String>,
}

pub(crate) async fn endpoint(
    Caller(app, who): Caller,
    Query(choice): Query<Choice>,
    request: Request,
) -> Reply<Response> {
    let sets = choice
        .tools
        .map_or(Ok(ToolSet::USUAL.into()), |names| names.split(',').map(str::parse).collect())?;
    let owner = who.id.clone();
    let handler = Arc::new(Skillpen {
        tools: app.chat.tools(who, sets, fixed_session(request.headers())),
        local: None,
        stopping: app.stopping.clone(),
    });
    respond(&app, &owner, handler, request).await
}

pub(crate) async fn server_endpoint(
    Caller(app, who): Caller,
    Path(name): Path<String>,
    request: Request,
) -> Reply<Response> {
    let server = app.servers.usable_server(&who, &name).await?;
    // A session belongs to one endpoint. No principal's id starts with a slash.
    let owner = format!("/{name}/{}", who.id);
    let gateway = Gateway { servers: app.servers.clone(), who };
    respond(&app, &owner, Arc::new(ServerEndpoint { gateway, server }), request).await
}

async fn respond(
    app: &App,
    owner: &str,
    handler: Arc<dyn Handler>,
    request: Request,
) -> Reply<Response> {
    let (method, headers) = (request.method().clone(), request.headers().clone());
    let most = app.policy.limits().mcp_message_bytes as u64;
    let received = match receive(app, request, most, "mcp_message").await {
        Ok(received) => received,
        Err(error) => {
            let refusal = RpcError::new(RpcError::INVALID_REQUEST, error.in_full());
            let mut response = error_response(status_of(error.kind), refusal);
            response.extensions_mut().insert(Refusal::from(error));
            return Ok(response);
        }
    };
    Ok(app.mcp.respond(owner, handler, &method, &headers, &received.bytes).await)
}

/// Serves whoever started this process, until the input ends or `stop` completes. With `folder`,
/// where it was started, scripts work in the client's project.
pub async fn serve_stdio(
    service: Arc<Service>,
    sets: Vec<ToolSet>,
    folder: Option<std::path::PathBuf>,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    service.catalogue.catalogue_version().await?;
    let stopping = CancellationToken::new();
    let tools = service.chat.tools(Principal::local(Via::Mcp), sets, None);
    let handler = Arc::new(Skillpen {
        tools,
        local: folder.map(LocalClient::new),
        stopping: stopping.clone(),
    });
    let serving = async {
        tokio::select! {
            // A client that has closed its end has simply left.
            _ = skillpen_mcp::serve_stdio(handler, input, output, service.policy.limits().mcp_message_bytes) => {}
            () = stop => {}
        }
        service.drain(std::time::Duration::ZERO).await;
        stopping.cancel();
    };
    tokio::join!(serving, maintenance::run(&service, &stopping));
    maintenance::chain_audit(&service).await;
    Ok(())
}
