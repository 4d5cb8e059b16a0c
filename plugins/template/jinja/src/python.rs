//! Python's ways with values, which are what templates expect and models were trained on.

use minijinja::value::{Kwargs, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value};
use minijinja_contrib::pycompat;

/// Calls a method of Python's: one of pycompat's, or one of the string methods that it lacks.
pub fn method(
    state: &mut State,
    value: &Value,
    name: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    let (Some(text), Some(part)) = (value.as_str(), arguments.first().and_then(Value::as_str))
    else {
        return pycompat::unknown_method_callback(state, value, name, arguments);
    };
    let around = |(before, after)| [before, part, after];
    Ok(match name {
        "removeprefix" => text.strip_prefix(part).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(part).unwrap_or(text).into(),
        "partition" => Value::from_iter(text.split_once(part).map_or([text, "", ""], around)),
        "rpartition" => Value::from_iter(text.rsplit_once(part).map_or(["", "", text], around)),
        "rsplit" => {
            let cuts = arguments
                .get(1)
                .and_then(Value::as_usize)
                .unwrap_or(usize::MAX);
            let pieces: Vec<&str> = text.rsplitn(cuts.saturating_add(1), part).collect();
            pieces.into_iter().rev().collect()
        }
        "index" => {
            let missing = || Error::new(ErrorKind::InvalidOperation, "substring not found");
            text[..text.find(part).ok_or_else(missing)?]
                .chars()
                .count()
                .into()
        }
        _ => return pycompat::unknown_method_callback(state, value, name, arguments),
    })
}

/// Python's `str`.
pub fn str(value: &Value) -> String {
    match f64::try_from(value.clone()) {
        Ok(number) if value.is_number() && !value.is_integer() => float(number),
        _ => value.to_string(),
    }
}

/// Rust turns to exponents where Python does, but gives them no `+` and no second digit.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e') {
        None => text,
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
    }
}

/// transformers' `tojson(ensure_ascii=False, indent=None, separators=None, sort_keys=False)`.
pub fn dumps(value: &Value, arguments: &[Value], never_escaped: &[char]) -> Result<String, Error> {
    let (positional, named): (&[Value], Kwargs) = from_args(arguments)?;
    let argument = |place: usize, name| -> Result<Option<Value>, Error> {
        let given = named
            .get::<Option<Value>>(name)?
            .or_else(|| positional.get(place).cloned());
        Ok(given.filter(|value| !value.is_none() && !value.is_undefined()))
    };
    let indent = argument(1, "indent")?.map(|indent| match indent.as_str() {
        Some(text) => text.to_owned(),
        None => " ".repeat(indent.as_usize().unwrap_or(0)),
    });
    let (comma, colon) = match argument(2, "separators")? {
        Some(pair) => (
            pair.get_item_by_index(0)?.to_string(),
            pair.get_item_by_index(1)?.to_string(),
        ),
        None => (
            if indent.is_some() { "," } else { ", " }.to_owned(),
            ": ".to_owned(),
        ),
    };
    let ensure_ascii = argument(0, "ensure_ascii")?.is_some_and(|flag| flag.is_true());
    let sort_keys = argument(3, "sort_keys")?.is_some_and(|flag| flag.is_true());
    named.assert_all_used()?;

    let out = String::new();
    let mut writer = Writer {
        out,
        ensure_ascii,
        never_escaped,
        indent,
        comma,
        colon,
        sort_keys,
    };
    writer.value(value, 0)?;
    Ok(writer.out)
}

struct Writer<'a> {
    out: String,
    ensure_ascii: bool,
    never_escaped: &'a [char],
    indent: Option<String>,
    comma: String,
    colon: String,
    sort_keys: bool,
}

impl Writer<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => {
                self.container(value, depth)?
            }
            _ => self.out += &scalar(value)?,
        }
        Ok(())
    }

    fn container(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<Value> = value.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.out.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.out += &self.comma;
            }
            self.new_line(depth + 1);
            if is_map {
                match item.as_str() {
                    Some(key) => self.string(key),
                    None => self.string(&scalar(item)?),
                }
                self.out += &self.colon;
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.out.push('\n');
            self.out += &indent.repeat(depth);
        }
    }

    fn string(&mut self, text: &str) {
        let quoted = sconce_sdk::Value::from(text).to_string();
        if !self.ensure_ascii {
            self.out += &quoted;
            return;
        }
        for next in quoted.chars() {
            if next <= '~' || self.never_escaped.contains(&next) {
                self.out.push(next);
            } else {
                self.out.extend(
                    next.encode_utf16(&mut [0; 2])
                        .iter()
                        .map(|unit| format!("\\u{unit:04x}")),
                );
            }
        }
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".to_owned()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number => Ok(str(value)),
        kind => Err(Error::new(
            ErrorKind::InvalidOperation,
            format!("tojson cannot write {kind}"),
        )),
    }
}
