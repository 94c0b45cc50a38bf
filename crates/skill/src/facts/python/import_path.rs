//! How far above its own file a script looks for modules.

use ruff_python_ast::{Expr, InterpolatedStringElement};

use super::callee;
use super::reader::Reader;
use crate::facts::Kind;

/// A name can stand for an expression that has the name in it, so the steps are counted.
const MOST_STEPS: usize = 200;

/// A path that starts at `__file__`, in levels above that file. Its folder is at 1.
#[derive(Clone, Copy, Default)]
struct Height {
    end: usize,
    highest: usize,
}

impl Height {
    fn up(self, levels: usize) -> Self {
        let end = self.end.saturating_add(levels);
        Self { end, highest: self.highest.max(end) }
    }

    fn along(self, path: &str) -> Self {
        path.split('/').fold(self, |height, part| match part {
            "" | "." => height,
            ".." => height.up(1),
            _ => Self { end: height.end.saturating_sub(1), ..height },
        })
    }
}

impl<'a> Reader<'a> {
    /// `changed` is what a statement assigns to, or the method that it calls.
    pub(super) fn note_import_path(&mut self, changed: &'a Expr, folders: &'a Expr) {
        let text = self.guards.text(changed).trim_start_matches('_');
        let ways = ["", "[", ".insert", ".append", ".extend"];
        let rest = text
            .strip_prefix("sys.path")
            .map(|rest| rest.split_inclusive('[').next().unwrap_or(""));
        if rest.is_some_and(|rest| ways.contains(&rest)) || text.ends_with("addsitedir") {
            let mut steps = MOST_STEPS;
            // A path that does not start at the script may lead anywhere.
            let levels = self.height(folders, &mut steps).map_or(usize::MAX, |it| it.highest);
            let line = self.line(changed);
            self.facts.note(Kind::ImportPath { levels }, "sys.path", line, self.certainty);
        }
    }

    fn height(&self, path: &'a Expr, steps: &mut usize) -> Option<Height> {
        *steps = steps.checked_sub(1)?;
        let along = |height: Height, part: &'a Expr| height.along(self.string(part).unwrap_or("_"));
        match path {
            Expr::Name(name) if name.id == "__file__" => Some(Height::default()),
            Expr::Name(name) => self.height(self.values.get(name.id.as_str())?, steps),
            Expr::Attribute(it) if it.attr.as_str() == "parent" => {
                Some(self.height(&it.value, steps)?.up(1))
            }
            Expr::Subscript(it) => {
                let parents =
                    it.value.as_attribute_expr().filter(|it| it.attr.as_str() == "parents")?;
                let index = it.slice.as_number_literal_expr()?.value.as_int()?.as_usize()?;
                Some(self.height(&parents.value, steps)?.up(index).up(1))
            }
            Expr::List(list) => list.elts.iter().try_fold(Height::default(), |most, folder| {
                Some(std::cmp::max_by_key(most, self.height(folder, steps)?, |it| it.highest))
            }),
            Expr::BinOp(it) => Some(along(self.height(&it.left, steps)?, &it.right)),
            Expr::FString(text) => {
                let mut parts = text.value.elements();
                let start = self.height(&parts.next()?.as_interpolation()?.expression, steps)?;
                let rest = parts.filter_map(InterpolatedStringElement::as_literal);
                Some(rest.fold(start, |height, part| height.along(&part.value)))
            }
            // `str`, `Path`, `join`, `resolve` and their kin all go on from their object or first argument.
            Expr::Call(call) => {
                let mut parts = call.arguments.args.iter();
                let object =
                    call.func.as_attribute_expr().and_then(|it| self.height(&it.value, steps));
                let start = object.or_else(|| self.height(parts.next()?, steps))?;
                let height = parts.fold(start, along);
                Some(height.up(usize::from(callee(&call.func).1 == "dirname")))
            }
            _ => None,
        }
    }
}
