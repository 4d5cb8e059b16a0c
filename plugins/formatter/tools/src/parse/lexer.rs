//! From text and markers to characters and tags.

use sconce_sdk::Token;

use crate::tags::{Role, Tags};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symbol {
    Char(char),
    /// With its spelling, for where it turns out to be text.
    Tag(Role, &'static str),
}

impl Symbol {
    pub fn spell(self, text: &mut String) {
        match self {
            Self::Char(next) => text.push(next),
            Self::Tag(_, spelling) => *text += spelling,
        }
    }
}

pub struct Lexer {
    pub tags: Tags,
    /// What may be the start of a tag that is no marker.
    partial: String,
}

impl Lexer {
    pub fn new(tags: Tags) -> Self {
        let partial = String::new();
        Self { tags, partial }
    }

    pub fn text(&mut self, text: &str) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        for next in text.chars() {
            self.partial.push(next);
            while !self.partial.is_empty() {
                let mut spelled = self.tags.all.iter().filter(|(.., tag)| tag.token.is_none());
                match spelled.find(|(_, text, _)| text.starts_with(&self.partial)) {
                    Some(&(role, text, _)) if text == self.partial => {
                        symbols.push(Symbol::Tag(role, text));
                        self.partial.clear();
                    }
                    Some(_) => break,
                    None => symbols.push(Symbol::Char(self.partial.remove(0))),
                }
            }
        }
        symbols
    }

    /// The tag that a marker is, if it is one of this syntax.
    pub fn marker(&self, token: Token) -> Option<Symbol> {
        let found = self
            .tags
            .all
            .iter()
            .find(|(.., tag)| tag.token == Some(token));
        found.map(|&(role, text, _)| Symbol::Tag(role, text))
    }

    /// Gives up on the tag that was begun.
    pub fn flush(&mut self) -> Vec<Symbol> {
        self.partial.drain(..).map(Symbol::Char).collect()
    }
}
