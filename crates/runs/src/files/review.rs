//! `changes`, `undo` and `apply`.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use skillpen_policy::{Error, ErrorKind, Principal};
use skillpen_project::{About, Action, Change, enclosing_project};
use skillpen_runner::FileReport;

use super::report::{Reporter, dropped_notice, short_id};
use super::{Projects, real_path};

/// What a person means to do with a run.
pub struct Review {
    pub current_folder: PathBuf,
    /// Its id or the end of it. `None` is the last run in this project that the action fits.
    pub run: Option<String>,
    pub paths: Vec<PathBuf>,
}

#[derive(Debug, Serialize)]
pub struct RunChanges {
    pub execution_id: String,
    /// The short name that commands take.
    pub run: String,
    pub command: String,
    pub time: Timestamp,
    pub project: String,
    pub files: Vec<FileReport>,
    /// What `undo` or `apply` leaves as it is.
    pub skipped: Vec<Skipped>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// The other runs in this project that have held changes.
    pub also_held: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Skipped {
    pub path: String,
    pub reason: String,
}

impl Projects {
    /// Completes what a crash left half written, and says so.
    pub fn recover_changes(&self) -> Vec<String> {
        match self.history().recover() {
            Ok(records) => {
                let said = records.iter().map(|record| {
                    let (id, root) = (short_id(&record.about.id), record.about.root.display());
                    format!("Writing to {root} was interrupted, and has now been completed. See: skillpen changes {id}")
                });
                said.collect()
            }
            Err(error) => vec![format!(
                "An interrupted write to a project could not be completed yet: {error}"
            )],
        }
    }

    /// Removes the undo data that is past its limits, and says if any went before its time.
    pub fn prune_changes(&self) -> Result<Option<String>, Error> {
        Ok(dropped_notice(&self.history().prune().map_err(Error::internal)?))
    }

    pub fn has_run(&self, name: &str) -> bool {
        self.history().runs().any(|run| is_called(&run, name))
    }

    /// `None` if no run has changed anything in this project.
    pub fn changes(&self, review: &Review, with_diff: bool) -> Result<Option<RunChanges>, Error> {
        let Some(run) = self.find_run(review, |_| true)? else { return Ok(None) };
        let history = self.history();
        let record = history.load(&run.id).map_err(Error::internal)?;
        let mut report = self.run_changes(review, &run, &record.changes, Vec::new());
        let reporter = Reporter { root: &run.root, here: &review.current_folder };
        let shown = record.changes.iter().filter(|change| change.git.is_none());
        report.diff = with_diff.then(|| {
            shown.map(|it| history.diff(&run.id, it, &reporter.shown(&it.path))).collect()
        });
        Ok(Some(report))
    }

    /// What [`Self::carry_out`] would do.
    pub fn plan_review(&self, review: &Review, action: Action) -> Result<RunChanges, Error> {
        let (run, paths) = self.run_for(review, action)?;
        let plan = self.history().plan(&run.id, action, &paths).map_err(Error::internal)?;
        let planned = plan
            .changes
            .iter()
            .map(|change| &change.path)
            .chain(plan.skipped.iter().map(|it| &it.0));
        if let Some(path) =
            paths.iter().find(|path| !planned.clone().any(|it| it.starts_with(path)))
        {
            return Err(Error::not_found(
                format!("the run {} has no such change to {}", short_id(&run.id), path.display()),
                "`skillpen changes` lists its paths.",
            ));
        }
        Ok(self.run_changes(review, &run, &plan.changes, plan.skipped))
    }

    pub fn carry_out(
        &self,
        who: &Principal,
        review: &Review,
        action: Action,
    ) -> Result<RunChanges, Error> {
        let (run, paths) = self.run_for(review, action)?;
        let done = self.history().carry_out(&run.id, action, &paths).map_err(|error| {
            Error::new(
                ErrorKind::Internal,
                error.to_string(),
                "Nothing is lost. Remove the cause, and try again.",
            )
        })?;
        let name = match action {
            Action::Undo => "changes.undo",
            Action::Apply => "changes.apply",
            Action::Discard => "changes.discard",
        };
        self.policy.record(
            who,
            name,
            &run.id,
            "succeeded",
            json!({ "changes": done.changes.len() }),
        );
        Ok(self.run_changes(review, &run, &done.changes, done.skipped))
    }

    fn run_for(&self, review: &Review, action: Action) -> Result<(About, Vec<PathBuf>), Error> {
        let fits =
            |run: &About| if action == Action::Undo { run.applied > 0 } else { run.held > 0 };
        let run = self.find_run(review, fits)?.ok_or_else(|| {
            let what = if action == Action::Undo { "changes to take back" } else { "held changes" };
            Error::not_found(
                format!("no run in this project has {what}"),
                "Change to the folder that the script ran in, or name the run.",
            )
        })?;
        // The last part may be a link that the run changed.
        let real = |given: &PathBuf| {
            let path = review.current_folder.join(given);
            path.parent()
                .zip(path.file_name())
                .map_or_else(|| real_path(&path), |(above, name)| real_path(above).join(name))
        };
        Ok((run, review.paths.iter().map(real).collect()))
    }

    fn find_run(
        &self,
        review: &Review,
        fits: impl Fn(&About) -> bool,
    ) -> Result<Option<About>, Error> {
        let Some(name) = &review.run else {
            return self.runs_at(&review.current_folder).find(fits).map(unless_dropped).transpose();
        };
        let days = self.policy.limits().keep_undo.as_secs() / 86_400;
        let found = self.history().runs().find(|run| is_called(run, name)).ok_or_else(|| {
            Error::not_found(format!("there is no record of a run `{name}`"),
                format!("A run that changed nothing has none, and others are kept for {days} days. Leave it out for the last run."),
            )
        })?;
        unless_dropped(found).map(Some)
    }

    fn runs_at(&self, here: &Path) -> impl Iterator<Item = About> {
        let here = real_path(here);
        let project = enclosing_project(&here, &self.bounds()).unwrap_or(here.clone());
        let runs: Vec<_> = self.history().runs().collect();
        runs.into_iter().filter(move |run| {
            run.started_in == here
                || run.root == project
                || here.starts_with(&run.root) && run.root.starts_with(&project)
        })
    }

    fn run_changes(
        &self,
        review: &Review,
        run: &About,
        changes: &[Change],
        skipped: Vec<(PathBuf, String)>,
    ) -> RunChanges {
        let reporter = Reporter { root: &run.root, here: &review.current_folder };
        let others = self.runs_at(&run.root).filter(|other| other.held > 0 && other.id != run.id);
        RunChanges {
            execution_id: run.id.clone(),
            run: short_id(&run.id).to_owned(),
            command: run.command.clone(),
            time: run.time,
            project: run.root.to_string_lossy().into_owned(),
            files: reporter.files(changes),
            skipped: skipped
                .into_iter()
                .map(|(path, reason)| Skipped { path: reporter.shown(&path), reason })
                .collect(),
            diff: None,
            also_held: others.map(|other| short_id(&other.id).to_owned()).collect(),
        }
    }
}

fn unless_dropped(run: About) -> Result<About, Error> {
    if !run.is_dropped {
        return Ok(run);
    }
    Err(Error::not_found(
        format!(
            "the record of the run {} was dropped, because the undo data passed limits.undo_size",
            short_id(&run.id)
        ),
        "It cannot be brought back. To keep more runs from now on, raise that setting.",
    ))
}

fn is_called(run: &About, name: &str) -> bool {
    name.len() >= 8 && run.id.ends_with(name)
}
