//! Adds a file to a session without replacing another.

use std::io::{BufReader, Read, Seek};

use skillpen_policy::{Error, ErrorKind, Principal};
use skillpen_sandbox::FileAttributes;

use super::{SessionFile, Sessions};
use crate::work_path;

impl Sessions {
    /// If `data.csv` holds something else, the file becomes `data (2).csv`.
    pub async fn attach(
        &self,
        who: &Principal,
        name: &str,
        path: &str,
        (mut content, size): (impl Read + Seek + Send, u64),
        attributes: FileAttributes,
    ) -> Result<SessionFile, Error> {
        let session = self.open_session(who, name).await?;
        let (mut free, mut number) = (path.to_owned(), 1);
        loop {
            match session.file(&work_path(&free)?).await {
                Ok((other, entry)) => {
                    let is_same = entry.size() == size && bytes(other).eq(bytes(&mut content));
                    content.rewind().map_err(Error::internal)?;
                    if is_same {
                        break;
                    }
                }
                Err(error) if error.kind == ErrorKind::NotFound => break,
                Err(error) => return Err(error),
            }
            number += 1;
            free = numbered(path, number);
        }
        self.upload(who, name, &free, (content, size), attributes).await
    }
}

impl SessionFile {
    /// As in `data (2).csv`, for a copy whose own name is taken.
    pub fn numbered_path(&self, number: u32) -> String {
        numbered(&self.path, number)
    }
}

fn bytes(content: impl Read) -> impl Iterator<Item = u8> {
    BufReader::new(content).bytes().map_while(Result::ok)
}

fn numbered(path: &str, number: u32) -> String {
    let ending = std::path::Path::new(path).extension().map_or(0, |ending| ending.len() + 1);
    let (stem, ending) = path.split_at(path.len() - ending);
    format!("{stem} ({number}){ending}")
}
