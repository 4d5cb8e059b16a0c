//! Mistakes that a plugin's author could make, and that a few ordinary requests would not show.

use std::hint::black_box;

use sconce_sdk::context::{Level, log};
use sconce_sdk::{Error, Result, Turn, Value, context, json, key_value};

/// The mistake that the setting `flaw` names.
pub struct Flaw {
    name: String,
    seen: String,
}

impl Flaw {
    /// Reads the setting. The flaw `trusting` then takes a `size` in `fields` for a whole number.
    pub fn new(fields: &Value) -> Result<Self> {
        let name = context::config(|config| Ok(config.string("flaw")?.map(str::to_owned)))?;
        let flaw = Self {
            name: name.unwrap_or_default(),
            seen: String::new(),
        };
        if flaw.is("trusting") && !fields["size"].is_null() {
            black_box(fields["size"].as_u64().expect("a whole number"));
        }
        Ok(flaw)
    }

    /// As [`Flaw::new`], with a generation's options.
    pub fn of_turn(turn: &Turn) -> Result<Self> {
        Self::new(&json::object(&turn.options())?.into())
    }

    /// Whether the setting is given, be it as `none`.
    pub fn is_set(&self) -> bool {
        !self.name.is_empty()
    }

    /// Whether it is this one.
    pub fn is(&self, name: &str) -> bool {
        self.name == name
    }

    /// Takes in a piece of text, at a cost that some flaws make too high.
    pub fn see(&mut self, text: &str) {
        match self.name.as_str() {
            "rescanning" => {
                self.seen += text;
                black_box(self.seen.chars().filter(|c| c.is_alphabetic()).count());
            }
            "hoarding" => std::mem::forget(black_box(Vec::<u8>::with_capacity(1 << 17))),
            "chatty" => log(Level::Debug, text),
            _ => {}
        }
    }

    /// The flaw `locking` allows one reply at a time, and counts on reaching [`Flaw::unlock`].
    pub fn lock(&self) -> Result<()> {
        if self.is("locking") && !key_value::compare_and_swap("lock", None, Some(b""), None)? {
            return Err(Error::new(409, "busy", "another reply is being written"));
        }
        Ok(())
    }

    /// Ends what [`Flaw::lock`] began.
    pub fn unlock(&self) -> Result<()> {
        match self.is("locking") {
            true => key_value::delete("lock"),
            false => Ok(()),
        }
    }
}
