//! Keeping a coding agent's prompt the same from one turn to the next.
//!
//! Claude Code writes notes for Anthropic's servers into its system prompt, and they change with
//! each request. They mean nothing to a model, and the prefix cache would be lost from the first
//! of them on. Proxies pass them along, so they arrive in every protocol.

use crate::{Message, Part};

const BILLING: &str = "x-anthropic-billing-header:";
const COUNTDOWN: (&str, &str) = ("<total_tokens>", " tokens left</total_tokens>");

/// Drops those notes from system messages, and any such message that held nothing else.
pub fn steady(mut messages: Vec<Message>) -> Vec<Message> {
    messages.retain_mut(|message| {
        if !matches!(message.role.as_str(), "system" | "developer") {
            return true;
        }
        let had_parts = !message.parts.is_empty();
        message.parts.retain_mut(|part| match part {
            Part::Text(text) if text.contains(BILLING) || text.contains(COUNTDOWN.0) => {
                *text = without_countdowns(&without_billing(text));
                !text.trim().is_empty()
            }
            _ => true,
        });
        !(had_parts && message.parts.is_empty())
    });
    messages
}

/// Some proxies join blocks with nothing between them, so the note ends with its last field and
/// not with its line.
fn without_billing(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some((before, mut after)) = text.split_once(BILLING) {
        kept += before;
        if kept.is_empty() || kept.ends_with('\n') {
            while let Some(rest) = after_field(after) {
                after = rest;
            }
            after = after.trim_start();
        } else {
            kept += BILLING;
        }
        text = after;
    }
    kept + text
}

/// What follows a leading ` key=value;`.
fn after_field(text: &str) -> Option<&str> {
    let in_key = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let key_on = text.trim_start_matches(' ');
    let value_on = key_on.trim_start_matches(in_key).strip_prefix('=')?;
    let rest = value_on.trim_start_matches(|c: char| c != ';' && !c.is_whitespace());
    Some(rest.strip_prefix(';').unwrap_or(rest))
}

/// One more is added at each turn, so the space before each goes too.
fn without_countdowns(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some((before, after)) = text.split_once(COUNTDOWN.0) {
        let past_count = after.trim_start_matches(|c: char| c.is_ascii_alphanumeric());
        text = match past_count.strip_prefix(COUNTDOWN.1) {
            Some(rest) => {
                kept += before.trim_end();
                rest
            }
            None => {
                kept.extend([before, COUNTDOWN.0]);
                after
            }
        };
    }
    kept + text
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: &str = "x-anthropic-billing-header: cc_version=2.1.37.0d9; cch=fa690;";
    const LEFT: &str = "<total_tokens>14999436 tokens left</total_tokens>";

    #[test]
    fn notes_go_however_the_blocks_were_joined() {
        let expected = [Message::text("system", "Be brief; x=1;")];
        for joint in ["", " ", "\n", "\r\n", "\n\n"] {
            let text = [NOTE, "Be brief; x=1;", LEFT, LEFT].join(joint);
            assert_eq!(steady(vec![Message::text("system", &text)]), expected);
        }
        let parts = [NOTE, "Be brief; x=1;"].map(|text| Part::Text(text.into()));
        let messages = vec![
            Message::new("system", parts.into()),
            Message::text("developer", LEFT),
        ];
        assert_eq!(steady(messages), expected);
    }

    #[test]
    fn other_text_stays() {
        let messages = vec![
            Message::text("system", ""),
            Message::text("system", &format!("Explain {NOTE} and <total_tokens>.")),
            Message::text("user", NOTE),
            Message::text("tool", LEFT),
        ];
        assert_eq!(steady(messages.clone()), messages);
    }
}
