//! Calls to the API server, in plain JSON: the typed objects would add much to the binary.

use std::time::Duration;

use futures_util::StreamExt;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::api::{
    AttachParams, DeleteParams, GetParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams,
};
use kube::client::retry::RetryPolicy;
use kube::client::{ConfigExt, Connection};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config};
use serde_json::Value;
use skillpen_sandbox::SandboxError;
use tower::retry::RetryLayer;
use tower::{BoxError, ServiceBuilder};

use super::KubernetesSettings;
use crate::causes;

const FIRST_ANSWER: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(60);
/// Before a watch that has ended is begun again.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Pod,
    Job,
}

#[derive(Clone)]
pub(super) struct Api {
    client: Client,
    /// The API server's host and port.
    pub server: (String, u16),
}

impl Api {
    pub async fn connect(settings: &KubernetesSettings) -> Result<Self, SandboxError> {
        Self::try_connect(settings).await.map_err(|error| {
            SandboxError::unavailable(
                format!("there is no cluster to use: {}", causes(&*error)),
                "Name one in KUBECONFIG or sandbox.kubernetes.kubeconfig, or run skillpen in a pod.",
            )
        })
    }

    async fn try_connect(settings: &KubernetesSettings) -> Result<Self, BoxError> {
        let options = KubeConfigOptions { context: settings.context.clone(), ..Default::default() };
        let config = match &settings.kubeconfig {
            Some(file) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
            }
            None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
            None => Config::infer().await?,
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_connect_timeout(Some(FIRST_ANSWER));
        // kube's own client leaves this off, and each small frame then waits for an acknowledgement.
        tcp.set_nodelay(true);
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .build(config.rustls_https_connector_with_connector(tcp)?);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(RetryLayer::new(RetryPolicy::server_retry()))
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(http);
        let url = &config.cluster_url;
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let server = (host, url.port_u16().unwrap_or(443));
        let namespace = settings.namespace.clone().unwrap_or(config.default_namespace);
        Ok(Self { client: Client::new(service, namespace), server })
    }

    fn all(&self, kind: Kind) -> Request {
        let namespace = self.client.default_namespace();
        Request::new(match kind {
            Kind::Pod => format!("/api/v1/namespaces/{namespace}/pods"),
            Kind::Job => format!("/apis/batch/v1/namespaces/{namespace}/jobs"),
        })
    }

    pub async fn create(&self, kind: Kind, object: &Value) -> Result<Value, SandboxError> {
        let request = self.all(kind).create(&PostParams::default(), object.to_string().into());
        let what = if let Kind::Pod = kind { "make a pod" } else { "make a job" };
        call(what, async { Ok(self.client.request(request?).await?) }).await
    }

    pub async fn change(&self, kind: Kind, name: &str, part: Value) -> Result<(), SandboxError> {
        let request = self.all(kind).patch(name, &PatchParams::default(), &Patch::Merge(part));
        call("take a change", async { Ok(self.client.request_text(request?).await.map(drop)?) })
            .await
    }

    /// What it owns goes too. If this fails, the lease sees to it.
    pub async fn delete(&self, kind: Kind, name: &str) {
        let request = self.all(kind).delete(name, &DeleteParams::background());
        let _ = call("delete", async { Ok(self.client.request_text(request?).await?) }).await;
    }

    pub async fn exec(
        &self,
        pod: &str,
        container: &str,
        words: [&str; 3],
    ) -> Result<Connection, SandboxError> {
        let streams = AttachParams::default().container(container).stdin(true).stderr(false);
        let request = self.all(Kind::Pod).exec(pod, words, &streams);
        call("connect to a pod", async { Ok(self.client.connect(request?).await?) }).await
    }

    /// Shows `judge` each state of a pod, until it has a verdict. The caller keeps the time.
    pub async fn watch<T>(
        &self,
        pod: &str,
        mut judge: impl FnMut(&Value) -> Option<T>,
    ) -> Result<T, SandboxError> {
        let chosen = WatchParams::default().fields(&format!("metadata.name={pod}"));
        loop {
            // A watch that begins with the present state is refused where etcd is old.
            let request = self.all(Kind::Pod).get(pod, &GetParams::default());
            let reading = async { Ok(self.client.request::<Value>(request?).await?) };
            let state = call("show a pod", reading).await?;
            if let Some(verdict) = judge(&state) {
                return Ok(verdict);
            }
            let version = state["metadata"]["resourceVersion"].as_str().unwrap_or_default();
            let request = self.all(Kind::Pod).watch(&chosen, version);
            let opening = async { Ok(self.client.request_events::<Value>(request?).await?) };
            let mut events = Box::pin(call("watch a pod", opening).await?);
            while let Some(Ok(event)) = events.next().await {
                match event {
                    WatchEvent::Added(state) | WatchEvent::Modified(state) => {
                        if let Some(verdict) = judge(&state) {
                            return Ok(verdict);
                        }
                    }
                    WatchEvent::Deleted(_) => {
                        return Err(SandboxError::Lost("its pod was deleted".into()));
                    }
                    WatchEvent::Bookmark(_) | WatchEvent::Error(_) => {}
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

async fn call<T>(
    what: &str,
    answer: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, SandboxError> {
    let answer = tokio::time::timeout(PATIENCE, answer).await;
    answer.unwrap_or_else(|_| Err("it did not answer".into())).map_err(|error| {
        let cause = match error.downcast_ref() {
            Some(kube::Error::Api(status)) => status.message.clone(),
            _ => causes(&*error),
        };
        let hint = if cause.contains("NET_ADMIN") {
            "close_network needs a namespace whose Pod Security level is privileged."
        } else {
            "Check [sandbox.kubernetes] in the settings. docs/kubernetes.md lists the rights that it needs."
        };
        SandboxError::unavailable(format!("the cluster could not {what}: {cause}"), hint)
    })
}
