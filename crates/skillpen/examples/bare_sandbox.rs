//! The baseline of benches/server.py: for each line on stdin, starts a sandbox, runs a bash script
//! in it, stops it, and prints the milliseconds. Its argument is the skillpen binary.

#[cfg(target_os = "linux")]
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    use skillpen_drivers::CgroupUse;
    use skillpen_drivers::native::NativeDriver;
    use skillpen_sandbox::{
        Command, Driver, Ending, Item, SandboxSpec, Streams, WORKSPACE, supervise,
    };

    const SCRIPT: &str = "/skills/hello/hello.sh";
    let binary = std::env::args_os().nth(1).ok_or("name the skillpen binary")?;
    let driver = NativeDriver::new(binary.into(), None, CgroupUse::Auto);
    let limits = skillpen_policy::Limits::default();
    let script = Item::File { content: "echo hello\n".into(), executable: true };
    let spec =
        SandboxSpec { items: vec![(SCRIPT.into(), script)], ..SandboxSpec::empty(limits.sandbox) };
    let command = Command {
        program: "/bin/bash".into(),
        args: vec![SCRIPT.into()],
        env: vec![("LC_CTYPE".into(), "C.UTF-8".into())],
        folder: WORKSPACE.into(),
        merge_output: false,
        screen: None,
        has_keyboard: false,
        umask: None,
    };

    for _ in std::io::stdin().lines() {
        let began = std::time::Instant::now();
        let sandbox = driver.start(&spec).await?;
        let (stdin, stdout, stderr) = (&mut &b""[..], &mut Vec::new(), &mut Vec::new());
        let (streams, never) = (Streams { stdin, stdout, stderr }, std::future::pending());
        let outcome = supervise(sandbox.as_ref(), &command, streams, limits.timeout, never).await?;
        sandbox.stop().await;
        assert_eq!(outcome.ending, Ending::Exited(0));
        println!("{}", began.elapsed().as_secs_f64() * 1000.0);
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("The native driver needs Linux.");
}
