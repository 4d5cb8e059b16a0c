//! Rewriting llama.cpp's GBNF, which vLLM takes too, as the Lark that the host reads.
//!
//! The two have the same operators, so only names, strings and classes change. A rule that no
//! recursion leads through becomes a terminal, since the host matches those far faster.

use std::collections::HashMap;
use std::mem::take;

use sconce_sdk::json;

/// The host's limit on all of a generation's options.
const MAX_BYTES: usize = 4 << 20;

enum Piece<'a> {
    /// A rule's name.
    Name(&'a str),
    /// `::=`.
    Defines,
    /// A token of the model, such as `<[7]>`, which no terminal may hold.
    Token(&'a str),
    /// Anything else, as Lark writes it.
    Lark(String),
}

/// Whether a grammar starts with a rule of GBNF.
pub fn is_gbnf(text: &str) -> bool {
    let mut reader = Reader(text);
    matches!(
        (reader.piece(), reader.piece()),
        (Ok(Some(Piece::Name(_))), Ok(Some(Piece::Defines)))
    )
}

/// An error is the cause.
pub fn to_lark(text: &str) -> Result<String, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it has more than {MAX_BYTES} bytes"));
    }
    let rules = rules(text)?;
    let numbers: HashMap<&str, usize> = rules.iter().map(|rule| rule.0).zip(0..).collect();
    let number = |name: &str| {
        let missing = || format!("the rule `{name:.100}` is not defined");
        numbers.get(name).copied().ok_or_else(missing)
    };

    // A rule is a terminal once all that it uses are.
    let (mut users, mut unsettled) = (vec![Vec::new(); rules.len()], vec![0; rules.len()]);
    for (user, (_, pieces)) in rules.iter().enumerate() {
        for piece in pieces {
            if let Piece::Name(name) = piece {
                users[number(name)?].push(user);
            }
            unsettled[user] += usize::from(matches!(piece, Piece::Name(_) | Piece::Token(_)));
        }
    }
    let mut terminals: Vec<usize> = (0..rules.len()).filter(|&at| unsettled[at] == 0).collect();
    while let Some(terminal) = terminals.pop() {
        for user in take(&mut users[terminal]) {
            unsettled[user] -= 1;
            terminals.extend((unsettled[user] == 0).then_some(user));
        }
    }

    let name = |at: usize| format!("{}{at}", if unsettled[at] == 0 { 'T' } else { 'r' });
    let mut lark = format!("start: {}", name(number("root")?));
    for (at, (_, pieces)) in rules.iter().enumerate() {
        lark += &format!("\n{}:", name(at));
        for piece in pieces {
            lark.push(' ');
            match piece {
                Piece::Name(used) => lark += &name(number(used)?),
                Piece::Token(token) => lark += token,
                Piece::Lark(text) => lark += text,
                Piece::Defines => {}
            }
        }
    }
    Ok(lark + "\n")
}

/// A character as a regex matches it, in a class or outside.
pub fn regex_char(character: char) -> String {
    match character.is_ascii_alphanumeric() {
        true => character.to_string(),
        false => format!(r"\x{{{:x}}}", u32::from(character)),
    }
}

/// Each rule's name and body. A body runs to the next `name ::=`.
fn rules(text: &str) -> Result<Vec<(&str, Vec<Piece<'_>>)>, String> {
    let (mut reader, mut rules, mut pieces) = (Reader(text), Vec::new(), Vec::new());
    let at_line = |rest: &str, cause: &str| {
        let line = text[..text.len() - rest.len()].matches('\n').count() + 1;
        format!("on line {line}, {cause}")
    };
    let mut end_rule = |name, pieces| rules.extend(Option::zip(name, Some(pieces)));
    let mut name = None;
    while let Some(piece) = reader.piece().map_err(|cause| at_line(reader.0, cause))? {
        if !matches!(piece, Piece::Defines) {
            pieces.push(piece);
        } else if let Some(Piece::Name(next)) = pieces.pop() {
            end_rule(name.replace(next), take(&mut pieces));
        } else {
            return Err(at_line(reader.0, "`::=` must follow a rule's name"));
        }
    }
    end_rule(name, pieces);
    Ok(rules)
}

/// The text that is still to be read.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn piece(&mut self) -> Result<Option<Piece<'a>>, &'static str> {
        self.0 = self.0.trim_start();
        while self.0.starts_with('#') {
            self.0 = self
                .0
                .split_once(['\n', '\r'])
                .map_or("", |(_, rest)| rest.trim_start());
        }
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let Some(first) = self.0.chars().next() else {
            return Ok(None);
        };
        Ok(Some(match first {
            '"' => Piece::Lark(self.string()?),
            '[' => Piece::Lark(self.class()?),
            '.' => Piece::Lark(self.cut(1).replace('.', "/(?s:.)/")),
            '(' | ')' | '|' | '*' | '+' | '?' => Piece::Lark(self.cut(1).to_owned()),
            '{' => Piece::Lark(self.through('}').ok_or("a `{` is not closed")?.to_owned()),
            '<' => Piece::Token(self.through('>').ok_or("a `<` is not closed")?),
            _ if self.skip("::=") => Piece::Defines,
            _ if is_name(first) => {
                Piece::Name(self.cut(self.0.find(|c| !is_name(c)).unwrap_or(self.0.len())))
            }
            '!' => return Err("`!` before a token is not supported"),
            _ => return Err("there is a character that starts no name, string or class"),
        }))
    }

    fn string(&mut self) -> Result<String, &'static str> {
        self.cut(1);
        let mut text = String::new();
        while !self.skip("\"") {
            text.push(self.character()?);
        }
        Ok(json!(text).to_string().replace('\x7f', r"\u007f"))
    }

    fn class(&mut self) -> Result<String, &'static str> {
        self.cut(1);
        let (negated, mut ranges) = (if self.skip("^") { "^" } else { "" }, String::new());
        while !self.skip("]") {
            ranges += &regex_char(self.character()?);
            if !self.0.starts_with("-]") && self.skip("-") {
                ranges += &format!("-{}", regex_char(self.character()?));
            }
        }
        match (negated, ranges.as_str()) {
            ("^", "") => Ok("/(?s:.)/".to_owned()),
            (_, "") => Err("a class is empty"),
            _ => Ok(format!("/[{negated}{ranges}]/")),
        }
    }

    /// One character of a string or a class, which may be an escape.
    fn character(&mut self) -> Result<char, &'static str> {
        let is_escape = self.skip("\\");
        let character = self
            .0
            .chars()
            .next()
            .ok_or("a string or a class is not closed")?;
        self.cut(character.len_utf8());
        let digits = match character {
            _ if !is_escape => return Ok(character),
            'n' => return Ok('\n'),
            'r' => return Ok('\r'),
            't' => return Ok('\t'),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ if character.is_ascii_punctuation() => return Ok(character),
            _ => return Err("there is an unknown escape"),
        };
        let code = self
            .0
            .get(..digits)
            .and_then(|hex| u32::from_str_radix(hex, 16).ok());
        let character = code
            .and_then(char::from_u32)
            .ok_or("an escape names no character")?;
        self.cut(digits);
        Ok(character)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.0
            .strip_prefix(prefix)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn through(&mut self, last: char) -> Option<&'a str> {
        Some(self.cut(self.0.find(last)? + 1))
    }

    fn cut(&mut self, bytes: usize) -> &'a str {
        let (cut, rest) = self.0.split_at(bytes);
        self.0 = rest;
        cut
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NESTED: &str = "# Lists.\r\nroot ::= item | \"[\" (\n  root (\",\" root){0,2} # more\n) \"]\"\r\n\
                          item ::= digit+ [^\\x00-\\x1F\"/-]? \"\\u00e9\\n\" .\ndigit ::= [0-9] |";

    #[test]
    fn rules_without_recursion_become_terminals() {
        let expected = r#"start: r0
r0: T1 | "[" ( r0 ( "," r0 ) {0,2} ) "]"
T1: T2 + /[^\x{0}-\x{1f}\x{22}\x{2f}\x{2d}]/ ? "é\n" /(?s:.)/
T2: /[0-9]/ |
"#;
        assert!(is_gbnf(NESTED));
        assert_eq!(to_lark(NESTED).unwrap(), expected);
        assert_eq!(to_lark("root ::= <[7]>").unwrap(), "start: r0\nr0: <[7]>\n");
    }

    #[test]
    fn a_fault_has_its_place() {
        for (text, expected) in [
            ("a ::= \"x\"", "the rule `root` is not defined"),
            (
                "root ::= a\na ::= \"\\q\"",
                "on line 2, there is an unknown escape",
            ),
            (
                "root ::= \"a\" ::= b",
                "on line 1, `::=` must follow a rule's name",
            ),
        ] {
            assert_eq!(to_lark(text).unwrap_err(), expected);
        }
    }

    #[test]
    fn a_grammar_cut_anywhere_is_read_or_refused() {
        let text = NESTED.replace("Lists", "Lïsts").replace("00e9", "00é9");
        let ends = (0..=text.len()).filter_map(|end| text.get(..end));
        assert!(ends.filter(|cut| to_lark(cut).is_err()).count() > text.len() / 2);
    }
}
