//! A formatter that commits the fault named in the option `formatter`.

use faulty_faults::{Planned, commit};
use sconce_sdk::{Delta, Formatter, Marker, Result, Turn};

struct Faulty(Planned);

impl Formatter for Faulty {
    fn begin(turn: &Turn) -> Result<Option<Self>> {
        let Some(planned) = Planned::read(turn, "formatter")? else {
            return Ok(None);
        };
        match planned.at_begin() {
            "set-options" => {
                turn.set_option("max_tokens", "1")?;
                turn.set_option("sconce:note", "\"from a plugin\"")?;
            }
            "ask-scores" => turn.set_option("logprobs", "1")?,
            fault => commit(fault)?,
        }
        Ok(Some(Self(planned)))
    }

    fn push(&mut self, turn: &Turn, mut deltas: Vec<Delta>) -> Result<Vec<Delta>> {
        match self.0.at_step() {
            "bad-token" => deltas.push(Delta::Marker(Marker {
                token: u32::MAX,
                text: "?".into(),
            })),
            "stop" => turn.stop("content_filter"),
            fault => commit(fault)?,
        }
        for delta in &mut deltas {
            match (self.0.name(), delta) {
                ("shout", Delta::Text(text)) => *text = text.to_uppercase(),
                ("redact", Delta::Text(text)) => *text = text.replace("there", "*****"),
                ("set-options", Delta::Text(text)) => *text = turn.options(),
                // An API plugin skips these, so only the host's count of them can end the flood.
                ("flood", delta) => *delta = Delta::Other(format!("{:60000}", "{}")),
                _ => {}
            }
        }
        Ok(deltas)
    }
}

sconce_sdk::export_formatter!(Faulty);
