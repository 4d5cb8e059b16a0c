//! The tags of each syntax.

use sconce_sdk::Marker;
use sconce_syntax::{CallSyntax, Tag};

/// What a tag is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Open,
    Close,
    CallId,
    Arguments,
    Function,
    FunctionEnd,
    Key,
    KeyEnd,
    Value,
    ValueEnd,
}

/// One syntax in one vocabulary.
pub struct Tags {
    pub syntax: CallSyntax,
    /// No spelling is the start of another.
    pub all: Vec<(Role, &'static str, Tag)>,
}

impl Tags {
    /// `None` for a syntax that has channels instead.
    pub fn of(syntax: CallSyntax, markers: &[Marker]) -> Option<Self> {
        use Role::*;

        const OPEN: (Role, &str) = (Open, "<tool_call>");
        const CLOSE: (Role, &str) = (Close, "</tool_call>");
        let spellings: &[(Role, &str)] = match syntax {
            CallSyntax::Harmony => return None,
            CallSyntax::Hermes | CallSyntax::SmolLm2 => &[OPEN, CLOSE],
            CallSyntax::Granite => &[(Open, "<|tool_call|>")],
            CallSyntax::Llama3 => &[(Open, "<|python_tag|>")],
            CallSyntax::Mistral | CallSyntax::MistralArgs => &[
                (Open, "[TOOL_CALLS]"),
                (CallId, "[CALL_ID]"),
                (Arguments, "[ARGS]"),
            ],
            CallSyntax::QwenXml => &[
                OPEN,
                CLOSE,
                (Function, "<function="),
                (FunctionEnd, "</function>"),
                (Key, "<parameter="),
                (ValueEnd, "</parameter>"),
            ],
            CallSyntax::Glm => &[
                OPEN,
                CLOSE,
                (Key, "<arg_key>"),
                (KeyEnd, "</arg_key>"),
                (Value, "<arg_value>"),
                (ValueEnd, "</arg_value>"),
            ],
        };
        let tag = |&(role, text)| (role, text, Tag::new(text, markers));
        let all = spellings.iter().map(tag).collect();
        Some(Self { syntax, all })
    }

    /// A tag that the syntax is known to have.
    pub fn get(&self, wanted: Role) -> &Tag {
        let found = self.all.iter().find(|(role, ..)| *role == wanted);
        &found.expect("the syntax has this tag").2
    }

    pub fn lark(&self, role: Role) -> String {
        self.get(role).lark()
    }
}
