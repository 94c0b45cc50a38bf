use std::process::ExitCode;

use skillpen_chat::CostReport;
use skillpen_policy::Error;

use super::{Choices, with_maintenance};
use crate::context::Context;
use crate::output;
use crate::wiring;

pub fn context(context: &Context, choices: &Choices) -> Result<ExitCode, Error> {
    let (service, who) = (choices.service(context)?, wiring::operator());
    let report = with_maintenance(&service, async {
        let change = choices.change(&service, &who).await?;
        service.chat.context_cost(&who, choices.conversation.as_deref(), change).await
    })?;
    Ok(context.show(&report, lines(&report)))
}

pub(super) fn lines(report: &CostReport) -> Vec<String> {
    let rows = report.items.iter().map(|cost| {
        let note = match cost.tools {
            _ if !cost.enabled => "not enabled".to_owned(),
            0 => String::new(),
            1 => "1 tool".to_owned(),
            count => format!("{count} tools"),
        };
        [cost.kind.to_owned(), cost.name.clone(), format!("{:>6}", cost.tokens), note]
    });
    let mut lines = output::table(["KIND", "NAME", "TOKENS", ""], rows);
    lines.push(format!(
        "What is enabled adds about {} tokens to every request.",
        report.total_tokens
    ));
    lines.extend(
        (report.history_tokens > 0)
            .then(|| format!("The messages so far take about {}.", report.history_tokens)),
    );
    lines.extend(report.notices.iter().cloned());
    lines
}
