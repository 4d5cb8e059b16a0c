//! A formatter that puts the setting `stamp` after each piece of text, to show who served it.
//!
//! It commits the fault in the setting `at_begin` when a turn begins. Once there is text, it commits
//! the one in the setting `at_text`, and the one in the option `stamp_fault`.

use faulty_faults::commit;
use sconce_sdk::{Delta, Fields, Formatter, Result, Turn, context, json};

struct Stamp {
    stamp: String,
    faults: [String; 2],
}

fn text(fields: &Fields, key: &str) -> Result<String> {
    Ok(fields.string(key)?.unwrap_or_default().to_owned())
}

impl Formatter for Stamp {
    fn begin(turn: &Turn) -> Result<Option<Self>> {
        let setting = |key| context::config(|config| text(config, key));
        commit(&setting("at_begin")?)?;
        let asked = text(&Fields::new(&json::object(&turn.options())?), "stamp_fault")?;
        Ok(Some(Self {
            stamp: setting("stamp")?,
            faults: [setting("at_text")?, asked],
        }))
    }

    fn push(&mut self, _turn: &Turn, mut deltas: Vec<Delta>) -> Result<Vec<Delta>> {
        for delta in &mut deltas {
            if let Delta::Text(text) = delta {
                self.faults.iter().try_for_each(|fault| commit(fault))?;
                text.push_str(&self.stamp);
            }
        }
        Ok(deltas)
    }
}

sconce_sdk::export_formatter!(Stamp);
