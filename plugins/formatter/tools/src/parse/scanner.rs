//! Finding the end of a JSON value as it is written.

use sconce_syntax::escape;

/// Follows strings and brackets, and checks nothing else.
#[derive(Default)]
pub struct Scanner {
    closers: Vec<char>,
    pub in_string: bool,
    is_escaped: bool,
}

impl Scanner {
    /// Returns the character as JSON must have it: models often leave a line's end unescaped.
    pub fn push(&mut self, next: char) -> String {
        let was_escaped = std::mem::take(&mut self.is_escaped);
        match next {
            _ if was_escaped => {}
            '"' => self.in_string = !self.in_string,
            '\\' => self.is_escaped = self.in_string,
            '\0'..' ' if self.in_string => return escape(&next.to_string()),
            _ if self.in_string => {}
            '{' => self.closers.push('}'),
            '[' => self.closers.push(']'),
            '}' | ']' => drop(self.closers.pop()),
            _ => {}
        }
        next.into()
    }

    /// Whether it is outside every string and bracket.
    pub fn is_level(&self) -> bool {
        self.closers.is_empty() && !self.in_string
    }

    /// The brackets that the value still lacks.
    pub fn close(&mut self) -> String {
        self.closers.drain(..).rev().collect()
    }
}
