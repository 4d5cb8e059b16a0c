//! What a reply must look like, and why that may be refused.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use llguidance::{ParserFactory, TokenParser, api::TopLevelGrammar, regex_to_lark};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{MAX_CAUSE_CHARS, Vocabulary, in_one_line, lark, schema};

/// How long to search a refused schema for the part at fault.
const SEARCH_TIME: Duration = Duration::from_secs(1);

/// The whole reply must match it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Constraint {
    /// A JSON schema.
    JsonSchema(Value),
    /// A regular expression, in which `\d` and `\w` are ASCII.
    Regex(String),
    /// A grammar in llguidance's Lark.
    Lark(String),
}

/// Why a constraint cannot be used.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// For a person.
    pub message: String,
    /// The `title` of the schema at fault, since a grammar may have many.
    pub schema_title: Option<String>,
}

impl Constraint {
    /// Compiles it and keeps nothing. An [outline](Vocabulary::outline) will do.
    pub fn check(&self, vocabulary: &Vocabulary) -> Result<(), Refusal> {
        self.parser(vocabulary).map(drop)
    }

    pub(super) fn parser(&self, vocabulary: &Vocabulary) -> Result<TokenParser, Refusal> {
        let refusal = |what, cause: String| Refusal {
            message: format!("the {what} cannot be used: {cause}"),
            schema_title: None,
        };
        match self {
            Self::JsonSchema(given) => schema_parser(schema::prepare(given), vocabulary),
            Self::Regex(regex) => {
                let grammar = match regex.as_str() {
                    "" => r#"start: """#.to_owned(),
                    regex => format!("start: /{}/", regex_to_lark(regex, "dw")),
                };
                lark_parser(grammar, vocabulary).map_err(|cause| {
                    // The place is in the grammar above, which the client never saw.
                    let placed = cause.strip_prefix("at ").and_then(|at| at.split_once(": "));
                    refusal("regex", placed.map_or(&*cause, |(_, rest)| rest).to_owned())
                })
            }
            Self::Lark(given) => {
                let prepared = lark::prepare(given, &vocabulary.markers);
                let (grammar, schemas) = prepared.map_err(|cause| refusal("grammar", cause))?;
                lark_parser(grammar, vocabulary).map_err(|cause| {
                    let mut alone = schemas.into_iter();
                    let at_fault = alone.find_map(|one| schema_parser(one, vocabulary).err());
                    at_fault.unwrap_or_else(|| refusal("grammar", cause))
                })
            }
        }
    }
}

fn lark_parser(grammar: String, vocabulary: &Vocabulary) -> Result<TokenParser, String> {
    let factory = vocabulary.factory_for(&grammar)?;
    compile(TopLevelGrammar::from_lark(grammar), factory)
}

fn compile(grammar: TopLevelGrammar, factory: &ParserFactory) -> Result<TokenParser, String> {
    let parser = factory.create_parser(grammar);
    parser.map_err(|error| in_one_line(&error.root_cause().to_string()))
}

fn schema_parser(root: Value, vocabulary: &Vocabulary) -> Result<TokenParser, Refusal> {
    let attempt = |schema| {
        compile(
            TopLevelGrammar::from_json_schema(schema),
            &vocabulary.factory,
        )
    };
    attempt(root.clone()).map_err(|cause| {
        let place = innermost(&root, |part| {
            attempt(part).is_err_and(|other| other == cause)
        });
        let cause = match cause.strip_prefix("Unimplemented keys: ") {
            Some(keywords) => format!("these keywords are not supported: {keywords}"),
            None if cause.starts_with("oneOf") => {
                "a value might match several branches of `oneOf`; use `anyOf`".to_owned()
            }
            None if cause.starts_with("panic") => "a keyword has a value of the wrong kind".into(),
            None => cause,
        };
        let title = root["title"].as_str();
        let within = title.map_or(String::new(), |title| {
            format!(" (in `{}`)", in_one_line(title))
        });
        Refusal {
            message: format!("the schema cannot be used at `#{place}`: {cause}{within}"),
            schema_title: title.map(|title| title.chars().take(MAX_CAUSE_CHARS).collect()),
        }
    })
}

/// The JSON pointer of the innermost part that `fails` by itself. llguidance does not say where.
fn innermost(root: &Value, fails: impl Fn(Value) -> bool) -> String {
    let began = Instant::now();
    let (mut place, mut seen) = (String::new(), HashSet::from([String::new()]));
    while let Some(current) = root.pointer(&place) {
        let parts = schema::parts(current).into_iter();
        let target = current["$ref"].as_str().and_then(|to| to.strip_prefix('#'));
        let inner = (parts.map(|part| format!("{place}{part}")))
            .chain(target.map(str::to_owned))
            .take_while(|_| began.elapsed() < SEARCH_TIME)
            .filter(|inner| seen.insert(inner.clone()))
            .find(|inner| schema::part_alone(root, inner).is_some_and(&fails));
        match inner {
            Some(inner) => place = inner,
            None => break,
        }
    }
    place
}
