//! The `context` that `/api/generate` returns, and takes back to go on with a conversation.
//!
//! Ollama's is the tokens of prompt and reply, which could only be continued past the template and
//! the formatters. This one is the messages: for each, a number for its role, and then its text,
//! three bytes to a number.

use sconce_sdk::{Fields, Message, Part, Result, Value};

const ROLES: [&str; 3] = ["system", "user", "assistant"];
/// The first role's number. All of text are below it.
const FIRST_ROLE: u32 = 1 << 24;
/// Fills a text's last number. UTF-8 has no such byte.
const PADDING: u8 = 0xff;

/// The text of some messages, as a `context`.
pub fn write(messages: &[Message]) -> Vec<u32> {
    let mut numbers = Vec::new();
    for message in messages {
        let role = ROLES.iter().position(|role| *role == message.role);
        numbers.extend(role.map(|index| FIRST_ROLE + index as u32));
        for part in &message.parts {
            let Part::Text(text) = part else { continue };
            numbers.extend(text.as_bytes().chunks(3).map(|bytes| {
                let mut packed = [0, PADDING, PADDING, PADDING];
                packed[1..=bytes.len()].copy_from_slice(bytes);
                u32::from_be_bytes(packed)
            }));
        }
    }
    numbers
}

/// The messages in a request's `context`. A client may have cut off its start to shorten it.
pub fn read(body: &Fields) -> Result<Vec<Message>> {
    let given = body.list("context")?.unwrap_or_default();
    let messages = unpack(given).filter(|messages| given.is_empty() || !messages.is_empty());
    let complaint = "must be the `context` of an earlier reply from this server";
    let mut messages = messages.ok_or_else(|| body.error("context", complaint))?;
    // Many templates refuse a conversation that starts with the assistant.
    if messages
        .first()
        .is_some_and(|first| first.role == "assistant")
    {
        messages.remove(0);
    }
    Ok(messages)
}

fn unpack(numbers: &[Value]) -> Option<Vec<Message>> {
    let mut texts: Vec<(&str, Vec<u8>)> = Vec::new();
    for number in numbers {
        let number = u32::try_from(number.as_u64()?).ok()?;
        match (number.checked_sub(FIRST_ROLE), texts.last_mut()) {
            (Some(role), _) => texts.push((*ROLES.get(role as usize)?, Vec::new())),
            (None, Some((_, text))) => {
                let bytes = number.to_be_bytes().into_iter().skip(1);
                text.extend(bytes.filter(|&byte| byte != PADDING));
            }
            (None, None) => {}
        }
    }
    let message = |(role, text): (_, Vec<u8>)| Message::text(role, &String::from_utf8_lossy(&text));
    Some(texts.into_iter().map(message).collect())
}

#[cfg(test)]
mod tests {
    use sconce_sdk::json;

    use super::*;

    fn back(context: impl Into<Value>) -> Result<Vec<Message>> {
        read(&Fields::at(
            "".into(),
            &json!({ "context": context.into() }),
        )?)
    }

    #[test]
    fn messages_come_back_even_from_a_shortened_context() {
        let texts = ["", "a\0é😀", "ab", "abc", "abcd"];
        let roles = ["system", "user", "assistant", "user", "assistant"];
        let messages: Vec<_> = (roles.iter().zip(texts))
            .map(|(role, text)| Message::text(role, text))
            .collect();
        let context = write(&messages);
        assert_eq!(back(&context[..]).unwrap(), messages);
        assert_eq!(back(&context[3..]).unwrap(), messages[3..]);
        assert_eq!(back(json!([])).unwrap(), []);
    }

    #[test]
    fn other_numbers_are_refused() {
        for context in [
            json!([1, 2, 3]),
            json!([FIRST_ROLE + 3]),
            json!([-1]),
            json!(["a"]),
        ] {
            assert_eq!(back(context).unwrap_err().detail("param"), "context");
        }
    }
}
