use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use clap::Args;
use secrecy::ExposeSecret;
use serde_json::json;
use skillpen_agent::ModelSpec;
use skillpen_policy::{Error, replace_file};
use skillpen_server::Server;
use skillpen_service::Service;

use crate::context::Context;
use crate::logs;
use crate::terminal::Terminal;
use crate::wiring;

#[derive(Args)]
pub struct Serve {
    /// Where to listen [default: 127.0.0.1:7575]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where to serve previews and the E2B API [default: the next port]
    #[arg(long, value_name = "ADDR")]
    sandbox_listen: Option<String>,
    /// The model of conversations that name none, as for `chat`
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Make no admin token at the first start
    #[arg(long)]
    no_admin_token: bool,
}

pub fn serve(context: &Context, arguments: &Serve) -> Result<ExitCode, Error> {
    let mut settings = context.settings()?;
    let mut guess = None;
    if let Some(name) = &arguments.model {
        let models = &mut settings.service.chat.models;
        guess = ModelSpec::guess_notice(name).filter(|_| !models.contains_key(name));
        let model = models.get(name).cloned().unwrap_or_else(|| ModelSpec::from_environment(name));
        models.insert(skillpen_chat::DEFAULT.to_owned(), model);
    }
    let mut server = settings.server.clone();
    server.listen = arguments.listen.clone().unwrap_or(server.listen);
    server.sandbox_listen = arguments.sandbox_listen.clone().or(server.sandbox_listen);
    settings.service.policy.serves_others = true;
    crate::handoff::keep_beside(&settings);
    let service = context.long_lived_service(settings);
    logs::start();
    if let Some(notice) = guess {
        tracing::warn!("{notice}");
    }
    wiring::serve_on_threads(async {
        let terminal = Terminal::default();
        let mut stop = std::pin::pin!(terminal.interrupted());
        let server = tokio::select! {
            biased;
            () = &mut stop => return Ok(ExitCode::SUCCESS),
            server = Server::bind(service.clone(), server) => server?,
        };
        report_isolation(&service).await;
        let first_token = match arguments.no_admin_token {
            true => None,
            false => service.policy.first_token().await?,
        };
        let first_token = first_token.as_ref().map(ExposeSecret::expose_secret);
        announce(&server, first_token, &service.policy.settings.home, context);
        server.serve(stop).await?;
        Ok(ExitCode::SUCCESS)
    })
}

pub(super) async fn report_isolation(service: &std::sync::Arc<Service>) {
    super::servers::report_servers(service).await;
    match service.runner.backends.try_sandbox().await {
        Ok(receipt) => {
            tracing::info!(driver = %receipt.driver, level = %receipt.level, memory = %receipt.memory, "sandboxes work")
        }
        Err(error) => tracing::warn!(
            reason = error.message,
            fix = %error.hint,
            "skills can be loaded and read, but no script can run"
        ),
    }
}

fn announce(server: &Server, first_token: Option<&str>, home: &Path, context: &Context) {
    let url = server.url();
    if url.starts_with("http:") && !server.address().ip().is_loopback() {
        tracing::warn!(
            "tokens cross the network in the clear: set server.tls_certificate, or put a TLS proxy in front"
        );
    }
    let sandbox_url = server.sandbox_url();
    let document = json!({ "url": url, "sandbox_url": sandbox_url, "admin_token": first_token });
    let mut lines = vec![
        format!("skillpen is listening on {url}"),
        format!("The console is there, MCP at {url}/mcp, and REST at {url}/api/v1"),
    ];
    lines.extend(sandbox_url.map(|url| format!("The E2B API is at {url}")));
    lines.extend(first_token.filter(|_| !context.json).map(|token| hand_over(token, home)));
    context.show(&document, lines);
}

/// Output that is not a terminal is likely to be kept in a log.
fn hand_over(token: &str, home: &Path) -> String {
    if io::stdout().is_terminal() {
        return format!("Admin token, shown only this once: {token}");
    }
    let file = home.join("admin-token");
    match replace_file(&file, format!("{token}\n").as_bytes(), 0o600) {
        Ok(()) => format!("The admin token is in {}", file.display()),
        Err(error) => format!(
            "The admin token could not be saved: {error}. Make one with: skillpen token create NAME --role admin"
        ),
    }
}
