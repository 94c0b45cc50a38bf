//! Why this host cannot start a native sandbox, and what its owner can do about it.

use std::path::Path;

use rustix::io::Errno;
use skillpen_jail::{JailError, NAMESPACES_STEP, SHOW_STEP, USER_STEP, VIEW_STEP};
use skillpen_sandbox::SandboxError;

const PROFILE: &str = include_str!("../../../../packaging/apparmor/skillpen");
const PROFILE_PATHS: &str = "/usr/{,local/}bin/skillpen";
const OLDEST_KERNEL: (u32, u32) = (5, 14);

/// The AppArmor profile, attached to the binary at `program`.
pub fn apparmor_profile(program: &Path) -> String {
    let mut literal = String::new();
    for character in program.to_string_lossy().chars() {
        if "\\\"*?[]{}^@".contains(character) {
            literal.push('\\');
        }
        literal.push(character);
    }
    // uvx makes a new folder of a random name for each version, and after each cleaning of its cache.
    let mut parts: Vec<_> = literal.split('/').collect();
    if let [.., bucket, environment, "bin", _] = &mut parts[..]
        && bucket.starts_with("archive-v")
    {
        *environment = "*";
    }
    PROFILE.replace(PROFILE_PATHS, &parts.join("/"))
}

pub(super) fn refusal(error: JailError) -> SandboxError {
    if error.step == VIEW_STEP {
        return SandboxError::NoView(error.cause);
    }
    let read = |path: &str| std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned());
    let program = std::env::current_exe().unwrap_or("skillpen".into());
    let hint = fix(&error, &program, rustix::process::geteuid().is_root(), read);
    SandboxError::unavailable(format!("the native sandbox did not start: {error}"), hint)
}

/// `read` gives the trimmed text of a file on the host.
fn fix(
    error: &JailError,
    program: &Path,
    root: bool,
    read: impl Fn(&str) -> Option<String>,
) -> String {
    let is = |path: &str, value: &str| read(path).as_deref() == Some(value);
    let errno = error.errno.map(Errno::from_raw_os_error);
    let denied = matches!(errno, Some(Errno::PERM | Errno::ACCESS));
    let release = read("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = release.split(['.', '-']).map(str::parse::<u32>);

    let hint = if matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < OLDEST_KERNEL)
    {
        "The native sandbox needs Linux 5.14 or later."
    } else if error.step.starts_with(SHOW_STEP) && errno != Some(Errno::PERM) {
        "Make that path readable, or put an interpreter that is readable first on PATH."
    } else if errno == Some(Errno::NOSPC) && error.step == NAMESPACES_STEP {
        "Namespaces are switched off or used up. Raise the limit: sudo sysctl -w user.max_user_namespaces=15000 \
         (and see the other user.max_*_namespaces)."
    } else if denied && !root && is("/proc/sys/kernel/unprivileged_userns_clone", "0") {
        "Allow user namespaces: sudo sysctl -w kernel.unprivileged_userns_clone=1"
    } else if denied && (read("/.dockerenv").is_some() || read("/run/.containerenv").is_some()) {
        "This container does not allow a sandbox inside it. With Docker, start it with --security-opt \
         seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined; \
         with Podman, with --security-opt unmask=ALL."
    } else if denied && is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1") {
        // Under uvx, or from an archive, there is no `skillpen` on the user's PATH.
        let quoted = program.to_string_lossy().replace('\'', r"'\''");
        return format!(
            "AppArmor restricts user namespaces here. Install skillpen's profile: '{quoted}' doctor --apparmor-profile | \
             sudo tee /etc/apparmor.d/skillpen && sudo apparmor_parser -r /etc/apparmor.d/skillpen"
        );
    } else if root && error.step == USER_STEP {
        "Scripts never run as root, and user 65534 is not available here. Run skillpen as an ordinary user."
    } else if denied || errno == Some(Errno::NOSYS) {
        "Something around skillpen forbids namespaces or mounts: a chroot, a container, another sandbox, SELinux, or \
         a systemd unit's RestrictNamespaces=. Run skillpen outside it, or have it allow them."
    } else if errno == Some(Errno::INVAL) && error.step == NAMESPACES_STEP {
        "This kernel was built without namespaces. Use your distribution's usual kernel."
    } else {
        "Run `skillpen doctor` to see what this host allows."
    };
    hint.to_owned()
}

pub(super) fn cgroups_missing() -> SandboxError {
    SandboxError::Unavailable {
        reason: "sandbox.cgroups is \"required\", but skillpen may not limit memory, processes and CPU by cgroups here".into(),
        hint: "Run skillpen in a systemd login session or a unit with Delegate=yes, or set sandbox.cgroups = \"auto\".".into(),
    }
}

pub(super) fn too_little_memory() -> SandboxError {
    SandboxError::Unavailable {
        reason: "the memory limit is too low to hold the sandbox and the skill's files".into(),
        hint: "Raise it with --memory or limits.memory.".into(),
    }
}

pub(super) fn not_in_force(what: &str) -> SandboxError {
    SandboxError::Unavailable {
        reason: format!("the sandbox started without {what}, so nothing was run in it"),
        hint: "This kernel accepts calls that it does not enforce. Run skillpen on an ordinary Linux kernel.".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_host_gets_its_own_fix() {
        let check = |step: &str, errno: Errno, file: (&str, &str), expected: &str| {
            let error = JailError {
                step: step.into(),
                cause: String::new(),
                errno: Some(errno.raw_os_error()),
            };
            let hint = fix(&error, "skillpen".as_ref(), false, |path| {
                path.ends_with(file.0).then(|| file.1.to_owned())
            });
            assert!(hint.contains(expected), "{file:?}: {hint}");
        };
        let step = NAMESPACES_STEP;
        check(step, Errno::PERM, ("apparmor_restrict_unprivileged_userns", "1"), "apparmor_parser");
        check(
            step,
            Errno::PERM,
            ("apparmor_restrict_unprivileged_userns", "0"),
            "RestrictNamespaces",
        );
        check(step, Errno::PERM, ("unprivileged_userns_clone", "0"), "unprivileged_userns_clone=1");
        check(step, Errno::NOSPC, ("osrelease", "6.1.0-9"), "max_user_namespaces");
        check("set up /proc", Errno::PERM, (".dockerenv", ""), "systempaths=unconfined");
        check("show /usr", Errno::NOSYS, ("osrelease", "5.10.0-8"), "Linux 5.14");
    }

    #[test]
    fn the_apparmor_fix_works_under_uvx() {
        let program = Path::new("/home/o'hara/.cache/uv/archive-v0/x7Kq/bin/skillpen");
        let profile = apparmor_profile(program);
        assert!(profile.contains(r#" "/home/o'hara/.cache/uv/archive-v0/*/bin/skillpen" "#));

        let errno = Some(Errno::PERM.raw_os_error());
        let error = JailError { step: String::new(), cause: String::new(), errno };
        let hint =
            fix(&error, program, false, |path| path.contains("apparmor").then(|| "1".into()));
        let command = r": '/home/o'\''hara/.cache/uv/archive-v0/x7Kq/bin/skillpen' doctor";
        assert!(hint.contains(command), "{hint}");
    }

    #[test]
    fn the_profile_names_this_binary_literally() {
        let profile = apparmor_profile(Path::new("/opt/my [tools]/skillpen"));
        assert!(
            profile.contains(r#"profile skillpen "/opt/my \[tools\]/skillpen" flags"#),
            "{profile}"
        );
    }
}
