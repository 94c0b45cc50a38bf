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
mod replicas;
mod reply;
mod repoll;
mod rest;
mod upkeep;

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::{Router, middleware};
use futures_util::future::OptionFuture;
use serde::Deserialize;
use skillpen_mcp::HttpEndpoint;
use skillpen_policy::{Error, ErrorKind};
use skillpen_service::Service;
use skillpen_store::USUAL_LEASE;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::listen::Listener;
pub use self::mcp::serve_stdio;
use self::oidc::Oidc;
pub use self::oidc::OidcSettings;
use self::operations::Operations;
use self::origin::Names;
use self::preview::Previews;
use self::replicas::{MOST_HOPS, Replicas};
pub use self::rest::openapi_document;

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
    /// For other replicas. By default it is two ports after `listen`.
    pub replica_listen: Option<String>,
    /// The host by which they reach it.
    pub advertise: Option<String>,
    /// How long a silent replica keeps what it has.
    pub lease_seconds: NonZeroU16,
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
            replica_listen: None,
            advertise: None,
            lease_seconds: const { NonZeroU16::new(USUAL_LEASE.as_secs() as u16).unwrap() },
            oidc: None,
        }
    }
}

pub struct Server {
    listener: Listener,
    sandbox_listener: Listener,
    replica_listener: Option<Listener>,
    app: App,
    max_wait: Duration,
}

type App = Arc<Shared>;

struct Shared {
    service: Arc<Service>,
    names: Names,
    oidc: Option<Oidc>,
    operations: Operations,
    previews: Previews,
    mcp: HttpEndpoint,
    replicas: Option<Replicas>,
    /// By a request's hops, or two replicas could each wait for room at the other.
    large_bodies: [Arc<Semaphore>; MOST_HOPS + 1],
    /// Ends the streams that would otherwise last for ever.
    stopping: CancellationToken,
}

impl Deref for Shared {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

impl Server {
    pub async fn bind(service: Arc<Service>, settings: Settings) -> Result<Self, Error> {
        service.policy.ping().await?;
        let listener = Listener::bind(&settings).await?;
        let sandbox_listener = listener.second(&settings, service.runs.e2b.is_served()).await?;
        let names = Names::new(&settings, listener.scheme())?;
        let previews = Previews::new(&settings, &sandbox_listener)?;
        let oidc = settings.oidc.clone().map(Oidc::new).transpose()?;
        let (replicas, replica_listener) = match service.policy.is_shared() {
            true => Some(Replicas::join(&service, &settings, &listener).await?).unzip(),
            false => (None, None),
        };
        if service.runs.e2b.is_served() {
            service.runs.e2b.recall_sandboxes().await?;
        }
        let app = Arc::new(Shared {
            names,
            previews,
            oidc,
            replicas,
            operations: Operations::new(&service),
            mcp: HttpEndpoint::default(),
            large_bodies: std::array::from_fn(|_| Semaphore::new(LARGE_BODIES).into()),
            stopping: CancellationToken::new(),
            service,
        });
        Ok(Self {
            listener,
            sandbox_listener,
            replica_listener,
            app,
            max_wait: Duration::from_secs(settings.drain_seconds.into()),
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
            .runs
            .e2b
            .is_served()
            .then(|| format!("{}://{}", listener.scheme(), listener.address()))
    }

    /// After `stop`, runs that are under way get time to end and to be answered.
    /// A replica that the others took for dead stops too, with an error.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { listener, sandbox_listener, replica_listener, app, max_wait } = self;
        let expelled = app.replicas.as_ref().map(|it| it.own.expelled.clone()).unwrap_or_default();
        let mut was_expelled = false;
        let drained = async {
            was_expelled = expelled.run_until_cancelled(stop).await.is_none();
            tracing::info!("draining");
            app.service.drain(if was_expelled { Duration::ZERO } else { max_wait }).await;
            app.stopping.cancel();
        };
        let (main, sandboxes) = (rest::router(&app), sandboxes_router(&app));
        let for_replicas = replica_listener.map(|listener| {
            let router = replicas::router(&app, main.clone(), sandboxes.clone());
            listener.serve(router, app.stopping.cancelled())
        });
        let service = app.service.clone();
        tokio::spawn(async move { service.catalogue.warm_catalogue().await });
        tokio::join!(
            sandbox_listener.serve(sandboxes, app.stopping.cancelled()),
            listener.serve(main, drained),
            OptionFuture::from(for_replicas),
            upkeep::keep_up(&app.service, &app.stopping),
            upkeep::tend_replicas(&app)
        );
        upkeep::chain_audit(&app.service).await;
        match was_expelled {
            false => Ok(()),
            true => Err(Error::new(
                ErrorKind::Internal,
                "this replica was silent for too long, and the others have taken over its work",
                "Start it again. If this is frequent, raise server.lease_seconds.",
            )),
        }
    }
}

fn sandboxes_router(app: &App) -> Router {
    let besides_previews = if app.runs.e2b.is_served() {
        e2b::router(app)
    } else {
        Router::new().fallback(preview::nothing_else)
    };
    let routes =
        besides_previews.layer(middleware::from_fn_with_state(app.clone(), preview::intercept));
    match app.replicas {
        Some(_) => routes
            .layer(middleware::from_fn_with_state(app.clone(), replicas::route_sandboxes))
            .layer(middleware::from_fn_with_state(app.clone(), replicas::commit_audit)),
        None => routes,
    }
}
