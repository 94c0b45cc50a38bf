//! What programs do with the files that they are given.

use skillpen_skill::Words;

/// They run no file that they are given, and do the same in a sandbox as outside.
pub(super) const TEXT_TOOLS: Words = Words(
    ": [ true false test echo printf pwd exit return break continue shift wait sleep unset date
    cat tac nl head tail less more wc sort uniq cut tr paste join comm column fold fmt rev seq tee
    grep egrep fgrep sed awk gawk diff cmp jq base64 xxd od hexdump strings iconv
    md5sum sha1sum sha256sum sha512sum shasum ls find stat file du basename dirname realpath readlink
    cp mv rm rmdir mkdir ln touch chmod mktemp tar zip unzip gzip gunzip zcat",
);

/// They run no file that they are given either, but need the host.
pub(super) const HOST_TOOLS: Words = Words(
    "git gh glab curl wget scp rsync chown install patch which type whereis hash man tree rg ag fd bat eza yq
    code cursor vi vim nvim nano emacs open xdg-open pbcopy xclip kill pkill pgrep ps lsof df uname whoami id
    printenv dos2unix shellcheck shfmt ruff black isort flake8 pyflakes markdownlint yamllint cloc tokei
    apply_patch skills skills-ref brew apt apt-get dnf",
);

/// Python's own modules that only read the files they are given.
pub(super) const READING_MODULES: Words =
    Words("json.tool py_compile compileall ast tokenize zipfile");

/// They run the command that follows, and can go on doing so outside the sandbox. Each has its
/// options that take a value, and its number of operands.
pub(super) const WRAPPERS: [(&str, Words, usize); 13] = [
    ("env", Words("-u --unset -C --chdir"), 0),
    ("time", Words("-f -o"), 0),
    ("timeout", Words("-k -s --kill-after --signal"), 1),
    ("nice", Words("-n"), 0),
    ("nohup", Words(""), 0),
    ("setsid", Words(""), 0),
    ("stdbuf", Words("-i -o -e"), 0),
    ("command", Words(""), 0),
    ("builtin", Words(""), 0),
    ("exec", Words("-a"), 0),
    ("xargs", Words("-I -n -P -d -L -s -a -E"), 0),
    ("caffeinate", Words("-t -w"), 0),
    ("!", Words(""), 0),
];

/// They install packages for the command that follows. In a sandbox, skillpen does that instead.
pub(super) const LAUNCHERS: [&[&str]; 17] = [
    &["uv", "run"],
    &["uv", "tool", "run"],
    &["uvx"],
    &["pipx", "run"],
    &["poetry", "run"],
    &["pipenv", "run"],
    &["pdm", "run"],
    &["conda", "run"],
    &["mamba", "run"],
    &["micromamba", "run"],
    &["npx"],
    &["bunx"],
    &["bun", "x"],
    &["npm", "exec"],
    &["pnpm", "exec"],
    &["pnpm", "dlx"],
    &["yarn", "dlx"],
];

pub(super) const LAUNCHER_VALUES: Words = Words(
    "--with -w --with-requirements --with-editable --python -p --project --directory --from --spec --package
    --extra --group --env-file --index --index-url --prefix -n --name",
);

pub(super) const INSTALLERS: Words = Words("pip pip3 uv npm pnpm yarn bun poetry pipenv bundle");
pub(super) const INSTALL_VERBS: Words = Words("install i ci add sync venv");

/// Other programs that take a script, or code after an option.
pub(super) const INTERPRETERS: Words =
    Words("tsx ts-node deno perl php lua Rscript pwsh julia python2");

/// Options that change nothing about a script in a sandbox.
pub(super) const PLAIN_OPTIONS: Words = Words(
    "-u -B -E -s -- -A -File -NoProfile --no-warnings --experimental-strip-types --enable-source-maps",
);

pub(super) const CODE_EXTENSIONS: Words = Words(
    "py pyc pyz ipynb js mjs cjs jsx ts mts cts tsx sh bash zsh rb pl php lua r ps1 jl go rs java jar
    awk sed mk so node wasm applescript scpt",
);

/// Build tools run what these say.
pub(super) const CODE_FILES: Words = Words("Makefile makefile justfile Rakefile package.json");

/// Every program obeys these, skillpen too.
pub(super) const PROGRAM_VARIABLES: Words =
    Words("PATH LD_PRELOAD LD_LIBRARY_PATH DYLD_INSERT_LIBRARIES BASH_ENV ENV NODE_OPTIONS");

/// An interpreter finds modules by these.
pub(super) const MODULE_VARIABLES: Words = Words("PYTHONPATH NODE_PATH RUBYLIB PERL5LIB");
