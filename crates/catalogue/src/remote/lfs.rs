//! Fetches the content behind Git LFS pointers, with its batch API.

use std::collections::HashMap;
use std::path::PathBuf;

use bytes::Bytes;
use hyper::Request;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use serde_json::{Value, json};
use skillpen_policy::Error;
use skillpen_skill::{LfsPointer, format_size};
use url::Url;

use super::download::Login;
use super::repository::Module;
use super::{Fetcher, NamedBy};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
/// The most that GitHub takes at once.
const BATCH: usize = 100;
const LONGEST_ANSWER: u64 = 4 << 20;
const FIX: &str = "Run `git lfs pull` in a checkout, and add that folder.";

impl Fetcher<'_> {
    /// For each path, the file that holds its content.
    pub(super) async fn large_files(
        &mut self,
        module: &Module,
        pointers: Vec<(String, LfsPointer)>,
    ) -> Vec<(String, Result<PathBuf, Error>)> {
        let (most, mut files) = (self.limits().file_bytes, Vec::new());
        let (fitting, too_large): (Vec<_>, Vec<_>) =
            pointers.into_iter().partition(|(_, pointer)| pointer.size <= most);
        for (path, pointer) in too_large {
            let (size, most) = (format_size(pointer.size), format_size(most));
            let message = format!("its content is {size}, past the limit of {most} for a file");
            files.push((
                path,
                Err(Error::too_much(message, "Raise limits.skill_file_size in the settings.")),
            ));
        }
        for batch in fitting.chunks(BATCH) {
            self.caller.progress(&format!("fetching {} file(s) from Git LFS", batch.len()));
            let objects = self.objects(module, batch).await;
            for (path, pointer) in batch {
                let content = match &objects {
                    Ok(objects) => {
                        self.object(
                            module,
                            pointer,
                            objects.get(&pointer.oid).unwrap_or(&Value::Null),
                        )
                        .await
                    }
                    Err(error) => Err(error.clone().with_hint(FIX)),
                };
                files.push((path.clone(), content));
            }
        }
        files
    }

    /// What the server says of each, by its hash. `.lfsconfig` is not followed to another server.
    async fn objects(
        &mut self,
        module: &Module,
        batch: &[(String, LfsPointer)],
    ) -> Result<HashMap<String, Value>, Error> {
        let mut url = module.url.clone();
        let repository = module.url.path().trim_end_matches('/').trim_end_matches(".git");
        url.set_path(&format!("{repository}.git/info/lfs/objects/batch"));
        let objects: Vec<_> =
            batch.iter().map(|(_, one)| json!({ "oid": one.oid, "size": one.size })).collect();
        let body = json!({ "operation": "download", "transfers": ["basic"], "objects": objects });
        let request =
            Request::post("/").header(ACCEPT, MEDIA_TYPE).header(CONTENT_TYPE, MEDIA_TYPE);
        let request = request.body(body.to_string().into()).map_err(Error::internal)?;
        let answer = self
            .download(&url, request, login_for(module, &url), module.by, LONGEST_ANSWER)
            .await?;
        let answer = std::fs::read(answer.path).map_err(Error::internal)?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        let objects = answer["objects"].as_array().into_iter().flatten();
        Ok(objects
            .filter_map(|object| Some((object["oid"].as_str()?.to_owned(), object.clone())))
            .collect())
    }

    async fn object(
        &mut self,
        module: &Module,
        pointer: &LfsPointer,
        object: &Value,
    ) -> Result<PathBuf, Error> {
        let action = &object["actions"]["download"];
        let Some(url) = action["href"].as_str().and_then(|href| Url::parse(href).ok()) else {
            let reason = object["error"]["message"].as_str().unwrap_or("it gave no link");
            return Err(Error::not_found(
                format!("the server does not give its content: {reason:.200}"),
                FIX,
            ));
        };
        let mut request = Request::builder();
        for (name, value) in action["header"].as_object().into_iter().flatten() {
            request = request.header(name, value.as_str().unwrap_or_default());
        }
        let unusable = |_| Error::not_found("the server's link has a faulty header", FIX);
        let request = request.body(Bytes::new()).map_err(unusable)?;
        // Some servers repeat the login that they were sent, and that has been masked on its way here.
        let has_own = request
            .headers()
            .get(AUTHORIZATION)
            .is_some_and(|value| !value.as_bytes().starts_with(b"Basic "));
        let login = if has_own { Login::None } else { login_for(module, &url) };
        let download = self.download(&url, request, login, module.by, pointer.size).await;
        let download = download.map_err(|error| error.with_hint(FIX))?;
        download.verify(&pointer.oid).map(|()| download.path)
    }
}

fn login_for(module: &Module, url: &Url) -> Login {
    let is_named = module.by == NamedBy::Caller && url.origin() == module.url.origin();
    if is_named { Login::Password } else { Login::None }
}
