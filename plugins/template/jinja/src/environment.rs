//! minijinja, set up as transformers sets up Jinja.

use std::fmt;

use jiff::Timestamp;
use jiff::tz::Offset;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, Value};

use crate::python;

/// The functions that templates call, which a client's variables must not hide.
pub const FUNCTIONS: [&str; 5] = [
    "dict",
    "namespace",
    "raise_exception",
    "range",
    "strftime_now",
];

/// `tojson` never escapes the `sentinels`, which stand for other characters.
pub fn new(now_ms: u64, sentinels: Vec<char>) -> Environment<'static> {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.set_unknown_method_callback(python::method);

    environment.add_function(
        "raise_exception",
        |message: &Value| -> Result<Value, Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message.to_string()).with_source(Raised))
        },
    );
    environment.add_function("strftime_now", move |format: &str| strftime(format, now_ms));
    environment.add_filter(
        "tojson",
        move |value: &Value, arguments: Rest<ValueOrKwargs>| {
            python::dumps(value, &arguments.into_values(), &sentinels)
        },
    );

    // Where minijinja's answers are not Python's.
    environment.set_formatter(|out, _, value| Ok(out.write_str(&python::str(value))?));
    environment.add_filter("string", python::str);
    environment.add_test("iterable", |value: &Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    environment.add_test("sequence", |value: &Value| {
        value.is_undefined()
            || matches!(
                value.kind(),
                ValueKind::String | ValueKind::Seq | ValueKind::Map
            )
            || value.len().is_some()
    });
    environment
}

/// A template's source as minijinja must get it. Like Jinja, it makes every line end a `\n`.
pub fn prepare(source: &str) -> String {
    let source = source
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    // `generation` only marks text for training. `with` has the same scope and white space.
    let rename = |tag: &str| {
        let name = tag
            .split_once("%}")
            .map(|(inside, _)| inside.trim_matches(['-', '+']).trim());
        match name {
            Some("generation" | "endgeneration") => tag.replacen("generation", "with", 1),
            _ => tag.to_owned(),
        }
    };
    source
        .split("{%")
        .map(rename)
        .collect::<Vec<_>>()
        .join("{%")
}

/// Whether an error comes from the template's own `raise_exception`.
pub fn was_raised(error: &Error) -> bool {
    std::error::Error::source(error).is_some_and(|source| source.is::<Raised>())
}

#[derive(Debug)]
struct Raised;

impl fmt::Display for Raised {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("raised by the template")
    }
}

impl std::error::Error for Raised {}

/// A plugin has no time zone, so the time is UTC.
fn strftime(format: &str, now_ms: u64) -> Result<String, Error> {
    Timestamp::from_millisecond(now_ms as i64)
        .and_then(|now| jiff::fmt::strtime::format(format, Offset::UTC.to_datetime(now)))
        .map_err(|cause| {
            Error::new(
                ErrorKind::InvalidOperation,
                format!("strftime_now: {cause}"),
            )
        })
}
