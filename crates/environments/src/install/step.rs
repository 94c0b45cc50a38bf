//! One command of an installer, in a sandbox of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skillpen_egress::{Egress, HostNetwork, NetworkPolicy};
use skillpen_sandbox::{
    Command, Ending, HOME, Item, Limits, Mount, MountKind, Resource, SandboxError, SandboxSpec,
    Streams, WORKSPACE, supervise,
};
use skillpen_skill::format_size;

use super::Job;
use super::transcript::Transcript;
use crate::InstallError;
use crate::local_store::size_of_tree;
use crate::provision::SYSTEM_PATH;
use crate::registry::Access;
use crate::tool::Tool;

/// Where an environment is while its key is still unknown.
pub(super) const UNNAMED: &str = "/env/install";
const LINES_OF_REASON: usize = 24;

/// By an installer's own CA files and proxy. An install reads the certificates for each only once.
pub(super) type HostNetworks = Mutex<BTreeMap<(Vec<PathBuf>, Option<String>), Arc<HostNetwork>>>;

#[derive(Clone, Copy)]
pub(super) enum StepNetwork<'a> {
    Nothing,
    /// For a command that runs no package's code.
    Registries(&'a Access),
    Public,
}

#[derive(Clone)]
pub(super) struct Step<'a> {
    network: StepNetwork<'a>,
    /// The one folder of the host that it may write.
    writable: Mount,
    mounts: Vec<Mount>,
    search_path: Vec<String>,
    items: Vec<(String, Item)>,
    variables: BTreeMap<String, String>,
    folder: String,
    is_shown: bool,
}

/// What an installer said when it gave up.
pub(super) struct InstallerOutput(pub Vec<String>);

impl InstallerOutput {
    pub fn mentions(&self, words: &str) -> bool {
        self.0.iter().any(|line| line.contains(words))
    }

    pub fn reason(&self) -> String {
        let last = &self.0[self.0.len().saturating_sub(LINES_OF_REASON)..];
        format!("the installer said:\n{}", last.join("\n"))
    }

    pub fn about(self, what: &str) -> InstallError {
        InstallError::failed(what, self.reason())
    }
}

impl<'a> Step<'a> {
    pub fn new(network: StepNetwork<'a>, folder: PathBuf, inside: &str) -> Self {
        let variables =
            [("HOME", HOME), ("TMPDIR", "/tmp"), ("LC_CTYPE", "C.UTF-8"), ("NO_COLOR", "1")];
        Self {
            network,
            writable: Mount {
                source: folder,
                target: inside.into(),
                writable: true,
                kind: MountKind::Copied,
            },
            mounts: Vec::new(),
            search_path: Vec::new(),
            items: Vec::new(),
            variables: variables
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            folder: WORKSPACE.into(),
            is_shown: false,
        }
    }

    pub fn tool(mut self, tool: &Tool) -> Self {
        self.mounts.extend(tool.mounts());
        self.on_path(tool.folder())
    }

    pub fn on_path(mut self, folder: Option<&str>) -> Self {
        self.search_path.extend(folder.map(str::to_owned));
        self
    }

    /// Shows a path of the host read-only, if it is there.
    pub fn show_at(mut self, path: &Path, target: PathBuf) -> Self {
        self.mounts.extend(path.exists().then(|| Mount { target, ..Mount::in_place(path) }));
        self
    }

    pub fn show_part(self, tool: &Tool, part: &Path) -> Self {
        if tool.image.is_some() { self } else { self.show_at(part, part.into()) }
    }

    pub fn file(mut self, path: &str, text: String) -> Self {
        self.items.push((path.into(), Item::File { content: text.into(), executable: false }));
        self
    }

    pub fn variables(mut self, variables: &[(&str, &str)]) -> Self {
        self.variables.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        self
    }

    pub fn in_folder(self, folder: &str) -> Self {
        Self { folder: folder.into(), ..self }
    }

    /// Passes its output on as progress.
    pub fn shown(self) -> Self {
        Self { is_shown: true, ..self }
    }
}

impl Job<'_> {
    pub(super) async fn run(
        &self,
        step: &Step<'_>,
        words: &[&str],
    ) -> Result<Result<(), InstallerOutput>, InstallError> {
        let settings = &self.environments.settings;
        let limits = Limits {
            memory_bytes: settings.memory_bytes,
            processes: 1024,
            cpus: std::thread::available_parallelism().map_or(2.0, |cores| cores.get() as f64),
            scratch_bytes: settings.memory_bytes,
        };
        let mounts = step.mounts.iter().chain([&step.writable]).cloned().collect();
        let mut spec =
            SandboxSpec { items: step.items.clone(), mounts, ..SandboxSpec::empty(limits) };
        let mut variables = step.variables.clone();
        variables.insert(
            "PATH".into(),
            [step.search_path.as_slice(), &[SYSTEM_PATH.into()]].concat().join(":"),
        );
        let egress = self.connect(step.network, &mut spec, &mut variables)?;
        let command = Command {
            program: words[0].into(),
            args: words[1..].iter().map(Into::into).collect(),
            env: variables.into_iter().collect(),
            folder: step.folder.clone(),
            merge_output: true,
            ..Command::default()
        };

        let show = |line: &str| {
            if step.is_shown {
                self.say(&format!("  {}", line.trim_start()));
            }
        };
        let credentials = match step.network {
            StepNetwork::Registries(access) => &access.credentials[..],
            _ => &[],
        };
        let mut transcript = Transcript::new(&show, credentials);
        let streams = Streams {
            stdin: &mut tokio::io::empty(),
            stdout: &mut transcript,
            stderr: &mut tokio::io::sink(),
        };
        let sandbox = self.context.start(spec).await?;
        let overfull = grows_past(&step.writable.source, settings.size_bytes);
        let outcome =
            supervise(sandbox.as_ref(), &command, streams, settings.timeout, overfull).await;
        let refused = sandbox.receipt().refused_hosts;
        let has_ended =
            outcome.as_ref().is_ok_and(|outcome| matches!(outcome.ending, Ending::Exited(_)));
        let returned =
            if has_ended { sandbox.hand_back(settings.size_bytes).await } else { Ok(()) };
        sandbox.stop().await;

        let past = |what: &str, bytes, setting| InstallError::PastLimit {
            what: format!("its {what} limit of {}", format_size(bytes)),
            setting,
        };
        match returned {
            Err(SandboxError::Host(error)) if error.kind() == std::io::ErrorKind::FileTooLarge => {
                return Err(past("size", settings.size_bytes, "size"));
            }
            returned => returned?,
        }
        let mut lines = transcript.finish();
        match outcome?.ending {
            Ending::Cancelled => return Err(past("size", settings.size_bytes, "size")),
            _ if size_of_tree(&step.writable.source) > settings.size_bytes => {
                return Err(past("size", settings.size_bytes, "size"));
            }
            Ending::Exited(0) => return Ok(Ok(())),
            Ending::TimedOut | Ending::Exhausted(Resource::Cpu, _) => return Err(self.too_slow()),
            Ending::Exhausted(Resource::Memory | Resource::Scratch, _) => {
                return Err(past("memory", settings.memory_bytes, "memory"));
            }
            Ending::Lost(reason) => lines.push(reason),
            Ending::Exited(_) | Ending::Exhausted(Resource::Processes, _) => {}
        }
        lines.extend(egress.iter().flat_map(|egress| egress.problems()));
        if !refused.is_empty() {
            let rule = match step.network {
                StepNetwork::Registries(_) => "environments.download_hosts",
                _ => "a build reaches only public hosts, within environments.download_hosts",
            };
            lines.push(format!("skillpen refused {} ({rule})", refused.join(", ")));
        }
        Ok(Err(InstallerOutput(lines)))
    }

    fn connect(
        &self,
        network: StepNetwork<'_>,
        spec: &mut SandboxSpec,
        variables: &mut BTreeMap<String, String>,
    ) -> Result<Option<Arc<Egress>>, InstallError> {
        let hosts = self.environments.settings.download_hosts.clone();
        let (policy, host_network) = match network {
            StepNetwork::Nothing => return Ok(None),
            StepNetwork::Public => {
                (NetworkPolicy::builds(hosts), self.host_network(&Access::default())?)
            }
            StepNetwork::Registries(access) => {
                let mut policy = NetworkPolicy::downloads(hosts);
                for url in &access.registries {
                    if let Some((host, port)) = url.host_str().zip(url.port_or_known_default()) {
                        policy.allow(host, port)?;
                    }
                }
                (policy, self.host_network(access)?)
            }
        };
        let egress = Egress::new(policy, Vec::new(), host_network)?;
        variables.extend(egress.configure(spec)?);
        Ok(Some(egress))
    }

    fn host_network(&self, access: &Access) -> Result<Arc<HostNetwork>, InstallError> {
        let (mut known, key) =
            (self.networks.lock(), (access.ca_files.clone(), access.proxy.clone()));
        if let Some(network) = known.get(&key) {
            return Ok(network.clone());
        }
        let files = self.environments.host().ca_files().into_iter().chain(access.ca_files.clone());
        let network = BTreeSet::from_iter(files)
            .iter()
            .try_fold(HostNetwork::from_host(), |network, file| network.with_ca_file(file))?;
        let network = access.proxy.iter().fold(network, |network, url| network.with_proxy(url));
        Ok(known.entry(key).or_insert(Arc::new(network)).clone())
    }
}

async fn grows_past(folder: &Path, most: u64) {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let folder = folder.to_owned();
        let size = tokio::task::spawn_blocking(move || size_of_tree(&folder)).await;
        if size.is_ok_and(|size| size > most) {
            return;
        }
    }
}
