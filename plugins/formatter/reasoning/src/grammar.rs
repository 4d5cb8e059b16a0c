//! Lets a model think before an answer that is constrained.

use sconce_syntax::Channels;
use sconce_syntax::lark::{Rules, TEXT, token};

use crate::channels::{Body, THINKING};
use crate::splitter::Place;
use crate::syntax::Syntax;

/// What models put around their tags. It has a bound, or a small one would pad for ever.
const SPACE: &str = r"/[ \n]{1,4}/?";

/// The constraint for thinking between tags, followed by `answer`.
pub fn for_tags(syntax: &Syntax, place: Place, answer: &str) -> String {
    let mut rules = Rules::default();
    let answer = rules.rule("answer", answer);
    let (open, close) = (syntax.open.lark(), syntax.close.lark());
    let is_spelled = syntax.open.token.or(syntax.close.token).is_none();
    let thinking = match place {
        // As one terminal, or an answer that may be any text would swallow the tags.
        Place::Start if is_spelled => {
            let block = rules.lazy(&format!("{SPACE} {open} {TEXT}? {close}"));
            format!("({block} {SPACE})?")
        }
        Place::Start => format!("({SPACE} {open} {} {SPACE})?", rules.until(&syntax.close)),
        Place::Opened | Place::Thinking => {
            let repeated = syntax.open.token.map(|_| open + "?").unwrap_or_default();
            format!("{repeated} {} {SPACE}", rules.until(&syntax.close))
        }
        Place::Closed | Place::Answer => SPACE.to_owned(),
    };
    rules.constraint(&format!("{thinking} {answer}"))
}

/// The constraint for a message of thinking, followed by one with `answer`. `body` is the message
/// that the prompt ends in, and `is_framed` says that `answer` has its header already.
pub fn for_channels(
    channels: Channels,
    body: Option<Body>,
    answer: &str,
    is_framed: bool,
) -> String {
    let mut rules = Rules::default();
    let answer = rules.rule("answer", answer);
    let message = match is_framed {
        true => answer.clone(),
        false => channels.lark("final", &answer),
    };
    let (end, start) = (token(channels.end), token(channels.start));
    let thought = format!(r#"{TEXT}? {end} {start} "assistant""#);
    rules.constraint(&match body {
        None => format!("({})? {message}", channels.lark(THINKING, &thought)),
        Some(Body::Reasoning) => format!("{thought} {message}"),
        Some(_) => answer,
    })
}
