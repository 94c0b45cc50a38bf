//! Finds the files that a server's entry names, and proposes their mounts.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skillpen_policy::{Error, Variable, quoted};
use skillpen_project::{enclosing_project, real_path, withheld_in};
use skillpen_skill::Runtime;

use super::entry::Draft;
use crate::command_line::{CommandLine, Kind, script_place, shell};
use crate::confined::{Project, checkouts, is_database, own_code};
use crate::spec::{anchored, value_start};
use crate::{ServerMount, Servers};

/// A server with one of these in its name works on the folder that it is started in.
const ON_A_PROJECT: [&str; 8] =
    ["git", "filesystem", "serena", "repomix", "eslint", "lsp", "codebase", "ripgrep"];
const FILE_SCHEMES: [&str; 4] = ["sqlite", "duckdb", "file", "jdbc:sqlite"];
const HOME_FOLDERS: [&str; 3] = [".", ".config/", ".local/share/"];

/// What a word of an entry turned out to be.
struct Named {
    path: PathBuf,
    /// It is relative, and cannot be rewritten, so the server must start where its client would.
    needs_folder: bool,
    /// A shell line changes to it.
    is_start: bool,
}

impl Draft<'_> {
    /// Of its own code, and of what its arguments and variables name.
    pub fn propose_mounts(&mut self, servers: &Servers, writable: bool) -> Result<(), Error> {
        if self.spec.command.is_none() {
            return Ok(());
        }
        let base = self.spec.cwd.clone().unwrap_or(self.found.folder.clone());
        let is_bare_checkout = matches!(CommandLine::of(&self.spec)?.kind, Kind::Checkout(_))
            && self.spec.cwd.is_none();
        let data: Vec<_> =
            self.spec.cwd.iter().filter(|_| !self.found.is_published).cloned().collect();
        if is_bare_checkout {
            // uv looks for its project from there.
            self.spec.cwd =
                Some(base.clone()).filter(|_| self.found.has_project || self.found.code.is_some());
        }
        let line = CommandLine::of(&self.spec)?;
        let (code, named) = (self.code_folders(&line)?, self.named_paths(&line, &base));
        if named.iter().any(|named| named.needs_folder) {
            self.spec.cwd.get_or_insert(base);
        }
        // Code may read the `.env` beside it, unless its folder is also what it is given to work on.
        let is_given = |folder: &PathBuf| named.iter().any(|it| it.path == *folder && !it.is_start);
        let own: Vec<_> =
            code.iter().filter(|it| self.found.code.is_some() || !is_given(it)).cloned().collect();
        let data = data.into_iter().chain(named.iter().map(|named| named.path.clone()));
        let is_script = |path: &Path| {
            path.extension().and_then(|it| Runtime::of_extension(it.to_str()?)).is_some()
        };
        let data = data.map(|path| (writable && !is_script(&path), path));
        for (writable, path) in code.into_iter().map(|path| (false, path)).chain(data) {
            self.propose_mount(servers, path, writable, &own);
        }
        self.offer_folders(&line);
        if line.kind == Kind::Plain && shell::runs_uv_in_a_project(&self.spec) {
            self.notes.push("It will not start: a script calls `uv run`, which would install at each start. Make `uv` the command, with --directory and --env-file in its arguments.".into());
        }
        let installs = ["npm", "pnpm", "yarn", "poetry", "deno", "go"];
        if let Some(program) = line
            .words
            .first()
            .filter(|it| line.kind == Kind::Plain && installs.contains(&it.as_str()))
        {
            self.notes.push(format!("`{program}` may try to install at each start, which a sandbox refuses. Start the installed program itself."));
        }
        Ok(())
    }

    /// The plugin, the bundle or the checkout that it is run from.
    fn code_folders(&self, line: &CommandLine) -> Result<Vec<PathBuf>, Error> {
        let project = Project::of(line)?;
        let checkouts = checkouts(&self.spec, line, project.as_ref());
        let folders: Vec<_> = self.found.code.clone().into_iter().chain(checkouts).collect();
        if self.found.is_published {
            if let Kind::Container(container) = &line.kind
                && let Some(volume) = container.volumes.iter().find(|it| it.is_named())
            {
                let problem =
                    format!("it asks for the engine's volume {}", volume.source.display());
                return Err(Error::denied(
                    problem,
                    "If you trust it with that, write its entry yourself.",
                ));
            }
            let shown = [own_code(&self.spec, line, project.as_ref())?, folders.clone()].concat();
            let is_own = |path: &PathBuf| {
                self.found
                    .code
                    .as_ref()
                    .is_some_and(|code| real_path(path).starts_with(real_path(code)))
            };
            if let Some(path) = shown.iter().find(|path| !is_own(path) && !path.starts_with("/usr"))
            {
                let problem = format!("it would run {}, which is no part of it", path.display());
                return Err(Error::denied(
                    problem,
                    "If you trust it with that, write its entry yourself.",
                ));
            }
        }
        Ok(folders)
    }

    /// Makes the paths absolute where they are whole words.
    fn named_paths(&mut self, line: &CommandLine, base: &Path) -> Vec<Named> {
        let (mut named, mut needs_project, mut starts) = (Vec::new(), false, Vec::new());
        let has_folder = self.found.has_project
            || self.found.is_published
            || self.spec.cwd.is_some()
            || line.folder.is_some();
        // `name` is that of the variable or the option that the word belongs to.
        let mut read = |name: &str, word: &mut String, base: &Path, may_rewrite: bool| {
            let start = value_start(word);
            let is_place =
                has_folder && names_a_place(if start > 0 { &word[..start - 1] } else { name });
            if !has_folder
                && (&word[start..] == "."
                    || word[start..].starts_with("./") && !base.join(&word[start..]).exists())
            {
                needs_project = true;
                return;
            }
            let (paths, is_whole) = paths_in(&word[start..], base, is_place);
            let needs_folder = !(is_whole && may_rewrite || word.contains('~'))
                && paths.iter().any(|it| !word.contains(&*it.to_string_lossy()));
            if let [path] = &paths[..]
                && is_whole
                && may_rewrite
                && path_is_usable(path)
            {
                word.replace_range(start.., &path.to_string_lossy());
            }
            named.extend(paths.into_iter().map(|path| Named {
                path,
                needs_folder,
                is_start: false,
            }));
        };
        let is_container = matches!(line.kind, Kind::Container(_));
        for (name, value) in self.spec.env.iter_mut().filter(|_| !is_container) {
            if let Variable::Plain(text) = value {
                read(name, text, base, true);
            }
        }
        if let Kind::Container(container) = &line.kind {
            let sources = container.volumes.iter().filter(|volume| !volume.is_named());
            for source in sources.map(|volume| volume.source.to_string_lossy()) {
                let path = anchored(source.as_ref().as_ref(), base);
                self.spec
                    .args
                    .iter_mut()
                    .for_each(|word| *word = with_source(word, &source, &path));
                read("", &mut path.to_string_lossy().into_owned(), base, true);
            }
        } else if let Some(text) = shell::line_of(&self.spec) {
            let mut folder = base.to_owned();
            for mut words in shell::commands(text) {
                words.iter_mut().for_each(|word| read("", &mut value_of(word), &folder, false));
                if let [cd, to] = &words[..]
                    && cd == "cd"
                {
                    folder = anchored(to.as_ref(), &folder);
                    starts.push(folder.clone());
                }
            }
        } else {
            // The words before these are the runner's and the package's.
            let first = script_place(&self.spec)
                .map_or(self.spec.args.len() - line.arguments, |place| place + 1);
            let base = line.folder.as_deref().unwrap_or(base);
            let mut before = String::new();
            for word in &mut self.spec.args[first..] {
                read(&before, word, base, true);
                before = if word.starts_with('-') { word.clone() } else { String::new() };
            }
        }
        named.iter_mut().for_each(|it| it.is_start = starts.contains(&it.path));
        self.needs_project |= needs_project;
        named
    }

    fn propose_mount(
        &mut self,
        servers: &Servers,
        path: PathBuf,
        writable: bool,
        code: &[PathBuf],
    ) {
        let bounds = servers.policy.settings.bounds();
        let is_wide = |path: &Path| {
            let is_for_all = path.metadata().is_ok_and(|it| it.is_dir() && it.mode() & 0o1000 != 0);
            is_for_all || bounds.home.as_ref().is_some_and(|home| home.starts_with(real_path(path)))
        };
        let is_system = ["/usr", "/bin", "/dev", "/proc"].iter().any(|it| path.starts_with(it));
        let is_own_home =
            bounds.home.as_ref() == Some(&real_path(&path)) && self.found.code.is_some();
        if is_system || is_own_home {
            return;
        }
        let can_be_made = !path.exists() && servers.file_to_make(&path).is_some();
        if !(path.exists() || can_be_made && writable) {
            let (shown, flag) = (path.display(), mount_flag(&path, true));
            let is_in_home = std::env::home_dir().is_some_and(|home| path.starts_with(home));
            match () {
                () if can_be_made => self.offers.push((format!("{shown} does not exist. To let the server make it"), flag)),
                () if is_in_home => self.offers.push((
                    format!("{shown} does not exist, so the server gets one in its own home folder. To share yours, make it and run"),
                    flag,
                )),
                () => self.notes.push(format!("{shown} does not exist, so it is not mounted.")),
            }
            return;
        }
        let (real, is_code) = (real_path(&path), code.iter().any(|code| path.starts_with(code)));
        let was_given = self
            .found
            .inputs
            .iter()
            .any(|(_, value)| anchored(value.as_ref(), ".".as_ref()).starts_with(&path));
        let secrets = servers.policy.secret_files();
        // The mount of a folder above it would withhold it.
        let is_secret = !is_code
            && (secrets.covers("/".as_ref(), &real)
                || real.is_file() && secrets.withholds("/".as_ref(), &real));
        let covers = |mount: &ServerMount| {
            (path == mount.path || !is_secret && path.starts_with(&mount.path))
                && mount.writable >= writable
        };
        if is_wide(&path) || servers.is_own_data(&real) {
            self.notes.push(format!("{} is not mounted, since it holds too much. Name the folders in it that the server needs.", path.display()));
        } else if is_database(&real)
            && real.is_file()
            && servers.folder_around(&path, &real).is_none()
        {
            self.notes.push(format!("The database {} is not mounted. It needs the files beside it, and its folder holds too much. Move it to a folder of its own.", path.display()));
        } else if self.found.is_published && !is_code && !was_given {
            self.offers.push((
                format!("It asks for {}. To let it read that", path.display()),
                mount_flag(&path, false),
            ));
        } else if !self.spec.mounts.iter().any(covers) {
            let is_project = real == real_path(&self.found.folder)
                || real.is_dir() && enclosing_project(&real, &bounds).is_some();
            let has_secrets =
                || withheld_in(&real, &secrets, &bounds).values().any(Option::is_none);
            // It is set where the report has something to say.
            let withhold_secrets = match () {
                () if !real.is_dir() => None,
                () if is_code => has_secrets().then_some(false),
                () if servers.is_given_whole(&real) => None,
                () => (is_project || has_secrets()).then_some(true),
            };
            self.spec.mounts.retain(|mount| mount.path != path);
            self.spec.mounts.push(ServerMount { path, writable, withhold_secrets });
        }
    }

    /// The client's project, and what the server seems to keep in the user's home folder.
    fn offer_folders(&mut self, line: &CommandLine) {
        let name = line.identity().0;
        let has_data =
            self.spec.mounts.iter().any(|mount| self.found.code.as_ref() != Some(&mount.path));
        self.needs_project |=
            !has_data && name.split(['-', '_']).any(|word| ON_A_PROJECT.contains(&word));
        if self.needs_project {
            let when = "It works on the current folder. To give it the client's project, less its secret files";
            self.offers.push((when.into(), "--project rw".into()));
        }
        let Some(home) =
            std::env::home_dir().filter(|_| line.package().is_some() && !self.found.is_published)
        else {
            return;
        };
        for path in HOME_FOLDERS.map(|folder| home.join(format!("{folder}{name}"))) {
            if path.is_dir() && self.spec.mounts.iter().all(|mount| mount.path != path) {
                self.offers.push((
                    format!(
                        "It starts with a home folder of its own. To let it go on with {}",
                        path.display()
                    ),
                    mount_flag(&path, true),
                ));
            }
        }
    }
}

fn mount_flag(path: &Path, writable: bool) -> String {
    format!(
        "--mount {}",
        quoted(&format!("{}{}", path.display(), if writable { ":rw" } else { "" }))
    )
}

fn path_is_usable(path: &Path) -> bool {
    path.exists() || path.extension().is_some() && path.parent().is_some_and(Path::is_dir)
}

/// In a shell line, a path may follow a variable's name or a redirection.
fn value_of(word: &str) -> String {
    let is_name = |name: &str| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    let value =
        word.split_once('=').filter(|(name, _)| is_name(name)).map_or(word, |(_, value)| value);
    value.rsplit(['<', '>']).next().unwrap_or(value).to_owned()
}

/// A container's `SOURCE:TARGET` or `src=SOURCE`, with the source in full.
fn with_source(word: &str, source: &str, path: &Path) -> String {
    let is_edge = |rest: &str| rest.is_empty() || rest.starts_with([':', ',']);
    let mut starts = word.match_indices(source).map(|(at, _)| at);
    match starts.find(|&at| {
        (at == 0 || word[..at].ends_with('='))
            && is_edge(&word[at + source.len()..])
            && word != source
    }) {
        Some(at) => format!("{}{}{}", &word[..at], path.display(), &word[at + source.len()..]),
        None => word.to_owned(),
    }
}

/// By the name of a variable or an option, such as `DATA_DIR` or `--db-path`.
fn names_a_place(name: &str) -> bool {
    let last = name.rsplit(['-', '_']).next().unwrap_or(name).to_lowercase();
    ["dir", "directory", "folder", "path", "file", "root", "db"].contains(&last.as_str())
}

/// Whether a value names a file on this machine, and so is no key.
pub(super) fn is_a_path(value: &str) -> bool {
    let path = anchored(value.as_ref(), "/".as_ref());
    let has_folder = path.parent().is_some_and(|it| it.is_dir() && it.parent().is_some());
    path_in_url(value, "/".as_ref()).is_some() && !value.contains('?')
        || (value.starts_with('/') || value.starts_with("~/")) && (path.exists() || has_folder)
}

/// With whether the value is one path and nothing else. Where `is_place`, any relative one counts.
fn paths_in(value: &str, base: &Path, is_place: bool) -> (Vec<PathBuf>, bool) {
    let of_ado_net = value.split(';').find_map(|part| part.trim().strip_prefix("Data Source="));
    let of_ado_net = of_ado_net.map(|it| anchored(it.as_ref(), base)).filter(|it| is_database(it));
    if let Some(path) = path_in_url(value, base).or(of_ado_net) {
        return (vec![path], false);
    }
    let whole = anchored(value.as_ref(), base);
    let is_rooted = |text: &str| text.starts_with(['/', '~']);
    let parts: Vec<_> = value.split([':', ',', ';']).map(str::trim).collect();
    if !whole.exists() && parts.len() > 1 && parts.iter().all(|part| is_rooted(part)) {
        return (parts.iter().map(|part| anchored(part.as_ref(), base)).collect(), false);
    }
    let is_path = is_rooted(value)
        || (value.starts_with('.') || is_place && !value.is_empty() && !value.starts_with('-'))
            && path_is_usable(&whole)
        || (value.contains('/') || is_database(&whole)) && whole.exists();
    (Vec::from_iter(is_path.then_some(whole)), true)
}

/// Libraries differ on whether `sqlite:///a` is absolute, so the one that can be meant is taken.
fn path_in_url(value: &str, base: &Path) -> Option<PathBuf> {
    let scheme = FILE_SCHEMES.iter().find(|scheme| value.starts_with(**scheme))?;
    let (driver, rest) = value[scheme.len()..].split_once(':')?;
    let rest =
        rest.split('?').next().filter(|_| driver.is_empty() || driver.starts_with(['+', '3']))?;
    let decoded: String = url::form_urlencoded::parse(
        rest.replace('+', "%2B").replace('&', "%26").replace('=', "%3D").as_bytes(),
    )
    .map(|it| it.0)
    .collect();
    let path = Some(decoded.trim_start_matches('/'))
        .filter(|path| !path.is_empty() && !path.contains(":memory:"))?;
    let (absolute, relative) =
        (anchored(path.as_ref(), "/".as_ref()), anchored(path.as_ref(), base));
    let is_absolute = rest.starts_with("////")
        || absolute.exists()
        || !relative.exists() && path.contains('/') && path_is_usable(&absolute);
    Some(if is_absolute && rest.starts_with('/') { absolute } else { relative })
}
