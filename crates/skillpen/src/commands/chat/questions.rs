//! Asks the person at the terminal to approve an install or to fill in a server's form.

use rustyline::{Behavior, Config, DefaultEditor};
use serde_json::{Map, Value, json};
use skillpen_chat::{Question, Response};

use crate::{output, terminal};

pub(super) async fn put(question: &Question) -> Response {
    if let Some(server) = &question.server {
        output::say(&format!("The server `{server}` asks:"));
    }
    for line in question.message.lines().chain(question.url.as_deref()) {
        output::say(&format!("  {line}"));
    }
    if terminal::keyboard().is_none() {
        output::say(if question.server.is_some() {
            "There is no terminal to answer at."
        } else {
            "Add --yes to approve that."
        });
        return Response::Cancel;
    }
    let question = question.clone();
    let answer = tokio::task::spawn_blocking(move || ask(&question)).await;
    answer.ok().flatten().unwrap_or(Response::Cancel)
}

/// `None` after Ctrl-C or Ctrl-D.
fn ask(question: &Question) -> Option<Response> {
    let mut editor =
        DefaultEditor::with_config(Config::builder().behavior(Behavior::PreferTerm).build())
            .ok()?;
    let proposal = match &*question.kind {
        "install" => "Install? [y/N] ",
        "url" => "Will you open that page? [y/N] ",
        _ => "Answer it? [y/N] ",
    };
    if !is_yes(&editor.readline(proposal).ok()?) {
        return Some(Response::Decline);
    }
    let Some(schema) = &question.schema else { return Some(Response::Accept { content: None }) };
    let mut content = Map::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        field["description"].as_str().inspect(|text| output::say(&format!("  {text}")));
        let title = field["title"].as_str().unwrap_or(name);
        let prompt = output::printable(&format!("{title} ({}): ", expected(field)));
        loop {
            let typed = editor.readline(&prompt).ok()?;
            match if typed.trim().is_empty() {
                field.get("default").cloned()
            } else {
                value_of(field, typed.trim())
            } {
                Some(value) => drop(content.insert(name.clone(), value)),
                None if typed.trim().is_empty() && !is_required => {}
                None => continue,
            }
            break;
        }
    }
    Some(Response::Accept { content: Some(content) })
}

fn is_yes(typed: &str) -> bool {
    ["y", "yes", "true"].contains(&&*typed.trim().to_lowercase())
}

fn choices(field: &Value) -> Vec<&str> {
    let listed =
        ["enum", "oneOf", "anyOf"].into_iter().filter_map(|key| field[key].as_array()).flatten();
    listed.filter_map(|choice| choice.as_str().or(choice["const"].as_str())).collect()
}

fn expected(field: &Value) -> String {
    match (field["type"].as_str(), &choices(field)[..]) {
        (Some("boolean"), _) => "y or n".into(),
        (Some("array"), _) => {
            format!("any of {}, with commas", choices(&field["items"]).join(", "))
        }
        (Some("integer" | "number"), _) => "a number".into(),
        (_, []) => "text".into(),
        (_, choices) => choices.join(", "),
    }
}

/// `None` if it does not fit.
fn value_of(field: &Value, typed: &str) -> Option<Value> {
    match (field["type"].as_str(), &choices(field)[..]) {
        (Some("boolean"), _) => (is_yes(typed)
            || ["n", "no", "false"].contains(&&*typed.to_lowercase()))
        .then(|| is_yes(typed).into()),
        (Some("integer"), _) => typed.parse::<i64>().ok().map(Value::from),
        (Some("number"), _) => typed.parse().ok().filter(Value::is_number),
        (Some("array"), _) => {
            typed.split(',').map(|item| value_of(&field["items"], item.trim())).collect()
        }
        (_, []) => Some(typed.into()),
        (_, choices) => choices
            .iter()
            .find(|choice| choice.eq_ignore_ascii_case(typed))
            .map(|choice| json!(choice)),
    }
}
