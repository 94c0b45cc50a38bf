//! Git's settings: the credentials in them, and the files that they have git run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Repository, git, output};

pub(crate) const CONFIGS: [&str; 2] = ["config", "config.worktree"];

/// A setting whose name has one of these in it is left out.
const SECRET_WORDS: [&str; 7] =
    ["pass", "token", "secret", "extraheader", "oauth", "apikey", "helper"];

pub(crate) fn is_config(path: &Path) -> bool {
    let names = CONFIGS.into_iter().chain([".gitconfig", ".gitmodules"]);
    names.into_iter().any(|name| path.ends_with(name))
}

/// The text without its credentials, if it has any.
pub(crate) fn redact(text: &[u8]) -> Option<Vec<u8>> {
    let shown: Vec<_> =
        settings(text).enumerate().flat_map(|(at, line)| redact_line(at, line)).collect();
    (shown != text).then_some(shown)
}

/// Puts the credentials back into a redacted text that was edited.
pub(crate) fn unredact(edited: &[u8], original: &[u8]) -> Vec<u8> {
    let pairs: Vec<_> =
        settings(original).enumerate().map(|(at, line)| (redact_line(at, line), line)).collect();
    let lines = settings(edited)
        .map(|line| pairs.iter().find(|(shown, _)| shown == line).map_or(line, |it| it.1));
    lines.flatten().copied().collect()
}

/// Lines, of which those that end in a backslash go on.
fn settings(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut is_continued = false;
    text.split_inclusive(move |byte| match *byte {
        b'\r' => false,
        byte => !std::mem::replace(&mut is_continued, byte == b'\\') && byte == b'\n',
    })
}

fn redact_line(number: usize, line: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(line);
    let is_secret = text.split_once('=').is_some_and(|(name, value)| {
        let name = name.rsplit(']').next().unwrap_or(name).to_ascii_lowercase();
        // A helper's name is no secret, but its arguments may be.
        SECRET_WORDS.iter().any(|word| name.contains(word))
            && (name.trim() != "helper" || value.trim().contains(' '))
    });
    let (mut shown, mut rest) = (String::new(), &*text);
    if is_secret {
        let section =
            text.split('=').next().and_then(|name| name.rfind(']')).map_or(0, |at| at + 1);
        (shown, rest) = (String::new(), &text[..section]);
    }
    while let Some((before, after)) = rest.split_once("://") {
        let authority = after.split(['/', '"', ' ', '\n']).next().unwrap_or(after);
        // Over HTTP, a name alone is often a token.
        let is_http = before.to_ascii_lowercase().trim_end_matches('s').ends_with("http");
        let user = authority.rfind('@').filter(|at| is_http || authority[..*at].contains(':'));
        shown.extend([before, "://"]);
        rest = &after[user.map_or(0, |at| at + 1)..];
    }
    shown.push_str(rest);
    match is_secret {
        true => format!("{shown}\t# skillpen withheld setting {number}\n").into_bytes(),
        false if shown == text => line.to_owned(),
        false => shown.into_bytes(),
    }
}

/// The hook folders, included settings and programs that the project's repositories name.
pub(crate) fn obeyed_paths<'a>(
    root: &Path,
    git_folders: impl Iterator<Item = &'a PathBuf>,
) -> Vec<PathBuf> {
    const NAMES: &str = r"^(core\.(hookspath|fsmonitor)|include(if\..*)?\.path)$";
    let nested = git_folders
        .filter(|folder| folder.ends_with(".git"))
        .filter_map(|it| Repository::at(it.parent()?));
    let mut repositories: Vec<_> = Repository::around(root).into_iter().chain(nested).collect();
    repositories.dedup_by(|one, other| one.own == other.own);
    let mut paths = Vec::new();
    for Repository { top, own, common } in repositories {
        paths.push(common.join("hooks"));
        let arguments = ["config", "-z", "--type=path", "--get-regexp", NAMES];
        let found = output(git(&own).args(arguments), b"", 1 << 20).unwrap_or_default();
        for setting in found.split(|byte| *byte == 0) {
            let Some(at) = setting.iter().position(|byte| *byte == b'\n') else { continue };
            let folder = if setting.starts_with(b"include") { &common } else { &top };
            let path = folder.join(OsStr::from_bytes(&setting[at + 1..]));
            // Husky's stubs, in `_`, run the hooks of the folder above.
            paths.extend(path.parent().filter(|_| path.ends_with("_")).map(Path::to_owned));
            paths.push(path);
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_taken_out_and_can_be_put_back() {
        for line in [
            "\turl = https://me:SECRET@example.com/a.git\n",
            "\turl = HTTPS://SECRET@example.com/a.git\r\n",
            "[url \"https://x:SECRET@example.com/\"]\n",
            "\textraHeader = AUTHORIZATION: basic \\\n SECRET\n",
            "[http \"https://SECRET@example.com\"] extraheader = SECRET\n",
            "\thelper = \"!f() { echo password=SECRET; }; f\"\n",
            "\tsmtpPass = SECRET\n",
            "\tproxy = socks5://me:SECRET@example.com\n",
        ] {
            let text = format!("[core]\n{line}\tbare = false\n");
            let shown = redact(text.as_bytes()).expect(line);
            assert!(!String::from_utf8_lossy(&shown).contains("SECRET"), "{line}");
            assert!(shown.ends_with(b"\n\tbare = false\n"), "{line}");
            assert_eq!(unredact(&shown, text.as_bytes()), text.as_bytes(), "{line}");
        }
        let plain = "[remote \"a\"]\n\turl = ssh://git@example.com/a\n\thelper = store\n[branch \"token\"]\n";
        assert_eq!(redact(plain.as_bytes()), None);
    }
}
