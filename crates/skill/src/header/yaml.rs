//! YAML to JSON values, within small budgets, with lines, and with `1.10` kept as it was written.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::Field;

/// The fields of a mapping, with lines counted from 1 at the start of `text`.
pub(super) fn parse(text: &str) -> Option<Vec<Field>> {
    // A faulty header is parsed key by key, so what aliases may add goes by the length of each text.
    let room = |per_byte: usize, most: usize| (per_byte * text.len()).min(most);
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_depth: 32,
            max_nodes: room(4, 20_000),
            max_events: room(10, 50_000),
            max_aliases: 64,
            max_anchors: 64,
            max_documents: 1,
            max_total_scalar_bytes: room(16, 1 << 20),
        },
    };
    match serde_saphyr::from_str_with_options(text, options).ok()? {
        Node::Map(entries) => Some(
            entries
                .into_iter()
                .map(|(key, value)| Field {
                    line: key.referenced.line() as usize,
                    key: key.value,
                    value: to_json(value, text),
                })
                .collect(),
        ),
        _ => None,
    }
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

fn to_json(node: Spanned<Node>, text: &str) -> Value {
    let span = node.defined.span();
    let written = span
        .byte_offset()
        .zip(span.byte_len())
        .and_then(|(at, length)| text.get(at as usize..(at + length) as usize));
    match (node.value, written) {
        (Node::Scalar(Value::Number(number)), Some(written)) if number.to_string() != written => {
            written.into()
        }
        (Node::Scalar(value), _) => value,
        (Node::List(items), _) => items.into_iter().map(|item| to_json(item, text)).collect(),
        (Node::Map(entries), _) => {
            entries.into_iter().map(|(key, value)| (key.value, to_json(value, text))).collect()
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}
