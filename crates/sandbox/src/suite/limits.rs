//! Each limit stops a script that passes it, and spares one that does not.

use std::time::Duration;

use super::{Subject, run};
use crate::{Ending, Enforcement, Resource, Sandbox};

fn assert_reached(ending: &Ending, resource: Resource) {
    assert!(matches!(ending, Ending::Exhausted(reached, _) if *reached == resource), "{ending:?}");
}

async fn assert_exhausts(subject: &Subject, sandbox: &dyn Sandbox, code: &str, resource: Resource) {
    assert_reached(&subject.run(sandbox, code, &[]).await.outcome.ending, resource);
}

pub async fn memory_is_limited_across_processes(subject: &Subject) {
    let sandbox = subject.start().await;
    // Six processes that share 60 MB use 60 MB.
    let shared = "a = b'x' * (60 << 20)\nfor _ in range(5): os.fork() or (time.sleep(0.3), os._exit(0))\nfor _ in range(5): os.wait()";
    subject.words(sandbox.as_ref(), shared, &[]).await;
    let apart = "for _ in range(5): os.fork() or (b'x' * (60 << 20), time.sleep(60))\nos.wait()";
    assert_exhausts(subject, sandbox.as_ref(), apart, Resource::Memory).await;
}

pub async fn memory_cannot_hide_outside_a_process(subject: &Subject) {
    let mut spec = subject.spec();
    spec.limits.scratch_bytes = 1 << 30;
    let fill = "\nfor _ in range(300): os.write(fd, b'x' * (1 << 20))\ntime.sleep(20)";
    let in_a_file = "fd = os.open('/tmp/big', os.O_CREAT | os.O_WRONLY)";
    let in_no_file = format!("try: fd = os.memfd_create('big')\nexcept OSError: {in_a_file}");
    for open in [in_a_file, &in_no_file] {
        let sandbox = subject.start_with(&spec).await;
        assert_exhausts(subject, sandbox.as_ref(), &format!("{open}{fill}"), Resource::Memory)
            .await;
    }
}

pub async fn processes_are_limited(subject: &Subject) {
    let mut spec = subject.spec();
    // All of the forks may come between two looks of a watchdog, and must not pass this limit too.
    spec.limits.memory_bytes = 1 << 30;
    let sandbox = subject.start_with(&spec).await;
    let code = "
count = 1
while count < 100 and attempt(lambda: os.fork() or (os.close(1), os.close(2), time.sleep(120))) == 'ok': count += 1
print(count); time.sleep(float(sys.argv[1])); sys.exit(1)";
    // The kernel refuses the fork, and a watchdog ends the run.
    let is_exact = sandbox.receipt().processes != Enforcement::Watchdog;
    let ran = subject.run(sandbox.as_ref(), code, &[if is_exact { "0" } else { "60" }]).await;
    if is_exact {
        assert_eq!(ran.stdout.trim(), subject.spec().limits.processes.to_string());
    }
    assert_reached(&ran.outcome.ending, Resource::Processes);
}

pub async fn processor_time_is_limited(subject: &Subject) {
    let mut spec = subject.spec();
    spec.limits.cpus = 0.05;
    let sandbox = subject.start_with(&spec).await;
    let spin = subject.command("while True: pass", &[]);
    if sandbox.receipt().cpu == Enforcement::Cgroup {
        let ran = run(sandbox.as_ref(), &spin, b"", Duration::from_secs(5)).await;
        // The kernel does not throttle its own work of starting and ending a process, which is
        // long under emulation. With no limit the share is near 1.
        let cpu_time = ran.outcome.usage.cpu_time.expect("it is measured");
        let share = cpu_time.div_duration_f64(ran.outcome.duration);
        assert!(ran.outcome.ending == Ending::TimedOut && share < 0.25, "{:?}", ran.outcome);
    } else {
        let ran = run(sandbox.as_ref(), &spin, b"", Duration::from_secs(30)).await;
        assert_reached(&ran.outcome.ending, Resource::Cpu);
    }
}

pub async fn scratch_space_is_limited(subject: &Subject) {
    let sandbox = subject.start().await;
    subject.words(sandbox.as_ref(), "open('/tmp/a', 'wb').write(b'x' * (10 << 20))", &[]).await;
    let code = "open('/workspace/b', 'wb').write(b'x' * (10 << 20)); time.sleep(60)";
    assert_exhausts(subject, sandbox.as_ref(), code, Resource::Scratch).await;
}

pub async fn the_number_of_files_is_limited(subject: &Subject) {
    let code = "for name in range(20000): open(str(name), 'w')\ntime.sleep(60)";
    assert_exhausts(subject, subject.start().await.as_ref(), code, Resource::Scratch).await;
}

pub async fn the_deadline_holds_against_any_script(subject: &Subject) {
    let mut spec = subject.spec();
    spec.limits.cpus = 64.0;
    let sandbox = subject.start_with(&spec).await;
    let stubborn = [
        "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32)); os.close(1); os.close(2); time.sleep(120)",
        "os.kill(0, 19)",
        "while True: os.write(2, b'x' * 64)",
    ];
    for code in stubborn {
        let ran =
            run(sandbox.as_ref(), &subject.command(code, &[]), b"", Duration::from_millis(500))
                .await;
        assert_eq!(ran.outcome.ending, Ending::TimedOut, "{code}");
    }
    let left = subject.words(sandbox.as_ref(), "print(processes())", &[]).await;
    assert_eq!(left, [subject.processes_at_rest()]);
}

pub async fn usage_is_measured(subject: &Subject) {
    let sandbox = subject.start().await;
    let code = "a = b'x' * (50 << 20)\nwhile time.process_time() < 0.3: pass\ntime.sleep(0.2)";
    let usage = subject.run(sandbox.as_ref(), code, &[]).await.outcome.usage;
    assert!(usage.cpu_time >= Some(Duration::from_millis(280)), "{usage:?}");
    assert!(
        usage.memory_peak_bytes.is_some_and(|peak| (50 << 20..128 << 20).contains(&peak)),
        "{usage:?}"
    );
}
