//! For the tests of formatters: replies written as strings, with each marker between « and ».

use sconce_sdk::{Delta, Marker};

use crate::Output;

/// A vocabulary's markers, with ids from 1.
pub fn markers(texts: &[&str]) -> Vec<Marker> {
    let marker = |(token, text): (u32, &&str)| Marker {
        token,
        text: (*text).to_owned(),
    };
    (1..).zip(texts).map(marker).collect()
}

/// A reply in deltas, with a new one wherever `cut` says so. A marker that the vocabulary lacks is
/// text.
pub fn deltas(reply: &str, markers: &[Marker], mut cut: impl FnMut() -> bool) -> Vec<Delta> {
    let mut deltas = Vec::new();
    for (index, piece) in reply.split(['«', '»']).enumerate() {
        let marker = markers.iter().find(|marker| marker.text == piece);
        if let Some(marker) = marker.filter(|_| index % 2 == 1) {
            deltas.push(Delta::Marker(marker.clone()));
            continue;
        }
        for next in piece.chars() {
            match deltas.last_mut() {
                Some(Delta::Text(text)) if !cut() => text.push(next),
                _ => deltas.push(Delta::Text(next.into())),
            }
        }
    }
    deltas
}

/// Shows reasoning as `‹this›`, a call as `@name` and its arguments as `⟨this⟩`.
pub fn show(deltas: impl IntoIterator<Item = Delta>) -> String {
    let mut joined = Output::default();
    deltas.into_iter().for_each(|delta| joined.push(delta));
    let show = |delta| match delta {
        Delta::Text(text) | Delta::Other(text) => text,
        Delta::Marker(marker) => format!("«{}»", marker.text),
        Delta::Reasoning(text) => format!("‹{text}›"),
        Delta::ToolCall(call) => format!("@{}", call.name),
        Delta::ToolCallArguments(text) => format!("⟨{text}⟩"),
    };
    joined.take().into_iter().map(show).collect()
}
