//! Whether a script's arguments can reach `eval` or a shell. Names stand for their values across
//! the whole file, so the answer errs towards yes.

use std::collections::{HashMap, HashSet};

use memchr::memmem;
use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{Expr, ExprCall, Stmt};
use ruff_text_size::Ranged;

use super::{callee, with_module};
use crate::text::line_at;

/// The names through which arguments arrive.
const SOURCES: [&str; 3] = ["argv", "parse_args", "parse_known_args"];
/// Only the start of an expression is read, which keeps nested calls from costing their square.
const MOST_STEPS: usize = 200;

pub(crate) fn evaluation_line(source: &str) -> Option<usize> {
    let signs = ["eval(", "exec(", "system(", "popen(", "output(", "shell"];
    signs.iter().find(|sign| memmem::find(source.as_bytes(), sign.as_bytes()).is_some())?;
    let offset = with_module(source, |module| {
        let mut flows = Flows::default();
        flows.visit_body(module.suite());
        let reached = flows.reached();
        flows
            .sinks
            .iter()
            .find(|(_, names)| names.iter().any(|name| reached.contains(name)))
            .map(|(offset, _)| *offset)
    })??;
    Some(line_at(source, offset))
}

#[derive(Default)]
struct Flows<'a> {
    /// From a name to the names that its value is put into.
    edges: HashMap<&'a str, Vec<&'a str>>,
    parameters: HashMap<&'a str, Vec<&'a str>>,
    /// Each call's function, and the names in each of its arguments.
    calls: Vec<(&'a str, Vec<Vec<&'a str>>)>,
    sinks: Vec<(usize, Vec<&'a str>)>,
}

impl<'a> Flows<'a> {
    fn assign(&mut self, target: &'a Expr, value: &'a Expr) {
        let targets = names(target);
        for name in names(value) {
            self.edges
                .entry(name)
                .or_default()
                .extend(targets.iter().filter(|target| **target != "self").take(4));
        }
    }

    fn call(&mut self, call: &'a ExprCall) {
        let (owner, function) = callee(&call.func);
        let in_shell = call.arguments.find_keyword("shell").is_some_and(|shell| {
            shell.value.as_boolean_literal_expr().is_none_or(|flag| flag.value)
        });
        let is_sink = in_shell
            || matches!((owner, function), ("", "eval" | "exec") | ("os", "system" | "popen"))
            || matches!(function, "getoutput" | "getstatusoutput" | "create_subprocess_shell");
        match (call.func.as_ref(), call.arguments.args.first()) {
            (_, Some(code)) if is_sink => self.sinks.push((call.start().to_usize(), names(code))),
            (Expr::Attribute(method), Some(item))
                if matches!(function, "append" | "extend" | "add") =>
            {
                self.assign(&method.value, item)
            }
            _ => self.calls.push((function, call.arguments.args.iter().map(names).collect())),
        }
    }

    fn reached(&mut self) -> HashSet<&'a str> {
        for (function, arguments) in &self.calls {
            for (parameter, names) in
                self.parameters.get(function).into_iter().flatten().zip(arguments)
            {
                names.iter().for_each(|name| self.edges.entry(name).or_default().push(parameter));
            }
        }
        let (mut reached, mut ahead) = (HashSet::new(), SOURCES.to_vec());
        while let Some(name) = ahead.pop() {
            if reached.insert(name) {
                ahead.extend(self.edges.get(name).into_iter().flatten());
            }
        }
        reached
    }
}

impl<'a> Visitor<'a> for Flows<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::Assign(assign) => self.assign(&assign.targets[0], &assign.value),
            Stmt::AugAssign(assign) => self.assign(&assign.target, &assign.value),
            Stmt::AnnAssign(assign) => {
                assign.value.iter().for_each(|value| self.assign(&assign.target, value))
            }
            Stmt::For(each) => self.assign(&each.target, &each.iter),
            Stmt::FunctionDef(function) => {
                let names = function.parameters.iter().map(|parameter| parameter.name().as_str());
                let names: Vec<_> = names.filter(|name| *name != "self").collect();
                // Click and Typer pass the arguments to a function marked `command`.
                let mut decorators = function
                    .decorator_list
                    .iter()
                    .filter_map(|decorator| decorator.expression.as_call_expr());
                if decorators.any(|call| callee(&call.func).1 == "command") {
                    self.edges.entry("argv").or_default().extend(&names);
                }
                self.parameters.insert(function.name.as_str(), names);
            }
            _ => {}
        }
        walk_stmt(self, statement);
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        if let Expr::Call(call) = expression {
            self.call(call);
        }
        walk_expr(self, expression);
    }
}

/// The variables in an expression, and the attributes that are [`SOURCES`].
fn names(expression: &Expr) -> Vec<&str> {
    struct Names<'a>(Vec<&'a str>, usize);
    impl<'a> Visitor<'a> for Names<'a> {
        fn visit_expr(&mut self, expression: &'a Expr) {
            self.1 += 1;
            match expression {
                _ if self.1 > MOST_STEPS => {}
                Expr::Name(name) => self.0.push(name.id.as_str()),
                Expr::Attribute(attribute) if SOURCES.contains(&attribute.attr.as_str()) => {
                    self.0.push(attribute.attr.as_str())
                }
                Expr::Call(call) if callee(&call.func) == ("shlex", "quote") => {}
                _ => walk_expr(self, expression),
            }
        }
    }
    let mut found = Names(Vec::new(), 0);
    found.visit_expr(expression);
    found.0
}
