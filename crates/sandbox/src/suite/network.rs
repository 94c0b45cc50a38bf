//! The one way out. The network here answers by itself, so nothing leaves the test.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use tokio::io::AsyncWriteExt;

use super::{BoundaryKind, Subject};
use crate::{Destination, Duplex, Listener, Notes, Sandbox, SandboxNetwork};

/// Grants ports 443 and 7000 of the names below `granted.test`. It greets each connection with its
/// destination, repeats what comes, and says `end` after the client has stopped sending.
#[derive(Debug, Default)]
struct Echo {
    refused: Notes,
    open: AtomicUsize,
    most_open: AtomicUsize,
}

#[async_trait]
impl SandboxNetwork for Echo {
    fn grant(&self) -> String {
        "echo".to_owned()
    }

    fn listeners(&self) -> Vec<Listener> {
        let listener = |address: Ipv4Addr| Listener {
            address: (address, 5432).into(),
            to: Destination::Host { host: address.to_string(), port: 5432 },
        };
        vec![listener(Ipv4Addr::LOCALHOST), listener(Ipv4Addr::new(192, 0, 2, 1))]
    }

    fn ports(&self, name: &str) -> Vec<u16> {
        if name.ends_with(".granted.test") {
            return vec![443, 7000];
        }
        self.refused.add(name);
        Vec::new()
    }

    async fn carry(self: Arc<Self>, to: Destination, connection: Box<dyn Duplex>) {
        let Destination::Host { host, port } = to else { return };
        self.most_open.fetch_max(self.open.fetch_add(1, SeqCst) + 1, SeqCst);
        let (mut reader, mut writer) = tokio::io::split(connection);
        let _ = writer.write_all(format!("{host}:{port}\n").as_bytes()).await;
        let _ = tokio::io::copy(&mut reader, &mut writer).await;
        let _ = writer.write_all(b"end").await;
        self.open.fetch_sub(1, SeqCst);
    }

    fn refused_hosts(&self) -> Vec<String> {
        self.refused.lines()
    }
}

async fn start(subject: &Subject) -> (Box<dyn Sandbox>, Arc<Echo>) {
    let (mut spec, echo) = (subject.spec(), Arc::new(Echo::default()));
    spec.network = Some(echo.clone());
    (subject.start_with(&spec).await, echo)
}

pub async fn the_sandbox_network_is_the_only_way_out(subject: &Subject) {
    let own = TcpListener::bind("127.0.0.1:0").expect("a port");
    let port = own.local_addr().expect("it is bound").port().to_string();
    let code = "
def greeting(*address):
    return socket.create_connection(address).makefile().readline()
print(greeting('A.Granted.test', 443), greeting('b.granted.test.', 7000), greeting('localhost', 5432))
print(attempt(lambda: greeting('192.0.2.1', 5432)) == 'ok' and greeting('192.0.2.1', 5432))
print(*(attempt(lambda: greeting(*address)) for address in [('a.granted.test', 22), ('127.0.0.1', int(sys.argv[1]))]))
print(attempt(lambda: greeting('192.0.2.1', 80)) == 'ok')
print(attempt(lambda: socket.gethostbyname('refused.test')), len(open('/proc/net/route').readlines()[1:]))
for family in socket.AF_UNSPEC, socket.AF_INET:
    print(attempt(lambda: socket.getaddrinfo('a.granted.test', 443, family, flags=socket.AI_ADDRCONFIG)))";
    let (sandbox, _) = start(subject).await;
    let seen = subject.words(sandbox.as_ref(), code, &[&port]).await;
    let by_name = "a.granted.test:443 b.granted.test:7000 127.0.0.1:5432";
    // Only the host can give a sandbox an address. Without one, glibc takes it to have no IPv4.
    let (by_address, by_family) = match subject.boundary {
        BoundaryKind::Namespaces => ("192.0.2.1:5432", "ok"),
        // Its interface keeps its address when it is down.
        BoundaryKind::Pod => ("False", "ok"),
        _ => ("False", "error"),
    };
    let rest = "ECONNREFUSED ECONNREFUSED False error 0 ok";
    assert_eq!(seen.join(" "), format!("{by_name} {by_address} {rest} {by_family}"));
    own.set_nonblocking(true).expect("it need not block");
    assert!(own.accept().is_err());
    let receipt = sandbox.receipt();
    assert_eq!(
        (&*receipt.network, &*receipt.refused_hosts),
        ("echo", &["refused.test".to_owned()][..])
    );
}

pub async fn refused_names_reach_the_receipt_without_a_network(subject: &Subject) {
    let sandbox = subject.start().await;
    let code = "print(*{attempt(lambda: socket.getaddrinfo(f'host{number}.test', 80)) for number in range(100)})";
    assert_eq!(subject.words(sandbox.as_ref(), code, &[]).await, ["error"]);
    let refused = sandbox.receipt().refused_hosts;
    assert_eq!((refused.len(), &*refused[0], &*refused[64]), (65, "host0.test", Notes::MORE));
}

pub async fn connections_carry_more_than_any_buffer_and_close_by_halves(subject: &Subject) {
    let code = "
import threading
sent, connection = os.urandom(8 << 20), socket.create_connection(('a.granted.test', 7000))
threading.Thread(target=lambda: (connection.sendall(sent), connection.shutdown(socket.SHUT_WR))).start()
print(connection.makefile('rb').read() == b'a.granted.test:7000\\n' + sent + b'end')";
    let (sandbox, _) = start(subject).await;
    assert_eq!(subject.words(sandbox.as_ref(), code, &[]).await, ["True"]);
}

pub async fn names_and_connections_are_bounded_and_none_is_lost(subject: &Subject) {
    let code = "
names = [f'{number}.granted.test' for number in range(300)]
print(all(socket.create_connection((name, 443)).recv(99).startswith(name.encode()) for name in names * 2))
print(sum(line.split()[3] == '0A' for line in open('/proc/net/tcp')))
held = [socket.create_connection((names[0], 443)) for _ in range(300)]
for connection in held[:256]: connection.recv(99)
for connection in held: connection.shutdown(socket.SHUT_WR)
print(sum(connection.makefile().read().endswith('end') for connection in held))";
    let (sandbox, echo) = start(subject).await;
    // Two listeners for each of 256 names, and those that are open from the start.
    let listeners = if subject.boundary == BoundaryKind::Namespaces { "514" } else { "513" };
    assert_eq!(subject.words(sandbox.as_ref(), code, &[]).await, ["True", listeners, "300"]);
    assert_eq!(echo.most_open.load(SeqCst), 256);
}
