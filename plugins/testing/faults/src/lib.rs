//! The faults that every kind of plugin can commit.

pub mod flaws;

use std::hint::black_box;

use sconce_sdk::context::{Level, log};
use sconce_sdk::{Error, Result, Turn, Value, context, json};

/// Commits the fault of this name. Any other name does nothing.
pub fn commit(fault: &str) -> Result<()> {
    match fault {
        "trap" => std::process::abort(),
        "loop" => loop {
            black_box(());
        },
        "memory" => loop {
            std::mem::forget(black_box(Vec::<u8>::with_capacity(1 << 20)));
        },
        "recursion" => drop(black_box(descend(u64::MAX))),
        "big-call" => log(Level::Debug, &"x".repeat(8 << 20)),
        "log-flood" => (0..100_000).for_each(|_| log(Level::Warn, "flood\nforged line")),
        "refuse" => return Err(Error::new(422, "refused", "the plugin says no")),
        "big-error" => return Err(Error::invalid("x".repeat(1 << 20))),
        "bad-status" => return Err(Error::new(200, "fine", "an error that claims success")),
        _ => {}
    }
    Ok(())
}

#[inline(never)]
fn descend(depth: u64) -> Option<String> {
    let below = descend(black_box(depth).checked_sub(1)?);
    black_box(below)
}

/// A fault that a generation's options ask for, as `"KEY": {"fault": NAME, "step": N}`.
pub struct Planned {
    fault: String,
    /// With none, the fault is due in `begin`.
    step: Option<u64>,
    steps_taken: u64,
}

impl Planned {
    /// Reads the setting `key`, or else the option.
    pub fn read(turn: &Turn, key: &str) -> Result<Option<Self>> {
        let options = Value::Object(json::object(&turn.options())?);
        let setting = context::config(|config| Ok(config.get(key).cloned()))?;
        let plan = setting.as_ref().unwrap_or(&options[key]);
        Ok(plan["fault"].as_str().map(|fault| Self {
            fault: fault.to_owned(),
            step: plan["step"].as_u64(),
            steps_taken: 0,
        }))
    }

    /// The fault's name.
    pub fn name(&self) -> &str {
        &self.fault
    }

    /// The fault's name if it is due in `begin`, and otherwise an empty one.
    pub fn at_begin(&self) -> &str {
        if self.step.is_none() { &self.fault } else { "" }
    }

    /// Counts a step. Returns the fault's name if it is due now, and otherwise an empty one.
    pub fn at_step(&mut self) -> &str {
        let due = self.step == Some(self.steps_taken);
        self.steps_taken += 1;
        if due { &self.fault } else { "" }
    }
}
