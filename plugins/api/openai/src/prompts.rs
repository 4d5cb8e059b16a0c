//! The four forms of a prompt or an input: a string, strings, token ids, or lists of ids.

use sconce_sdk::{Error, Fields, Result, Token, Value};

/// OpenAI's own limit.
const MAX_PROMPTS: usize = 2048;

#[derive(Debug, PartialEq)]
pub enum Prompt<'a> {
    Text(&'a str),
    Tokens(Vec<Token>),
}

/// Reads at least one prompt, for a model with this many tokens.
pub fn read<'a>(body: &Fields<'a>, key: &str, vocab_size: u64) -> Result<Vec<Prompt<'a>>> {
    let one = |name: String, value: &'a Value| match value {
        Value::String(text) => Ok(Prompt::Text(text)),
        Value::Array(ids) if !ids.is_empty() => tokens(&name, ids, vocab_size).map(Prompt::Tokens),
        _ => Err(Error::invalid_param(
            &name,
            "must be a string, or a list that is not empty",
        )),
    };
    match body
        .get(key)
        .ok_or_else(|| body.error(key, "is required"))?
    {
        Value::Array(list) if list.first().is_some_and(|first| !first.is_number()) => {
            if list.len() > MAX_PROMPTS {
                return Err(body.error(key, &format!("may hold at most {MAX_PROMPTS} entries")));
            }
            let listed = |(index, value)| one(format!("{key}[{index}]"), value);
            list.iter().enumerate().map(listed).collect()
        }
        value => Ok(vec![one(key.to_owned(), value)?]),
    }
}

/// Reads a list of token ids, which errors call `name`.
pub fn tokens(name: &str, ids: &[Value], vocab_size: u64) -> Result<Vec<Token>> {
    let token = |(index, id): (usize, &Value)| match id.as_f64() {
        Some(id) if id.fract() == 0.0 && (0.0..vocab_size as f64).contains(&id) => Ok(id as Token),
        _ => {
            let complaint = format!("must be one of this model's token ids, below {vocab_size}");
            Err(Error::invalid_param(
                &format!("{name}[{index}]"),
                &complaint,
            ))
        }
    };
    ids.iter().enumerate().map(token).collect()
}

#[cfg(test)]
mod tests {
    use sconce_sdk::json;

    use super::Prompt::{Text, Tokens};
    use super::*;

    #[test]
    fn all_four_forms_are_read() {
        for (prompt, expected) in [
            (json!("a"), vec![Text("a")]),
            (json!(["a", ""]), vec![Text("a"), Text("")]),
            (json!([1, 9.0]), vec![Tokens(vec![1, 9])]),
            (json!([[1], [2]]), vec![Tokens(vec![1]), Tokens(vec![2])]),
        ] {
            let body = json!({"p": prompt});
            assert_eq!(
                read(&Fields::new(body.as_object().unwrap()), "p", 10),
                Ok(expected)
            );
        }
    }

    #[test]
    fn a_bad_one_is_named() {
        for (prompt, param) in [
            (json!(null), "p"),
            (json!([]), "p"),
            (json!(7), "p"),
            (json!(vec!["a"; MAX_PROMPTS + 1]), "p"),
            (json!(["a", null]), "p[1]"),
            (json!([[1], []]), "p[1]"),
            (json!([1, 10]), "p[1]"),
            (json!([[1], [-1]]), "p[1][0]"),
            (json!([0.5]), "p[0]"),
        ] {
            let body = json!({"p": prompt});
            let error = read(&Fields::new(body.as_object().unwrap()), "p", 10).unwrap_err();
            assert_eq!(error.detail("param"), param);
        }
    }
}
