//! A sampler that commits the fault named in the option `sampler`.

use faulty_faults::flaws::Flaw;
use faulty_faults::{Planned, commit};
use sconce_sdk::{Logits, Plan, Result, Sampler, Turn};

struct Faulty(Planned, Flaw);

impl Sampler for Faulty {
    fn begin(turn: &Turn, plan: &Plan) -> Result<Option<Self>> {
        let Some(planned) = Planned::read(turn, "sampler")? else {
            return Ok(None);
        };
        match planned.at_begin() {
            "bad-token" => plan.bias(&[(u32::MAX, 1.0)])?,
            "many-stages" => (0..50).try_for_each(|_| plan.top_p(0.999))?,
            "no-policy" => return plan.step_by_step().map(|()| None),
            "stop" => turn.stop("content_filter"),
            fault => commit(fault)?,
        }
        Ok(Some(Self(planned, Flaw::of_turn(turn)?)))
    }

    fn adjust(&mut self, turn: &Turn, logits: &Logits) -> Result<bool> {
        match self.0.at_step() {
            "bad-token" => logits.keep(&[u32::MAX])?,
            "long-list" => logits.keep(&vec![0; 2 << 20])?,
            "late-option" => turn.set_option("max_tokens", "1")?,
            "stop" => turn.stop("content_filter"),
            fault => commit(fault)?,
        }
        if self.1.is_set() {
            let bytes = turn.model().token_bytes(&logits.accepted())?.concat();
            if self.1.is("half-character") {
                str::from_utf8(&bytes).unwrap();
            }
            self.1.see(&String::from_utf8_lossy(&bytes));
        }
        if self.0.name() == "scan" {
            // No fault: this is as much as an honest sampler does at each step.
            std::hint::black_box(logits.all().into_iter().fold(f32::MIN, f32::max));
        }
        Ok(true)
    }
}

sconce_sdk::export_sampler!(Faulty);
