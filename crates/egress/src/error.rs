use std::path::PathBuf;

/// Each message says what to write or set instead.
#[derive(Debug, Clone, thiserror::Error)]
pub enum EgressError {
    #[error("`{entry}` is not a host: {fix}")]
    Host { entry: String, fix: &'static str },
    #[error("{0}")]
    Binding(String),
    #[error("no certificate could be read from {}: {cause}", path.display())]
    CaFile { path: PathBuf, cause: String },
    #[error(
        "this machine's trusted certificates cannot be read ({0}); check SSL_CERT_FILE and SSL_CERT_DIR"
    )]
    Roots(String),
    #[error("{0} does not name an HTTP proxy; write http://[USER:PASSWORD@]HOST:PORT, or https://")]
    Proxy(String),
    #[error("a key or certificate could not be made: {0}")]
    Crypto(String),
}

impl EgressError {
    pub(crate) fn crypto(cause: impl ToString) -> Self {
        Self::Crypto(cause.to_string())
    }
}
