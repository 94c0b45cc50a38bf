//! Which versions of Python can run some code.

use ruff_python_ast::helpers::any_over_expr;
use ruff_python_ast::{CmpOp, Expr, Operator};
use ruff_python_parser::{UnsupportedSyntaxError, UnsupportedSyntaxErrorKind as Syntax};
use ruff_text_size::Ranged;

use super::reader::Reader;
use crate::facts::{Certainty, Feature};
use crate::tables::python_versions_with;
use crate::{Version, VersionRange};

pub(super) fn of_syntax(error: &UnsupportedSyntaxError) -> Option<(VersionRange, String)> {
    let (minor, what) = match error.kind {
        Syntax::Walrus => (8, "the := operator"),
        Syntax::PositionalOnlyParameter => (8, "positional-only parameters"),
        Syntax::StarTuple(_) => (8, "unpacking in a result"),
        Syntax::UnparenthesizedNamedExpr(_) => (9, "the := operator without brackets"),
        Syntax::RelaxedDecorator(_) => (9, "an expression as a decorator"),
        Syntax::ParenthesizedContextManager => (9, "brackets in a with statement"),
        Syntax::UnparenthesizedUnpackInFor => (9, "unpacking in a for statement"),
        Syntax::Match => (10, "the match statement"),
        Syntax::ExceptStar => (11, "except*"),
        Syntax::StarExpressionInIndex | Syntax::StarAnnotation => {
            (11, "unpacking in a type or index")
        }
        Syntax::TypeParameterList => (12, "type parameters"),
        Syntax::TypeAliasStatement => (12, "the type statement"),
        Syntax::Pep701FString(_) => (12, "a quote, backslash or line break in an f-string's field"),
        Syntax::TypeParamDefault => (13, "a default for a type parameter"),
        Syntax::UnparenthesizedExceptionTypes => (14, "exception types without brackets"),
        Syntax::TemplateStrings => (14, "a t-string"),
        Syntax::LazyImportStatement => (15, "a lazy import"),
        Syntax::UnpackingInComprehension(_) => (15, "unpacking in a comprehension"),
        Syntax::ParenthesizedKeywordArgumentName => return None,
    };
    Some((VersionRange::at_least(Version(3, minor)), format!("uses {what}")))
}

impl Reader<'_> {
    pub(super) fn standard_name(&mut self, name: &str, code: &impl Ranged) {
        let module = name.split('.').next().unwrap_or(name);
        if self.certainty > Certainty::Optional
            && let Some(versions) = python_versions_with(name).or(python_versions_with(module))
        {
            self.require(versions, code, format!("uses {name}"), false);
        }
    }

    pub(super) fn standard_member(&mut self, module: &str, member: &str, code: &impl Ranged) {
        // Spares the table a search for every attribute in the file.
        let has_changed = matches!(
            module,
            "argparse"
                | "asyncio"
                | "concurrent"
                | "contextlib"
                | "copy"
                | "dataclasses"
                | "datetime"
                | "enum"
                | "functools"
                | "hashlib"
                | "http"
                | "importlib"
                | "itertools"
                | "math"
                | "os"
                | "statistics"
                | "sys"
                | "types"
                | "typing"
                | "uuid"
                | "warnings"
        );
        if has_changed {
            self.standard_name(&format!("{module}.{member}"), code);
        }
    }

    pub(super) fn evaluated_annotation(&mut self, annotation: &Expr) {
        let is_union =
            |part: &Expr| part.as_bin_op_expr().is_some_and(|it| it.op == Operator::BitOr);
        let is_generic = |part: &Expr| {
            let name = part.as_subscript_expr().and_then(|it| it.value.as_name_expr());
            name.is_some_and(|it| matches!(&*it.id, "list" | "dict" | "set" | "tuple" | "type"))
        };
        let (minor, reason) = match annotation {
            _ if any_over_expr(annotation, is_union) => (10, "uses | between types"),
            _ if any_over_expr(annotation, is_generic) => (9, "uses a built-in type as a generic"),
            _ => return,
        };
        self.require(VersionRange::at_least(Version(3, minor)), annotation, reason.into(), false);
    }

    /// Reads `sys.version_info < (3, 11)`, where the script stops if that is true.
    pub(super) fn version_check(&mut self, test: &Expr) {
        let number =
            |part: &Expr| part.as_number_literal_expr()?.value.as_int()?.as_u8().map(u32::from);
        if let Expr::Compare(compare) = test
            && *compare.ops == [CmpOp::Lt]
            && self.guards.text(&*compare.left).contains("version_info")
            && let Expr::Tuple(tuple) = &compare.comparators[0]
            && let [major, minor, ..] = &tuple.elts[..]
            && let Some((major, minor)) = number(major).zip(number(minor))
        {
            let versions = VersionRange::at_least(Version(major, minor));
            self.require(versions, test, "stops on an older version".into(), true);
        }
    }

    fn require(
        &mut self,
        versions: VersionRange,
        code: &impl Ranged,
        reason: String,
        is_stated: bool,
    ) {
        let line = self.line(code);
        self.facts.require(Feature { versions, line, reason, is_stated });
    }
}
