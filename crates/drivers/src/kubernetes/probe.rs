//! Finds out whether a pod's network is closed. A cluster accepts a NetworkPolicy whether or not
//! it enforces any.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use skillpen_guest::{Peer, SampleRequest};
use skillpen_sandbox::SandboxError;
use tokio::net::{TcpListener, TcpStream, UdpSocket, lookup_host};
use tokio_util::task::AbortOnDropHandle;

use super::api::Api;
use crate::static_guest::IN_IMAGE;

/// A network plugin may take a moment to apply a policy to a new pod.
const TRIES: u32 = 4;
const BETWEEN_TRIES: Duration = Duration::from_millis(700);

/// A listener that no sandbox may reach. It hangs up on every caller.
pub(super) struct Probe {
    pub address: SocketAddr,
    _accepting: AbortOnDropHandle<()>,
}

impl Probe {
    pub async fn listen(chosen: Option<IpAddr>, api: &Api) -> Result<Self, SandboxError> {
        let binding = async {
            let own = match chosen {
                Some(address) => address,
                None => address_towards(&api.server).await?,
            };
            let listener = TcpListener::bind((own, 0)).await?;
            io::Result::Ok((listener.local_addr()?, listener))
        };
        let (address, listener) = binding.await.map_err(|error| {
            SandboxError::unavailable(
                format!("there is no address to listen at for the pods' probe: {error}"),
                "Check that the cluster is in reach, and that sandbox.kubernetes.probe_address is this machine's.",
            )
        })?;
        let accepting = tokio::spawn(async move {
            loop {
                if listener.accept().await.is_err() {
                    tokio::time::sleep(BETWEEN_TRIES).await;
                }
            }
        });
        Ok(Self { address, _accepting: AbortOnDropHandle::new(accepting) })
    }

    pub async fn require_closed_network(
        &self,
        sidecar: &Peer,
        forbid_routes: bool,
    ) -> Result<(), SandboxError> {
        let address = self.address;
        let open = |sign: &str| {
            SandboxError::unavailable(
                format!("the pod's network is open, so nothing was run in it: {sign}"),
                "Deny all traffic of pods labelled skillpen-role=sandbox. If the cluster enforces no NetworkPolicy, set sandbox.kubernetes.close_network = true.",
            )
        };
        if forbid_routes && has_routes(sidecar).await? {
            return Err(open("it still has a route"));
        }
        for _ in 0..TRIES {
            if !sidecar.reaches(IN_IMAGE, address).await? {
                return TcpStream::connect(address).await.map(drop).map_err(|error| {
                    SandboxError::unavailable(
                        format!("the probe's listener at {address} is down: {error}"),
                        "Restart skillpen if this machine's address has changed.",
                    )
                });
            }
            tokio::time::sleep(BETWEEN_TRIES).await;
        }
        Err(open(&format!("it reached skillpen at {address}")))
    }
}

/// In a pod, that is the pod's own. Connecting a datagram socket sends nothing.
async fn address_towards((host, port): &(String, u16)) -> io::Result<IpAddr> {
    let server = lookup_host((&**host, *port)).await?.next().ok_or(io::ErrorKind::NotFound)?;
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    Ok(socket.local_addr()?.ip())
}

async fn has_routes(sidecar: &Peer) -> Result<bool, SandboxError> {
    let files = vec!["/proc/net/route".into(), "/proc/net/ipv6_route".into()];
    let tables = sidecar.look(SampleRequest { files, ..SampleRequest::default() }).await?.files;
    let by_v4 = tables[0].lines().skip(1).map(|route| route.split_whitespace().next());
    let by_v6 = tables[1].lines().map(|route| route.split_whitespace().last());
    Ok(by_v4.chain(by_v6).any(|interface| interface != Some("lo")))
}
