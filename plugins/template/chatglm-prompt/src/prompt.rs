//! The three formats.

use sconce_sdk::Marker;
use sconce_sdk::Segment::{self, Markup, Text};

use crate::turns::{Chat, Role};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    One,
    Two,
    Three,
}

impl Version {
    /// `None` for any other model. GLM-4 shares the architecture, but spells `sop` as `<sop>`.
    pub fn of(architecture: &str, markers: &[Marker]) -> Option<Self> {
        let has = |text| markers.iter().any(|marker| marker.text == text);
        match architecture {
            "chatglm1" => Some(Self::One),
            "chatglm" if has("sop") && has("<|user|>") => Some(Self::Three),
            "chatglm" if has("sop") => Some(Self::Two),
            _ => None,
        }
    }

    pub fn write(self, chat: Chat) -> Vec<Segment> {
        let start = Markup("[gMASK]sop".into());
        let reply = chat.reply.clone();
        let mut prompt = match self {
            // It fills in a blank, so its markers come between the prompt and the reply.
            Self::One => {
                let text = match rounds(chat).as_mut_slice() {
                    [(question, None)] => std::mem::take(question),
                    rounds => write_rounds(rounds, 0, "\n"),
                };
                vec![Text(text), Markup("[gMASK]<sop>".into())]
            }
            Self::Two => vec![start, Text(write_rounds(&rounds(chat), 1, "\n\n"))],
            Self::Three => [start].into_iter().chain(roles(chat)).collect(),
        };
        if let Some(reply) = reply.filter(|reply| !reply.is_empty()) {
            let space = if self == Self::One { "" } else { " " };
            prompt.push(Text(format!("{space}{reply}")));
        }
        prompt
    }
}

/// Questions with their answers. With no role of its own, a system message answers the latest
/// question, or an empty one, as in the publisher's server.
fn rounds(chat: Chat) -> Vec<(String, Option<String>)> {
    let (mut rounds, mut latest) = (Vec::new(), String::new());
    let mut unanswered = Vec::new();
    let mut instructions = chat.instructions;
    for (role, text) in chat.turns {
        if role == Role::User {
            unanswered.extend(instructions.take().into_iter().chain([text]));
            continue;
        }
        if !unanswered.is_empty() {
            latest = std::mem::take(&mut unanswered).join("\n");
        }
        rounds.push((latest.clone(), Some(text)));
    }
    if chat.reply.is_some() || !unanswered.is_empty() {
        rounds.push((unanswered.join("\n"), None));
    }
    rounds
}

fn write_rounds(rounds: &[(String, Option<String>)], first: usize, gap: &str) -> String {
    let round = |(number, (question, answer)): (usize, &(String, Option<String>))| {
        let answer = answer.as_ref().map(|answer| format!("{answer}{gap}"));
        format!(
            "[Round {number}]{gap}问：{question}{gap}答：{}",
            answer.unwrap_or_default()
        )
    };
    (first..).zip(rounds).map(round).collect()
}

/// The publisher encodes each message by itself, which puts a space before it.
fn roles(chat: Chat) -> Vec<Segment> {
    let instructions = chat.instructions.map(|text| (Role::System, text));
    let mut prompt = Vec::new();
    for (role, text) in instructions.into_iter().chain(chat.turns) {
        let marker = match role {
            Role::System => "<|system|>\n",
            Role::User => "<|user|>\n",
            Role::Assistant => "<|assistant|>\n",
        };
        prompt.push(Markup(marker.into()));
        prompt.extend((!text.is_empty()).then(|| Text(format!(" {text}"))));
    }
    // The line after the marker is for the name of a tool in ChatGLM3's own syntax. Ending it here
    // keeps it out of the reply.
    prompt.extend(chat.reply.map(|_| Markup("<|assistant|>\n".into())));
    prompt
}

#[cfg(test)]
mod tests {
    use sconce_sdk::{Conversation, Message};
    use sconce_syntax::testing::markers;

    use super::Version::*;
    use super::*;

    fn conversation(messages: &[(&str, &str)]) -> Conversation {
        let messages = messages
            .iter()
            .map(|&(role, text)| Message::text(role, text));
        Conversation::new(messages.collect())
    }

    fn shown(version: Version, conversation: Conversation) -> String {
        let show = |segment| match segment {
            Markup(markup) => format!("«{markup}»"),
            Text(text) => text,
            other => panic!("unexpected {other:?}"),
        };
        let prompt = version.write(Chat::read(conversation).unwrap());
        prompt.into_iter().map(show).collect()
    }

    #[test]
    fn the_vocabulary_tells_the_version() {
        assert_eq!(Version::of("chatglm1", &[]), Some(One));
        assert_eq!(Version::of("chatglm", &markers(&["sop"])), Some(Two));
        assert_eq!(
            Version::of("chatglm", &markers(&["sop", "<|user|>"])),
            Some(Three)
        );
        assert_eq!(
            Version::of("chatglm", &markers(&["<sop>", "<|user|>"])),
            None
        );
        assert_eq!(Version::of("llama", &markers(&["sop"])), None);
    }

    #[test]
    fn each_version_has_its_publishers_format() {
        let chat = || conversation(&[("user", "a"), ("assistant", "b"), ("user", "[gMASK]")]);
        assert_eq!(
            shown(One, conversation(&[("user", "a")])),
            "a«[gMASK]<sop>»"
        );
        assert_eq!(
            shown(One, chat()),
            "[Round 0]\n问：a\n答：b\n[Round 1]\n问：[gMASK]\n答：«[gMASK]<sop>»"
        );
        assert_eq!(
            shown(Two, chat()),
            "«[gMASK]sop»[Round 1]\n\n问：a\n\n答：b\n\n[Round 2]\n\n问：[gMASK]\n\n答："
        );
        assert_eq!(
            shown(Three, chat()),
            "«[gMASK]sop»«<|user|>\n» a«<|assistant|>\n» b«<|user|>\n» [gMASK]«<|assistant|>\n»"
        );
    }

    #[test]
    fn no_message_is_lost_between_rounds() {
        let chat = conversation(&[("system", "s"), ("user", "a"), ("user", "b")]);
        assert_eq!(
            shown(One, chat),
            "[Round 0]\n问：\n答：s\n[Round 1]\n问：a\nb\n答：«[gMASK]<sop>»"
        );
    }

    #[test]
    fn a_reply_can_be_continued() {
        let mut chat = conversation(&[("user", "a"), ("assistant", "So")]);
        chat.variables = r#"{"continue_final_message": true}"#.into();
        assert_eq!(shown(One, chat.clone()), "a«[gMASK]<sop>»So");
        assert!(shown(Two, chat).ends_with("答： So"));
    }

    #[test]
    fn tools_that_may_not_be_called_are_left_out() {
        let mut chat = conversation(&[("user", "a")]);
        chat.tools = vec![r#"{"name":"f"}"#.into()];
        chat.variables = r#"{"tool_choice": "none"}"#.into();
        assert_eq!(shown(One, chat), "a«[gMASK]<sop>»");
    }

    #[test]
    fn tools_are_written_into_the_messages() {
        let mut chat = conversation(&[("user", "a"), ("assistant", "b"), ("tool", "sun")]);
        chat.tools = vec![r#"{"name":"f"}"#.into()];
        for version in [One, Two, Three] {
            let prompt = shown(version, chat.clone());
            assert!(
                prompt.contains("<tools>\n{\"name\":\"f\"}\n</tools>"),
                "{prompt}"
            );
            assert!(
                prompt.contains("<tool_response>\nsun\n</tool_response>"),
                "{prompt}"
            );
        }
    }
}
