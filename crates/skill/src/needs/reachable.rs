//! All the code of a skill that one script can get to, through imports and started scripts.

use std::collections::{HashMap, VecDeque};

use super::declared::{Ecosystem, installs};
use super::{Evidence, Requirement, Survey, local};
use crate::facts::Certainty::{self, Always, Optional, Sometimes};
use crate::facts::{Facts, Kind, LARGEST, Mention, Name};
use crate::{PackagePath, Runtime, Script};

/// Budgets for one script: the mentions that are followed, and the bytes that are parsed.
const MOST_MENTIONS: usize = 10_000;
const MOST_BYTES: usize = 4 << 20;

/// A file, a function or class in it, or a program that is written out in it.
#[derive(Clone)]
pub(super) struct Code<'s> {
    pub path: &'s PackagePath,
    /// The script whose process this runs in.
    pub entry: &'s PackagePath,
    pub runtime: Runtime,
    pub facts: &'s Facts,
    pub certainty: Certainty,
    /// Its process has added folders to the import path.
    pub searches_widely: bool,
}

impl Code<'_> {
    pub fn is_javascript(&self) -> bool {
        self.runtime.is_javascript()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Seen<'s> {
    pub code: &'s Code<'s>,
    pub mention: &'s Mention,
    pub certainty: Certainty,
}

impl Seen<'_> {
    pub fn evidence(&self, reason: String) -> Evidence {
        Evidence::at(self.code.path, self.mention.line, reason)
    }
}

#[derive(Default)]
pub(super) struct ReachableCode<'s> {
    pub code: Vec<Code<'s>>,
    /// The imports that no file of the skill answers, each with the index of its code.
    foreign: Vec<(usize, &'s Mention)>,
    /// An import that Bun can follow and Node cannot.
    pub only_bun: Option<Evidence>,
}

impl<'s> ReachableCode<'s> {
    fn seen(&'s self, code: &'s Code<'s>, mention: &'s Mention) -> Seen<'s> {
        Seen { code, mention, certainty: code.certainty.min(mention.certainty) }
    }

    pub fn mentions(&'s self) -> impl Iterator<Item = Seen<'s>> {
        let of =
            move |code: &'s Code<'s>| code.facts.mentions.iter().map(move |it| self.seen(code, it));
        self.code.iter().flat_map(of)
    }

    pub fn all(&'s self, kind: Kind) -> impl Iterator<Item = Seen<'s>> {
        self.mentions().filter(move |seen| seen.mention.kind == kind)
    }

    /// The imports from outside the skill that the script cannot do without.
    pub fn imports(&'s self) -> impl Iterator<Item = Seen<'s>> {
        let all = self.foreign.iter().map(|(index, import)| self.seen(&self.code[*index], import));
        all.filter(|seen| seen.certainty > Optional)
    }

    pub fn launches_python(&'s self) -> bool {
        self.all(Kind::PythonLaunch).any(|seen| seen.certainty > Optional)
    }

    pub fn syntax_error(&self) -> Option<Evidence> {
        // Code in a shell script's string is parsed before the shell has filled it in.
        let is_file = |code: &&Code<'_>| {
            code.path.extension() == Some("py") || std::ptr::eq(*code, &self.code[0])
        };
        self.code.iter().filter(|code| code.certainty == Always).filter(is_file).find_map(|code| {
            let (line, error) = code.facts.syntax_error.as_ref()?;
            Some(Evidence::at(
                code.path,
                *line,
                format!("has a syntax error: {}", crate::text::excerpt(error)),
            ))
        })
    }

    /// The first place where a folder outside the skill is put on Python's import path.
    pub fn path_outside(&'s self) -> Option<Seen<'s>> {
        self.mentions().find(|seen| {
            let depth = || seen.code.path.as_str().split('/').count();
            matches!(seen.mention.kind, Kind::ImportPath { levels } if levels > depth())
        })
    }

    /// What a script's own docstrings, comments and messages say to install.
    pub fn hints(&'s self, ecosystem: Ecosystem) -> Vec<Requirement> {
        let lines = self.all(Kind::Hint).take(100);
        let all =
            lines.flat_map(|it| installs(it.code.path, it.mention.line, &it.mention.name, true));
        all.filter_map(|install| install.package(ecosystem).cloned()).collect()
    }
}

pub(super) fn from<'s>(survey: &'s Survey<'_>, script: &Script<'_>) -> ReachableCode<'s> {
    let mut walk = Walk {
        survey,
        reachable: ReachableCode::default(),
        places: HashMap::new(),
        ahead: VecDeque::new(),
        used: HashMap::new(),
        parts: HashMap::new(),
        mentions: 0,
        bytes: 0,
    };
    let Some(path) = survey.file("", script.path.as_str()) else { return walk.reachable };
    walk.start(path, script.runtime.clone(), Always);
    walk.finish();
    // What nothing names may still be reached by reflection, but only the script's own is counted.
    if let Some(entry) = walk.reachable.code.first().cloned() {
        for (name, facts) in &entry.facts.parts {
            if !walk.used.contains_key(name) {
                walk.add(Code { facts, certainty: Sometimes, ..entry.clone() });
            }
        }
    }
    walk.finish();
    walk.reachable
}

struct Walk<'s, 'a> {
    survey: &'s Survey<'a>,
    reachable: ReachableCode<'s>,
    places: HashMap<*const Facts, usize>,
    /// Code to follow, and whether this is the first time. It is again when it becomes surer.
    ahead: VecDeque<(usize, bool)>,
    /// Names stand for their definitions across all files, so the walk errs towards reaching.
    used: HashMap<Name, Certainty>,
    parts: HashMap<Name, Vec<Code<'s>>>,
    mentions: usize,
    bytes: usize,
}

impl<'s> Walk<'s, '_> {
    fn start(&mut self, path: &'s PackagePath, runtime: Runtime, certainty: Certainty) {
        let Some(facts) = self.facts(path, &runtime) else { return };
        self.run(Code { path, entry: path, runtime, facts, certainty, searches_widely: false });
    }

    fn run(&mut self, code: Code<'s>) {
        let code = Code { searches_widely: code.facts.alters_import_path, ..code };
        self.add(code.clone());
        let main = Name::of("__main__");
        for (_, facts) in code.facts.parts.iter().filter(|(name, _)| *name == main) {
            self.add(Code { facts, ..code.clone() });
        }
    }

    fn facts(&mut self, path: &PackagePath, runtime: &Runtime) -> Option<&'s Facts> {
        let facts = (self.bytes < MOST_BYTES).then(|| self.survey.facts(path, runtime))?;
        if !self.places.contains_key(&std::ptr::from_ref(facts)) {
            self.bytes += self.survey.package.files[path].content.len().min(LARGEST);
        }
        Some(facts)
    }

    fn add(&mut self, code: Code<'s>) {
        self.mentions += 1;
        let next = self.reachable.code.len();
        let index = *self.places.entry(code.facts).or_insert(next);
        if index == next {
            self.reachable.code.push(code);
        } else if self.reachable.code[index].certainty < code.certainty {
            self.reachable.code[index].certainty = code.certainty;
        } else {
            return;
        }
        self.ahead.push_back((index, index == next));
    }

    fn finish(&mut self) {
        while self.mentions < MOST_MENTIONS
            && let Some((index, is_first)) = self.ahead.pop_front()
        {
            self.follow(index, is_first);
        }
        // Code past the budget is left out, so that what reads the result is bounded too.
        let unread = self.ahead.drain(..).filter(|(_, is_first)| *is_first).map(|(index, _)| index);
        if let Some(first) = unread.min() {
            self.reachable.code.truncate(first);
            self.places.retain(|_, index| *index < first);
        }
    }

    fn follow(&mut self, index: usize, is_first: bool) {
        let code = self.reachable.code[index].clone();
        self.mentions += code.facts.mentions.len();
        for mention in &code.facts.mentions {
            let certainty = code.certainty.min(mention.certainty);
            match mention.kind {
                Kind::Import => match local::imported(self.survey, &code, mention) {
                    Some(paths) => paths.into_iter().for_each(|it| self.load(&code, mention, it)),
                    None if is_first => self.reachable.foreign.push((index, mention)),
                    None => {}
                },
                Kind::Start | Kind::Call => {
                    if let Some(script) = local::started(self.survey, &code, &mention.name) {
                        self.start(script.path, script.runtime, certainty);
                    }
                }
                _ => {}
            }
        }
        for (runtime, certainty, facts) in &code.facts.embedded {
            let certainty = code.certainty.min(*certainty);
            self.run(Code { runtime: runtime.clone(), facts, certainty, ..code.clone() });
        }
        for (name, facts) in &code.facts.parts {
            let part = Code { facts, ..code.clone() };
            if let Some(certainty) = self.used.get(name) {
                self.add(Code { certainty: code.certainty.min(*certainty), ..part.clone() });
            }
            self.parts.entry(*name).or_default().push(part);
        }
        for (name, certainty) in &code.facts.uses {
            let certainty = code.certainty.min(*certainty);
            if self.used.get(name) < Some(&certainty) {
                self.used.insert(*name, certainty);
                for part in self.parts.get(name).cloned().unwrap_or_default() {
                    self.add(Code { certainty: part.certainty.min(certainty), ..part });
                }
            }
        }
    }

    fn load(&mut self, from: &Code<'s>, import: &Mention, path: &'s PackagePath) {
        let Some(facts) = self.facts(path, &from.runtime) else { return };
        let certainty = from.certainty.min(import.certainty);
        if from.runtime == Runtime::Node && self.reachable.only_bun.is_none() {
            let reason = local::beyond_node(from, import, path, facts);
            self.reachable.only_bun =
                reason.map(|reason| Evidence::at(from.path, import.line, reason));
        }
        let searches_widely = from.searches_widely || facts.alters_import_path;
        self.add(Code { path, facts, certainty, searches_widely, ..from.clone() });
    }
}
