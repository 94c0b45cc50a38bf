//! Carries a connection whose target is known: untouched, unless a secret is bound to that host.

use std::sync::Arc;

use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_rustls::LazyConfigAcceptor;

use super::serve_origin;
use crate::Egress;
use crate::dial::Stream;
use crate::policy::{HTTP, Host, LOCALHOST, Origin, Target};

const BUFFER: usize = 64 << 10;
const TLS_HANDSHAKE: u8 = 0x16;

/// For a client that connected straight to the address that stands for `target`.
pub(crate) async fn from_listener(egress: Arc<Egress>, target: Target, client: Stream) {
    if target.port == HTTP && matches!(egress.host_network.proxy_for(&target, true), Ok(Some(_))) {
        serve_origin(egress, Origin { target, tls: false }, client, None).await;
    } else if let Ok(dialled) = egress.dial(&target, false).await {
        carry(egress, target, client, dialled.stream).await;
    }
}

pub(super) async fn carry(egress: Arc<Egress>, target: Target, client: Stream, server: Stream) {
    if !egress.secrets.are_bound_to(&target) {
        return splice(client, server).await;
    }
    let (mut client, mut server) = (BufReader::new(client), BufReader::new(server));
    // The host may also have ports for other protocols, in some of which the server speaks first.
    let opening = tokio::select! {
        opening = client.fill_buf() => opening.unwrap_or_default().to_vec(),
        _ = server.fill_buf() => Vec::new(),
    };
    let (client, server) = (Box::new(client), Box::new(server));
    if opening.first() == Some(&TLS_HANDSHAKE) {
        terminate_tls(egress, target, client, server).await;
    } else if looks_like_http(&opening) {
        serve_origin(egress, Origin { target, tls: false }, client, Some(server)).await;
    } else {
        splice(client, server).await;
    }
}

pub(super) async fn splice(mut client: Stream, mut server: Stream) {
    // Whichever end breaks off, the other learns of it by being closed.
    let _ =
        tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await;
}

/// A method and the start of a path or URL, as far as they have arrived.
fn looks_like_http(opening: &[u8]) -> bool {
    let method = opening.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    method > 0 && matches!(opening[method..], [] | [b' '] | [b' ', b'/' | b'h' | b'*', ..])
}

async fn terminate_tls(egress: Arc<Egress>, mut target: Target, client: Stream, server: Stream) {
    let Ok(hello) = LazyConfigAcceptor::new(Acceptor::default(), client).await else { return };
    let named = match hello.client_hello().server_name() {
        Some(name) => Host::parse(name),
        // A client sends no name when it dials an address.
        None if target.host.is_localhost() => Some(Host::Address(LOCALHOST[0])),
        None => Some(target.host.clone()).filter(|host| matches!(host, Host::Address(_))),
    };
    let Some(named) = named.filter(|named| named.is(&target.host)) else {
        return egress.problems.add(&format!(
            "A connection to {target} was closed: a secret is bound to that host, and the TLS handshake did not name it."
        ));
    };
    target.host = named;
    let config = match egress.secrets.server_config(&target.host) {
        Ok(config) => config,
        Err(error) => return egress.problems.add(&format!("For {target}, {error}.")),
    };
    match hello.into_stream(config).await {
        Ok(client) => {
            let origin = Origin { target, tls: true };
            serve_origin(egress, origin, Box::new(client), Some(server)).await;
        }
        Err(error) => egress.problems.add(&format!(
            "The script broke off TLS to {target} ({error}). To use a bound secret, it must speak HTTP/1.1 and trust the certificates in SSL_CERT_FILE."
        )),
    }
}
