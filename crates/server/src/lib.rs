//! REST, the MCP endpoint, the E2B API, the console's routes and previews. Each route reads a
//! request, calls the service, and writes the answer.

mod console;
mod cookies;
mod e2b;
mod extract;
mod forward;
mod guard;
mod listen;
mod mcp;
mod oidc;
mod operations;
mod origin;
mod preview;
mod reply;
mod rest;
mod upkeep;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::{Router, middleware};
use serde::Deserialize;
use skillpen_mcp::HttpEndpoint;
use skillpen_service::{Error, Service};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::listen::Listener;
pub use self::mcp::serve_stdio;
use self::oidc::Oidc;
pub use self::oidc::OidcSettings;
use self::operations::Operations;
use self::origin::Names;
use self::preview::Previews;

/// Bodies above a megabyte that may be in memory at once.
const LARGE_BODIES: usize = 4;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: String,
    /// For previews and the E2B API. By default it is the port after `listen`.
    pub sandbox_listen: Option<String>,
    /// Whose subdomains lead to `sandbox_listen`. By default it is `localhost`.
    pub preview_domain: Option<String>,
    /// Where clients reach this server, if that is through a proxy.
    pub public_url: Option<String>,
    /// Names in `Host`, besides addresses, `localhost` and that of `public_url`.
    pub allowed_hosts: Vec<String>,
    /// Web pages, besides this server's own, that may call it.
    pub allowed_origins: Vec<String>,
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub drain_seconds: u32,
    #[serde(skip)]
    pub oidc: Option<OidcSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:7575".into(),
            sandbox_listen: None,
            preview_domain: None,
            public_url: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            tls_certificate: None,
            tls_key: None,
            drain_seconds: 30,
            oidc: None,
        }
    }
}

pub struct Server {
    listener: Listener,
    sandbox_listener: Listener,
    app: App,
    patience: Duration,
}

type App = Arc<Shared>;

struct Shared {
    service: Arc<Service>,
    names: Names,
    oidc: Option<Oidc>,
    operations: Operations,
    previews: Previews,
    mcp: HttpEndpoint,
    large_bodies: Arc<Semaphore>,
    /// Ends the streams that would otherwise last for ever.
    stopping: CancellationToken,
}

impl Server {
    pub async fn bind(service: Arc<Service>, settings: Settings) -> Result<Self, Error> {
        service.ping().await?;
        let listener = Listener::bind(&settings).await?;
        let sandbox_listener = listener.second(&settings, service.serves_e2b()).await?;
        if service.serves_e2b() {
            service.recall_sandboxes().await?;
        }
        let app = Arc::new(Shared {
            names: Names::new(&settings, listener.scheme())?,
            previews: Previews::new(&settings, &sandbox_listener)?,
            oidc: settings.oidc.map(Oidc::new).transpose()?,
            operations: Operations::new(&service),
            mcp: HttpEndpoint::default(),
            large_bodies: Arc::new(Semaphore::new(LARGE_BODIES)),
            stopping: CancellationToken::new(),
            service,
        });
        Ok(Self {
            listener,
            sandbox_listener,
            app,
            patience: Duration::from_secs(settings.drain_seconds.into()),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.listener.scheme(), self.address())
    }

    /// Of the E2B API, if that is on.
    pub fn sandbox_url(&self) -> Option<String> {
        let listener = &self.sandbox_listener;
        self.app
            .service
            .serves_e2b()
            .then(|| format!("{}://{}", listener.scheme(), listener.address()))
    }

    /// After `stop`, runs that are under way get time to end and to be answered.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        let Self { listener, sandbox_listener, app, patience } = self;
        let drained = async {
            stop.await;
            tracing::info!("draining");
            app.service.drain(patience).await;
            app.stopping.cancel();
        };
        let besides_previews = if app.service.serves_e2b() {
            e2b::router(&app)
        } else {
            Router::new().fallback(preview::nothing_else)
        };
        let sandboxes =
            besides_previews.layer(middleware::from_fn_with_state(app.clone(), preview::intercept));
        let service = app.service.clone();
        tokio::spawn(async move { service.warm_catalogue().await });
        tokio::join!(
            sandbox_listener.serve(sandboxes, app.stopping.cancelled()),
            listener.serve(rest::router(&app), drained),
            upkeep::keep_up(&app.service, &app.stopping)
        );
        upkeep::chain_audit(&app.service).await;
    }
}
