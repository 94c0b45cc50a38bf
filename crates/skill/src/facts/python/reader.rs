//! One walk over a module that gathers its facts, and keeps track of how surely each line runs.

use std::collections::HashMap;
use std::mem;

use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{Expr, Stmt, StmtIf, StmtImportFrom, StmtTry};
use ruff_text_size::Ranged;

use super::guards::{Guards, absent, stops};
use super::{versions, with_module};
use crate::facts::Certainty::{self, Always, Optional, Sometimes};
use crate::facts::{Facts, Feature, Kind, Mention, Name};

pub(crate) fn facts(source: &str) -> Option<Facts> {
    with_module(source, |module| {
        let signs = ["subprocess", "os.system", "os.exec", "runpy", "spec_from_file_location"];
        let mut reader = Reader {
            line_ends: memchr::memchr_iter(b'\n', source.as_bytes()).collect(),
            guards: Guards::of(source, module.suite()),
            values: HashMap::new(),
            facts: Facts::default(),
            certainty: Always,
            vital_value: None,
            spawns: signs.iter().any(|sign| source.contains(sign)),
            depth: 0,
            in_function: false,
            defers_annotations: false,
        };
        for error in module.unsupported_syntax_errors() {
            if let Some((versions, reason)) = versions::of_syntax(error) {
                let line = reader.line(&error.range);
                reader.facts.require(Feature { versions, line, reason, is_stated: false });
            }
        }
        module.suite().iter().for_each(|statement| reader.top_level(statement));
        tidy(&mut reader.facts);
        let syntax_error =
            module.errors().first().map(|it| (reader.line(&it.location), it.error.to_string()));
        Facts { syntax_error, alters_import_path: source.contains("sys.path"), ..reader.facts }
    })
}

pub(super) struct Reader<'a> {
    line_ends: Vec<usize>,
    pub guards: Guards<'a>,
    /// What each name was last given.
    pub values: HashMap<&'a str, &'a Expr>,
    pub facts: Facts,
    pub certainty: Certainty,
    /// An expression without whose value the job stops.
    pub vital_value: Option<&'a Expr>,
    pub spawns: bool,
    /// Of the expression that is being read.
    depth: usize,
    in_function: bool,
    defers_annotations: bool,
}

impl<'a> Reader<'a> {
    pub fn line(&self, code: &impl Ranged) -> usize {
        1 + self.line_ends.partition_point(|end| *end < code.start().to_usize())
    }

    fn top_level(&mut self, statement: &'a Stmt) {
        let name = match statement {
            // A decorator may register a function that nothing names.
            Stmt::FunctionDef(function) if function.decorator_list.is_empty() => &function.name,
            Stmt::ClassDef(class) => class.name.as_str(),
            Stmt::If(branch) if self.is_main_guard(branch) => "__main__",
            _ => return self.visit_stmt(statement),
        };
        let module = mem::take(&mut self.facts);
        match statement {
            Stmt::FunctionDef(_) => self.function(statement, Always),
            Stmt::If(branch) => self.block(&branch.body, Always),
            _ => self.visit_stmt(statement),
        }
        let mut part = mem::replace(&mut self.facts, module);
        part.features.drain(..).for_each(|feature| self.facts.require(feature));
        tidy(&mut part);
        self.facts.parts.push((Name::of(name), part));
    }

    fn is_main_guard(&self, branch: &StmtIf) -> bool {
        self.guards.text(&*branch.test).starts_with("__name__ ==")
            && branch.elif_else_clauses.is_empty()
    }

    fn within(&mut self, certainty: Certainty, visit: impl FnOnce(&mut Self)) {
        let outer = self.certainty;
        self.certainty = outer.min(certainty);
        visit(self);
        self.certainty = outer;
    }

    fn block(&mut self, body: &'a [Stmt], certainty: Certainty) {
        self.within(certainty, |reader| reader.visit_body(body));
    }

    fn function(&mut self, definition: &'a Stmt, certainty: Certainty) {
        let outer = mem::replace(&mut self.in_function, true);
        self.within(certainty, |reader| walk_stmt(reader, definition));
        self.in_function = outer;
    }

    fn import_from(&mut self, import: &StmtImportFrom) {
        let module = import.module.as_ref().map_or("", |module| module.as_str());
        let mut members = Vec::new();
        self.standard_name(module, import);
        for alias in import.names.iter().take(100) {
            self.defers_annotations |= module == "__future__" && &alias.name == "annotations";
            self.standard_member(module, &alias.name, import);
            if alias.asname.is_some() {
                self.facts.uses.push((Name::of(&alias.name), self.certainty.on_a_branch()));
            }
            members.push(alias.name.to_string());
        }
        let name = ".".repeat(import.level as usize) + module;
        let (line, certainty) = (self.line(import), self.certainty);
        self.facts.push(Mention { kind: Kind::Import, name, members, line, certainty });
    }

    fn attempt(&mut self, attempt: &'a StmtTry) {
        let (body, handlers) = self.guards.of_try(attempt);
        self.block(&attempt.body, body);
        self.block(&attempt.orelse, body);
        self.within(handlers, |reader| {
            attempt.handlers.iter().for_each(|handler| reader.visit_except_handler(handler))
        });
        self.visit_body(&attempt.finalbody);
    }

    fn branch(&mut self, branch: &'a StmtIf) {
        if stops(&branch.body) {
            self.version_check(&branch.test);
            self.vital_value = absent(&branch.test).first().copied();
        }
        let clauses = &branch.elif_else_clauses;
        let otherwise = clauses.last().map_or(&[][..], |clause| &clause.body);
        self.visit_expr(&branch.test);
        let (body, mut rest) = self.guards.of_test(&branch.test, &branch.body, otherwise);
        self.block(&branch.body, body);
        for clause in clauses {
            let test = clause.test.as_ref();
            let (body, after) =
                test.map_or((rest, rest), |test| self.guards.of_test(test, &clause.body, &[]));
            self.within(body.min(rest), |reader| reader.visit_elif_else_clause(clause));
            rest = rest.min(after);
        }
        let mut lines = branch.body.iter().chain(clauses.iter().flat_map(|clause| &clause.body));
        if lines.any(Stmt::is_return_stmt) && !stops(&branch.body) {
            self.certainty = self.certainty.on_a_branch();
        }
    }

    fn assign(&mut self, target: &'a Expr, value: &'a Expr) {
        self.note_import_path(target, value);
        if self.guards.is_vital(target) {
            self.vital_value = Some(value);
        }
        if let Expr::Name(name) = target {
            self.values.insert(name.id.as_str(), value);
            self.named_command(&name.id, value);
        }
    }
}

impl<'a> Visitor<'a> for Reader<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::Import(import) => import.names.iter().for_each(|alias| {
                self.standard_name(&alias.name, import);
                self.facts.note(Kind::Import, &alias.name, self.line(import), self.certainty);
            }),
            Stmt::ImportFrom(import) => self.import_from(import),
            Stmt::Try(attempt) => self.attempt(attempt),
            Stmt::If(branch) => self.branch(branch),
            Stmt::FunctionDef(_) => self.function(statement, Sometimes),
            Stmt::For(_) | Stmt::While(_) | Stmt::Match(_) => {
                self.within(Sometimes, |reader| walk_stmt(reader, statement))
            }
            Stmt::With(with) => {
                let text = with.items.first().map_or("", |item| self.guards.text(item));
                let suppresses = text.contains("suppress(")
                    && (text.contains("ImportError") || text.contains("ModuleNotFoundError"));
                let certainty = if suppresses { Optional } else { Always };
                self.within(certainty, |reader| walk_stmt(reader, statement));
            }
            Stmt::Assign(assign) => {
                self.assign(&assign.targets[0], &assign.value);
                walk_stmt(self, statement);
            }
            Stmt::AugAssign(assign) => {
                self.note_import_path(&assign.target, &assign.value);
                walk_stmt(self, statement);
            }
            // Python never evaluates the annotation of a local variable.
            Stmt::AnnAssign(assign) => {
                if let Some(value) = &assign.value {
                    self.assign(&assign.target, value);
                    self.visit_expr(value);
                }
                if !self.in_function {
                    self.visit_annotation(&assign.annotation);
                }
            }
            _ => walk_stmt(self, statement),
        }
    }

    fn visit_annotation(&mut self, annotation: &'a Expr) {
        if !self.defers_annotations {
            self.evaluated_annotation(annotation);
        }
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        const DEEPEST: usize = 100;
        if self.depth < DEEPEST {
            self.depth += 1;
            self.expression(expression);
            self.depth -= 1;
        }
    }
}

impl<'a> Reader<'a> {
    fn expression(&mut self, expression: &'a Expr) {
        let named = |name: &str, certainty| (Name::of(name), certainty);
        match expression {
            Expr::Name(name) => self.facts.uses.push(named(&name.id, self.certainty.on_a_branch())),
            Expr::Attribute(attribute) => {
                self.facts.uses.push(named(&attribute.attr, self.certainty.on_a_branch()));
                if let Expr::Name(owner) = &*attribute.value {
                    self.standard_member(&owner.id, &attribute.attr, attribute);
                }
            }
            Expr::Call(call) => {
                self.facts.uses.push(named(super::callee(&call.func).1, self.certainty));
                self.call(expression, call);
            }
            Expr::Subscript(subscript) => self.subscript(subscript),
            Expr::StringLiteral(text) if self.spawns => {
                let certainty = self.certainty.on_a_branch();
                self.facts.note_path(text.value.to_str(), self.line(text), certainty);
            }
            Expr::If(_) | Expr::BoolOp(_) | Expr::Lambda(_) => {
                return self.within(Sometimes, |reader| walk_expr(reader, expression));
            }
            _ => {}
        }
        walk_expr(self, expression);
    }
}

/// Keeps the surest use of each name.
fn tidy(facts: &mut Facts) {
    facts.uses.sort_unstable_by(|a, b| b.cmp(a));
    facts.uses.dedup_by_key(|(name, _)| *name);
}
