//! A formatter that commits the fault named in the option `formatter`.

use faulty_faults::flaws::Flaw;
use faulty_faults::{Planned, commit};
use sconce_sdk::{Delta, Formatter, Marker, Result, Turn};

struct Faulty(Planned, Flaw);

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
        let flaw = Flaw::of_turn(turn)?;
        flaw.lock()?;
        Ok(Some(Self(planned, flaw)))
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
            if let Delta::Text(text) = delta {
                self.1.see(text);
            }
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

    fn finish(&mut self, _turn: &Turn) -> Result<Vec<Delta>> {
        self.1.unlock().map(|()| Vec::new())
    }
}

sconce_sdk::export_formatter!(Faulty);
