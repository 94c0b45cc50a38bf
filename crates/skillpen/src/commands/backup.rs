use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use skillpen_policy::{Error, listed};
use skillpen_store::Contents;

use crate::context::Context;
use crate::output;
use crate::wiring;

#[derive(Args)]
#[command(after_help = "A backup holds the key, and so every secret. Keep it as safe as those.")]
pub struct Backup {
    /// The .tar.gz to write, or - for stdout
    file: PathBuf,
}

#[derive(Args)]
pub struct Restore {
    /// What `backup` wrote, or - for stdin
    file: PathBuf,
    /// Discard the data that this installation has
    #[arg(long)]
    replace: bool,
}

pub fn back_up(context: &Context, Backup { file }: &Backup) -> Result<ExitCode, Error> {
    let (service, who) = (context.service()?, wiring::operator());
    let write = |output: Box<dyn io::Write + '_>| {
        let making = service.back_up(&who, BufWriter::new(output));
        wiring::serve_on_threads(wiring::then_leave(&service, making)).inspect(|contents| {
            if !contents.left_out.is_empty() {
                output::say(&format!("The backup leaves out {}.", listed(&contents.left_out)));
            }
            contents.notices.iter().for_each(|notice| output::say(notice));
        })
    };
    if file == Path::new("-") {
        if context.json || io::stdout().is_terminal() {
            return Err(Error::invalid(
                "stdout cannot take a backup",
                "Give a file, or redirect it without --json.",
            ));
        }
        output::say(&format!("Backed up {}.", in_words(&write(Box::new(io::stdout()))?)));
        return Ok(ExitCode::SUCCESS);
    }
    let unwritable = |error: io::Error| {
        Error::invalid(
            format!("{} cannot be written: {error}", file.display()),
            "Give a file in a folder that exists.",
        )
    };
    if file.exists() && !file.is_file() {
        return Err(unwritable(io::Error::other("it is not a regular file")));
    }
    // An earlier backup of that name stays until this one is whole.
    let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let draft = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?;
    let contents = write(Box::new(draft.as_file()))?;
    draft.as_file().sync_all().map_err(unwritable)?;
    draft.persist(file).map_err(|failure| unwritable(failure.error))?;
    let line = format!("Backed up {} to {}.", in_words(&contents), file.display());
    Ok(context.show(&contents, [line]))
}

pub fn restore(context: &Context, Restore { file, replace }: &Restore) -> Result<ExitCode, Error> {
    let (service, who) = (context.service()?, wiring::operator());
    let input: Box<dyn Read> = match file == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(file).map_err(|error| {
            Error::invalid(
                format!("{} cannot be read: {error}", file.display()),
                "Give a file that `skillpen backup` wrote.",
            )
        })?),
    };
    let restoring = wiring::then_leave(&service, service.restore(&who, input, *replace));
    let contents = wiring::serve_on_threads(restoring)?;
    contents.notices.iter().for_each(|notice| output::say(notice));
    Ok(context.show(&contents, [format!("Restored {}.", in_words(&contents))]))
}

fn in_words(
    Contents { skills, sessions, conversations, audit_records, files, .. }: &Contents,
) -> String {
    format!(
        "{skills} skill(s), {sessions} session(s), {conversations} conversation(s), {audit_records} audit record(s) and {files} file(s)"
    )
}
