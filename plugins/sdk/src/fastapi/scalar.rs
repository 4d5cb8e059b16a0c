//! Which JSON values pydantic takes for a string, a number or a boolean.

use super::Fault;
use crate::Value;

/// A type of field.
pub trait Scalar: Default {
    /// The value that pydantic makes of `value`, or its complaint.
    fn convert(value: &Value) -> Result<Self, Fault>;
}

impl Scalar for String {
    fn convert(value: &Value) -> Result<Self, Fault> {
        let text = value.as_str().map(str::to_owned);
        text.ok_or(("string_type", "Input should be a valid string"))
    }
}

impl Scalar for i64 {
    fn convert(value: &Value) -> Result<Self, Fault> {
        match value {
            Value::Bool(yes) => Ok((*yes).into()),
            Value::Number(number) => match (number.as_i64(), number.as_f64().unwrap_or(0.0)) {
                (Some(whole), _) => Ok(whole),
                (None, float) if float.fract() == 0.0 => Ok(float as i64),
                (None, _) => Err((
                    "int_from_float",
                    "Input should be a valid integer, got a number with a fractional part",
                )),
            },
            Value::String(text) => {
                let text = digits(text);
                let (whole, zeros) = text.split_once('.').unwrap_or((&text, "0"));
                let is_whole = !zeros.is_empty() && zeros.bytes().all(|digit| digit == b'0');
                whole.parse().ok().filter(|_| is_whole).ok_or((
                    "int_parsing",
                    "Input should be a valid integer, unable to parse string as an integer",
                ))
            }
            _ => Err(("int_type", "Input should be a valid integer")),
        }
    }
}

impl Scalar for f64 {
    fn convert(value: &Value) -> Result<Self, Fault> {
        match value {
            Value::Bool(yes) => Ok((*yes).into()),
            Value::String(text) => {
                let number = digits(text).parse().ok();
                number.filter(|number: &f64| number.is_finite()).ok_or((
                    "float_parsing",
                    "Input should be a valid number, unable to parse string as a number",
                ))
            }
            _ => (value.as_f64()).ok_or(("float_type", "Input should be a valid number")),
        }
    }
}

impl Scalar for bool {
    fn convert(value: &Value) -> Result<Self, Fault> {
        let word = match (value, value.as_f64()) {
            (Value::Bool(yes), _) => return Ok(*yes),
            (Value::String(text), _) => text.to_ascii_lowercase(),
            (_, Some(number)) if number.fract() == 0.0 => (number as i64).to_string(),
            _ => return Err(("bool_type", "Input should be a valid boolean")),
        };
        match word.as_str() {
            "1" | "t" | "true" | "y" | "yes" | "on" => Ok(true),
            "0" | "f" | "false" | "n" | "no" | "off" => Ok(false),
            _ => Err((
                "bool_parsing",
                "Input should be a valid boolean, unable to interpret input",
            )),
        }
    }
}

/// Python allows space around a number, and single underscores within it.
fn digits(text: &str) -> String {
    let text = text.trim();
    match text.split('_').any(str::is_empty) {
        true => text.to_owned(),
        false => text.replace('_', ""),
    }
}
