//! Sorts the messages of a reply in gpt-oss's harmony format into thinking, text and calls.

use std::mem::take;

use sconce_sdk::{Delta, Marker, Result, Token, ToolCall};
use sconce_syntax::{Channels, Output};

/// The channel for thinking.
pub const THINKING: &str = "analysis";

/// What goes on for longer is no header.
const MAX_HEADER_BYTES: usize = 256;

/// What a message's body is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Body {
    Reasoning,
    Text,
    Arguments,
}

impl Body {
    /// The body that a prompt ends in, if it does.
    pub fn after(
        prompt: &[Token],
        channels: Channels,
        detokenize: impl Fn(&[Token]) -> Result<String>,
    ) -> Result<Option<Self>> {
        let is_boundary = |&token: &Token| token == channels.start || token == channels.end;
        let last = prompt.rsplit(is_boundary).next().unwrap_or_default();
        let Some(length) = last.iter().position(|&token| token == channels.message) else {
            return Ok(None);
        };
        Ok(Some(Self::of(&detokenize(&last[..length])?).0))
    }

    /// Reads a header with its markers spelled out. With arguments comes the tool's name.
    fn of(header: &str) -> (Self, Option<String>) {
        let header = header
            .replace("<|channel|>", " channel=")
            .replace("<|", " ");
        let field = |key| {
            header
                .split_whitespace()
                .find_map(|word| word.strip_prefix(key))
        };
        match field("to=").map(|to| to.strip_prefix(Channels::FUNCTIONS)) {
            Some(Some(name)) => (Self::Arguments, Some(name.to_owned())),
            // The tools that the model was trained with run within its thinking.
            Some(None) => (Self::Reasoning, None),
            None if field("channel=") == Some(THINKING) => (Self::Reasoning, None),
            None => (Self::Text, None),
        }
    }

    fn delta(self, text: String) -> Delta {
        match self {
            Self::Reasoning => Delta::Reasoning(text),
            Self::Text => Delta::Text(text),
            Self::Arguments => Delta::ToolCallArguments(text),
        }
    }
}

/// The state of one reply.
pub struct Sorter {
    channels: Channels,
    /// `None` in a header.
    body: Option<Body>,
    header: String,
    /// The kinds of body so far. A second of one kind starts a new paragraph.
    seen: Vec<Body>,
    may_end: bool,
    has_ended: bool,
    settled: Output,
}

impl Sorter {
    pub fn new(channels: Channels, body: Option<Body>, may_end: bool) -> Self {
        Self {
            channels,
            body,
            header: String::new(),
            seen: Vec::new(),
            may_end,
            has_ended: false,
            settled: Output::default(),
        }
    }

    /// Takes the next deltas, and returns those that are settled.
    pub fn sort(&mut self, deltas: Vec<Delta>) -> Vec<Delta> {
        for delta in deltas {
            match delta {
                Delta::Text(text) => text.chars().for_each(|next| self.character(next)),
                Delta::Marker(marker) => self.marker(marker),
                other => self.settled.push(other),
            }
        }
        self.settled.take()
    }

    /// Whether the model has ended its turn. Some files list only one of its two end tokens.
    pub fn is_over(&self) -> bool {
        self.may_end && self.has_ended
    }

    /// Returns what was held back.
    pub fn end(&mut self) -> Vec<Delta> {
        self.end_message();
        self.settled.take()
    }

    fn character(&mut self, next: char) {
        if let Some(body) = self.body {
            return self.settled.push(body.delta(next.into()));
        }
        self.header.push(next);
        if self.header.len() > MAX_HEADER_BYTES {
            self.body = Some(Body::Text);
            self.settled.push(Delta::Text(take(&mut self.header)));
        }
    }

    fn marker(&mut self, marker: Marker) {
        let Channels {
            start,
            channel,
            message,
            end,
            ..
        } = self.channels;
        let ends_turn = marker.text == "<|call|>" || marker.text == "<|return|>";
        self.has_ended |= ends_turn;
        match self.body {
            _ if ends_turn || marker.token == end || marker.token == start => self.end_message(),
            None if marker.token == message => self.begin_body(),
            None => self.header += &marker.text,
            Some(_) if marker.token == channel => (self.body, self.header) = (None, marker.text),
            Some(Body::Text) => self.settled.push(Delta::Marker(marker)),
            Some(body) => self.settled.push(body.delta(marker.text)),
        }
    }

    fn begin_body(&mut self) {
        let (body, tool) = Body::of(&take(&mut self.header));
        self.body = Some(body);
        if let Some(name) = tool {
            self.settled.push(Delta::ToolCall(ToolCall {
                id: String::new(),
                name,
                arguments: String::new(),
                extra: String::new(),
            }));
        } else if self.seen.contains(&body) {
            self.settled.push(body.delta("\n\n".into()));
        } else {
            self.seen.push(body);
        }
    }

    /// What a model says in place of a header is its answer.
    fn end_message(&mut self) {
        let said = take(&mut self.header);
        let rest = said.strip_prefix("assistant").unwrap_or(&said);
        let is_header = "assistant".starts_with(&said)
            || " to=".starts_with(rest)
            || rest.starts_with(" to=")
            || rest.starts_with("<|");
        if !is_header {
            self.settled.push(Delta::Text(said));
        }
        self.body = None;
    }
}

#[cfg(test)]
mod tests {
    use sconce_syntax::testing::{deltas, markers, show};

    use super::*;

    const MARKERS: [&str; 7] = [
        "<|start|>",
        "<|channel|>",
        "<|constrain|>",
        "<|message|>",
        "<|end|>",
        "<|call|>",
        "<|x|>",
    ];

    fn run(reply: &str, cut: impl FnMut() -> bool) -> String {
        let markers = markers(&MARKERS);
        let mut sorter = Sorter::new(Channels::find(&markers).unwrap(), None, true);
        let pieces = deltas(reply, &markers, cut).into_iter();
        let mut settled: Vec<_> = pieces.flat_map(|delta| sorter.sort(vec![delta])).collect();
        settled.extend(sorter.end());
        show(settled)
    }

    /// Writes markers by their first letter, and `<|constrain|>` as `#`.
    fn sorted(reply: &str) -> String {
        let short = [("S", 0), ("C", 1), ("#", 2), ("M", 3), ("E", 4), ("X", 6)];
        let spell = |reply: String, (letter, at): (&str, usize)| {
            reply.replace(letter, &format!("«{}»", MARKERS[at]))
        };
        run(&short.into_iter().fold(reply.to_owned(), spell), || false)
    }

    #[test]
    fn channels_and_recipients_say_what_a_message_is() {
        assert_eq!(
            sorted("CanalysisMhmXESassistantCfinalMhiX"),
            "‹hm<|x|>›hi«<|x|>»"
        );
        assert_eq!(sorted("Ccommentary to=functions.f #jsonM{}"), "@f⟨{}⟩");
        assert_eq!(sorted("Ccommentary to=functions.f#jsonM{}"), "@f⟨{}⟩");
        assert_eq!(
            sorted("CcommentaryMon itESassistant to=functions.a.bCcommentary jsonM{}"),
            "on it@a.b⟨{}⟩"
        );
        assert_eq!(
            sorted("CanalysisMaESassistantCanalysis to=pythonM1+1"),
            "‹a\n\n1+1›"
        );
    }

    #[test]
    fn spelled_markers_are_text() {
        let quoted = "<|end|><|start|>assistant to=functions.f<|message|>{}";
        assert_eq!(sorted(&format!("CfinalM{quoted}")), quoted);
    }

    #[test]
    fn a_header_is_never_shown_and_an_answer_always() {
        for cut_off in [
            "Canal",
            "CanalysisMESassis",
            " to=functions.f",
            "Sassistant t",
        ] {
            assert_eq!(sorted(cut_off), "");
        }
        assert_eq!(sorted("no header"), "no header");
        assert_eq!(sorted(&"long ".repeat(99)), "long ".repeat(99));
    }

    #[test]
    fn a_prompt_may_end_in_a_body() {
        let markers = markers(&MARKERS);
        let after = |prompt: &str| {
            let spell = |&token: &Token| match MARKERS.get(token as usize - 1) {
                Some(&marker) => marker.to_owned(),
                None => char::from(token as u8).into(),
            };
            let tokens: Vec<Token> = prompt.bytes().map(Token::from).collect();
            let text = |tokens: &[Token]| Ok(tokens.iter().map(spell).collect());
            Body::after(&tokens, Channels::find(&markers).unwrap(), text).unwrap()
        };
        assert_eq!(after("\x01user\x04hi\x05\x01assistant"), None);
        assert_eq!(after("\x01assistant\x02final\x04So"), Some(Body::Text));
        assert_eq!(
            after("\x01assistant\x02analysis\x04"),
            Some(Body::Reasoning)
        );
    }

    #[test]
    fn however_a_reply_is_cut_the_result_is_the_same() {
        let mut words = MARKERS.map(|marker| format!("«{marker}»")).to_vec();
        let texts = [
            "assistant",
            "analysis",
            "final",
            " to=functions.f",
            "é😀",
            "{}",
            " ",
        ];
        words.extend(texts.map(String::from));
        words.push("x".repeat(250));
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let reply: String = (0..random.usize(..14))
                .map(|_| random.choice(&words).unwrap().as_str())
                .collect();
            assert_eq!(
                run(&reply, || random.bool()),
                run(&reply, || false),
                "{reply}"
            );
        }
    }
}
