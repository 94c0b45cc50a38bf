//! Terminals, signals, ports and watches.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::Subject;
use crate::{FileEvent, FileEventKind, Signal, Window};

pub async fn a_process_on_a_terminal_can_be_dialled_watched_and_signalled(subject: &Subject) {
    let sandbox = subject.start().await;
    let code = "
server = socket.create_server(('127.0.0.1', 8000))
print(os.get_terminal_size().columns, os.tcgetpgrp(0) == os.getpid())
caller = server.accept()[0]
os.mkdir(caller.recv(1))
caller.sendall(b'%d' % os.get_terminal_size().columns)
caller.close()
time.sleep(600)";
    let window = |cols| Window { cols, rows: 24 };
    let watch = sandbox.watch(crate::WORKSPACE, false).await.unwrap();
    assert!(sandbox.dial(8000).await.is_err());
    let process = sandbox.launch(&subject.command(code, &[]), Some(window(80))).await.unwrap();
    let mut lines = BufReader::new(process.stdout).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "80 True");

    sandbox.resize(process.id, window(97)).await.unwrap();
    let (mut connection, mut answer) = (sandbox.dial(8000).await.unwrap(), String::new());
    connection.write_all(b"a").await.unwrap();
    connection.read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, "97");
    let created = FileEvent { name: "a".into(), happening: FileEventKind::Created };
    assert_eq!(sandbox.events(watch, true).await.unwrap(), [created]);

    sandbox.signal(process.id, Signal::Terminate).await.unwrap();
    let exit = process.exit.await.unwrap();
    assert_eq!((exit.status, exit.is_by_signal), (143, true));
}
