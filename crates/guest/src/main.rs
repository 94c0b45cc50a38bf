//! The guest alone, to be linked statically and put in an image or a virtual machine.

#[cfg(target_os = "linux")]
fn run(words: &[&str]) -> Result<(), Box<dyn std::error::Error>> {
    use std::io::{stdin, stdout};

    use skillpen_guest::{Role, archive, pod, serve_on_stdio, version};
    use skillpen_jail::vm;

    let is_root = rustix::process::geteuid().is_root();
    // Process 1 is safe from every signal for which it has no handler.
    skillpen_jail::reset_signals();
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    match *words {
        ["serve"] => serve_on_stdio(Role::Init)?,
        ["keep"] => serve_on_stdio(Role::Sidecar)?,
        ["serve-machine"] => {
            if is_root {
                vm::drop_root()?;
            }
            serve_on_stdio(Role::Subreaper)?;
        }
        ["keep-machine", scratch_bytes] => {
            if is_root {
                vm::prepare_folders(&skillpen_sandbox::SCRATCH, scratch_bytes.parse()?)?;
            }
            serve_on_stdio(Role::Sidecar)?;
        }
        ["serve-pod"] => pod::serve()?,
        ["keep-pod"] => pod::serve_sidecar()?,
        ["relay", container] => pod::relay(container)?,
        ["close-network"] => pod::close_network()?,
        ["dial", address] => pod::dial(address.parse()?),
        ["pack", folder] => drop(archive::pack(folder.as_ref(), stdout().lock())?),
        ["unpack", folder] => archive::unpack(folder.as_ref(), stdin().lock(), u64::MAX)?,
        ["version"] => println!("{}", version()),
        _ => return Err("skillpen starts this program in its sandboxes".into()),
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn run(_: &[&str]) -> Result<(), Box<dyn std::error::Error>> {
    Err("the guest runs only on Linux".into())
}

fn main() {
    let words: Vec<_> = std::env::args().skip(1).collect();
    if let Err(error) = run(&words.iter().map(String::as_str).collect::<Vec<_>>()) {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
