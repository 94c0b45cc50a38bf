//! Reads the subagents' files, afresh for each turn, so that an author sees an edit at once.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use skillpen_agent::Subagent;
use skillpen_skill::Header;

use crate::Chat;

const LARGEST: u64 = 256 << 10;
const MOST: usize = 500;
const DEEPEST: usize = 3;

impl Chat {
    /// By name, with a line for each file that was left out.
    pub(super) fn subagents(&self) -> (BTreeMap<String, Subagent>, Vec<String>) {
        let (mut subagents, mut problems) = (BTreeMap::new(), Vec::new());
        subagents.insert(Subagent::GENERAL.to_owned(), Subagent::general());
        for folder in &self.settings.subagent_folders {
            let (mut files, mut names) = (Vec::new(), BTreeMap::new());
            gather(folder, DEEPEST, &mut files);
            if files.len() > MOST {
                problems.push(format!("Only the first {MOST} subagents of a folder are read."));
            }
            for path in files.iter().take(MOST) {
                let shown = path.strip_prefix(folder).unwrap_or(path).display().to_string();
                let read = read(path).and_then(|subagent| match names.get(&subagent.name) {
                    Some(first) => {
                        Err(format!("{first} has the name `{}` too. Rename one", subagent.name))
                    }
                    None => Ok(subagent),
                });
                match read {
                    Ok(subagent) => {
                        let texts = [&subagent.description, &subagent.instructions];
                        if texts.iter().any(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
                            problems.push(format!("{shown} is not UTF-8, so some characters are lost. Save it as UTF-8."));
                        }
                        names.insert(subagent.name.clone(), shown);
                        subagents.insert(subagent.name.clone(), subagent);
                    }
                    Err(problem) => {
                        problems.push(format!("The subagent in {shown} is left out: {problem}."))
                    }
                }
            }
        }
        (subagents, problems)
    }
}

fn gather(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
    names.sort();
    for name in names {
        let (path, name) = (folder.join(&name), name.to_string_lossy().to_lowercase());
        if name.starts_with('.') || name == "readme.md" || files.len() > MOST {
            continue;
        }
        if path.is_dir() && depth > 1 {
            gather(&path, depth - 1, files);
        } else if name.ends_with(".md") && path.is_file() {
            files.push(path);
        }
    }
}

fn read(path: &Path) -> Result<Subagent, String> {
    let mut bytes = Vec::new();
    let reading =
        fs::File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes));
    if reading.map_err(|error: io::Error| error.to_string())? as u64 > LARGEST {
        return Err("it is past the limit of 256 KiB".into());
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let (header, body) = Header::of_document(&bytes, &stem).map_err(|refusal| {
        let words = format!("{}. {}", refusal.message, refusal.fix.trim_end_matches('.'));
        words.replace("SKILL.md", "the file").replace("skill", "subagent")
    })?;
    let one_line = |text: &str, most| {
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        line[..line.floor_char_boundary(most)].to_owned()
    };
    let (name, description) = (one_line(&header.name, 64), one_line(&header.description, 1024));
    Ok(Subagent::new(name, description, &header.fields, body))
}
