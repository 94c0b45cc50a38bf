//! skillpen as an MCP server, over Streamable HTTP and over stdio.

mod approval;
mod handler;
mod hosted;
mod prompts;
mod resources;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use serde::Deserialize;
use skillpen_mcp::{Handler, RpcError, error_response};
use skillpen_service::servers::Gateway;
use skillpen_service::tools::{ToolSet, Tools};
use skillpen_service::{Error, Principal, Service, Via};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use self::handler::Skillpen;
use self::hosted::Hosted;
use crate::extract::{Path, Query, Who, fixed_session, receive};
use crate::reply::{Refusal, Reply, status_of};
use crate::{App, upkeep};

#[derive(Deserialize)]
pub(crate) struct Choice {
    tools: Option<String>,
}

pub(crate) async fn endpoint(
    State(app): State<App>,
    Who(who): Who,
    Query(choice): Query<Choice>,
    request: Request,
) -> Reply<Response> {
    let sets = choice
        .tools
        .map_or(Ok(ToolSet::USUAL.into()), |names| names.split(',').map(str::parse).collect())?;
    let owner = who.id.clone();
    let handler = Arc::new(Skillpen {
        tools: Tools {
            enabled: None,
            service: app.service.clone(),
            who,
            sets,
            session: fixed_session(request.headers()),
        },
        stopping: app.stopping.clone(),
    });
    respond(&app, &owner, handler, request).await
}

pub(crate) async fn server_endpoint(
    State(app): State<App>,
    Who(who): Who,
    Path(name): Path<String>,
    request: Request,
) -> Reply<Response> {
    let server = app.service.usable_server(&who, &name).await?;
    // A session belongs to one endpoint. No principal's id starts with a slash.
    let owner = format!("/{name}/{}", who.id);
    let gateway = Gateway { service: app.service.clone(), who };
    respond(&app, &owner, Arc::new(Hosted { gateway, server }), request).await
}

async fn respond(
    app: &App,
    owner: &str,
    handler: Arc<dyn Handler>,
    request: Request,
) -> Reply<Response> {
    let (method, headers) = (request.method().clone(), request.headers().clone());
    let received =
        match receive(app, request, app.service.limits().mcp_message_bytes as u64, "mcp_message")
            .await
        {
            Ok(received) => received,
            Err(error) => {
                let mut response = error_response(
                    status_of(error.kind),
                    RpcError::new(RpcError::INVALID_REQUEST, format!("{error}. {}", error.hint)),
                );
                response.extensions_mut().insert(Refusal::from(error));
                return Ok(response);
            }
        };
    Ok(app.mcp.respond(owner, handler, &method, &headers, &received.bytes).await)
}

/// Serves whoever started this process, until the input ends or `stop` completes.
pub async fn serve_stdio(
    service: Arc<Service>,
    sets: Vec<ToolSet>,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    service.catalogue_version().await?;
    let stopping = CancellationToken::new();
    let tools = Tools {
        service: service.clone(),
        who: Principal::local(Via::Mcp),
        sets,
        session: None,
        enabled: None,
    };
    let handler = Arc::new(Skillpen { tools, stopping: stopping.clone() });
    let serving = async {
        tokio::select! {
            // A client that has closed its end has simply left.
            _ = skillpen_mcp::serve_stdio(handler, input, output, service.limits().mcp_message_bytes) => {}
            () = stop => {}
        }
        service.drain(std::time::Duration::ZERO).await;
        stopping.cancel();
    };
    tokio::join!(serving, upkeep::keep_up(&service, &stopping));
    upkeep::chain_audit(&service).await;
    Ok(())
}
