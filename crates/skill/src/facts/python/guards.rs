//! Whether a script carries on without something, judged by the code around its use.

use std::collections::HashSet;

use ruff_python_ast::statement_visitor::{StatementVisitor, walk_stmt};
use ruff_python_ast::{BoolOp, CmpOp, ExceptHandler, Expr, Stmt, StmtTry, UnaryOp};
use ruff_text_size::Ranged;

use super::callee;
use crate::facts::Certainty::{self, Always, Optional, Sometimes};
use crate::tables::{PYTHON_STANDARD, Words};

const STOPPERS: Words = Words("exit _exit quit die _die fail _fail fatal abort error_exit bail");

pub(super) struct Guards<'a> {
    source: &'a str,
    /// Names that stop the job when they are false or `None`.
    vital: HashSet<&'a str>,
}

impl<'a> Guards<'a> {
    pub fn of(source: &'a str, module: &'a [Stmt]) -> Self {
        let mut guards = Self { source, vital: HashSet::new() };
        guards.visit_body(module);
        guards
    }

    pub fn is_vital(&self, target: &Expr) -> bool {
        target.as_name_expr().is_some_and(|name| self.vital.contains(name.id.as_str()))
    }

    /// The start of some code, for searches that must not cost more when code nests.
    pub fn text(&self, code: &impl Ranged) -> &'a str {
        let text = &self.source[code.range()];
        &text[..text.floor_char_boundary(1000)]
    }

    /// How much the body of a `try` is needed, and how much its handlers are.
    pub fn of_try(&self, attempt: &StmtTry) -> (Certainty, Certainty) {
        let handlers = || attempt.handlers.iter().map(|ExceptHandler::ExceptHandler(it)| it);
        let catches = |kind: Option<&Expr>, names: [&str; 2]| {
            kind.is_some_and(|kind| names.iter().any(|name| self.text(kind).contains(name)))
        };
        // A wide handler around a whole job is there for other failures.
        let is_about_imports = attempt.body.len() <= 4 && attempt.body.iter().any(is_import);
        let handler = handlers().find(|handler| {
            let kind = handler.type_.as_deref();
            catches(kind, ["ImportError", "ModuleNotFoundError"])
                || is_about_imports && (kind.is_none() || catches(kind, ["Exception"; 2]))
        });
        let Some(handler) = handler else {
            let all_stop = handlers().all(|handler| stops(&handler.body));
            return (if all_stop { Always } else { Sometimes }, Sometimes);
        };
        let body = &handler.body;
        let words = self.text(handler).to_ascii_lowercase();
        let is_mild = ["optional", "skip", "warn", "fall"].iter().any(|word| words.contains(word));
        let complains = words.contains("install")
            && ["error:", "required", "\"error\"", "missing"].iter().any(|w| words.contains(w));
        let sets_vital_flag = body.iter().chain(&attempt.body).any(|statement| {
            statement.as_assign_stmt().is_some_and(|it| it.targets.iter().any(|t| self.is_vital(t)))
        });
        match body.iter().find_map(Stmt::as_try_stmt) {
            _ if stops(body) || imports_package(body) => (Always, Optional),
            Some(second) if second.body.iter().any(is_import) => (self.of_try(second).0, Optional),
            _ if sets_vital_flag || complains && !is_mild => (Sometimes, Optional),
            _ => (Optional, Sometimes),
        }
    }

    /// How much the body of a branch is needed, and how much the branches after it are.
    pub fn of_test(&self, test: &Expr, body: &[Stmt], rest: &[Stmt]) -> (Certainty, Certainty) {
        let text = self.text(test);
        let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
        let is_negative = text.starts_with("not ") || has(&["!=", " not in ", " is None"]);
        let when_true = |holds: Certainty, fails: Certainty| match is_negative {
            true => (fails, holds),
            false => (holds, fails),
        };
        if has(&["TYPE_CHECKING"]) {
            when_true(Optional, Always)
        } else if has(&["version_info"]) {
            // A newer Python is a surer way than the package that stands in on an older one.
            let newer = |older| if imports_package(older) { Always } else { Optional };
            if has(&["<"]) { (Optional, newer(body)) } else { (newer(rest), Optional) }
        } else if has(&["linux", "Linux", "posix"]) {
            when_true(Sometimes, if has(&["platform", "os.name"]) { Optional } else { Sometimes })
        } else if has(&["win32", "\"win\"", "'win'", "Windows", "WINDOWS", "\"nt\"", "'nt'"])
            || has(&["darwin", "Darwin", "is_windows"])
            || has(&["find_spec"])
            || (text.contains("HAS_") || text.contains("_AVAILABLE")) && !text.contains(" or ")
        {
            when_true(Optional, Sometimes)
        } else {
            (Sometimes, Sometimes)
        }
    }
}

impl<'a> StatementVisitor<'a> for Guards<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        if let Stmt::If(branch) = statement {
            let otherwise = branch.elif_else_clauses.first().filter(|clause| clause.test.is_none());
            let mut tested = if stops(&branch.body) { absent(&branch.test) } else { Vec::new() };
            if otherwise.is_some_and(|clause| stops(&clause.body)) {
                tested.push(&branch.test);
            }
            let names = tested.into_iter().filter_map(Expr::as_name_expr);
            self.vital.extend(names.map(|name| name.id.as_str()));
        }
        walk_stmt(self, statement);
    }
}

/// The values whose absence is enough to make a test true.
pub(super) fn absent(test: &Expr) -> Vec<&Expr> {
    match test {
        Expr::UnaryOp(not) if not.op == UnaryOp::Not => vec![&not.operand],
        Expr::Compare(compare)
            if *compare.ops == [CmpOp::Is] && compare.comparators[0].is_none_literal_expr() =>
        {
            vec![&compare.left]
        }
        Expr::BoolOp(any) if any.op == BoolOp::Or => any.values.iter().flat_map(absent).collect(),
        _ => Vec::new(),
    }
}

/// Whether a block ends the job.
pub(super) fn stops(body: &[Stmt]) -> bool {
    body.iter().any(|statement| match statement {
        Stmt::Raise(_) => true,
        Stmt::Expr(line) => line.value.as_call_expr().is_some_and(|call| {
            let (owner, function) = callee(&call.func);
            STOPPERS.has(function) && !owner.starts_with("log")
                || function == "error" && owner.contains("parser")
        }),
        Stmt::Return(exit) => match exit.value.as_deref() {
            Some(Expr::NumberLiteral(status)) => status.value.as_int().is_some_and(|it| *it != 0),
            Some(Expr::Call(call)) => STOPPERS.has(callee(&call.func).1),
            _ => false,
        },
        _ => false,
    })
}

fn is_import(statement: &Stmt) -> bool {
    matches!(statement, Stmt::Import(_) | Stmt::ImportFrom(_))
}

/// Whether a block imports something that Python does not come with.
fn imports_package(body: &[Stmt]) -> bool {
    let is_foreign = |name: &str| !PYTHON_STANDARD.has(name.split('.').next().unwrap_or(name));
    body.iter().any(|statement| match statement {
        Stmt::Import(import) => import.names.iter().any(|alias| is_foreign(&alias.name)),
        Stmt::ImportFrom(import) => import.module.as_ref().is_none_or(|name| is_foreign(name)),
        _ => false,
    })
}
