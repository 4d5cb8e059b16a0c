//! The `decoding` interface.

use sconce_engine::Stage;
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Fallible, check_count};
use crate::bindings::decoding::{Host, HostLogits, HostPlan, HostTurn};
use crate::generation::{PausedLogits, PlanDraft, SharedTurn};
use crate::instance::Guest;
use crate::model::SharedModel;
use crate::{Error, Guard};

type Turn = Resource<SharedTurn>;
type Plan = Resource<PlanDraft>;
type Logits = Resource<PausedLogits>;

impl Host for Guest {}

impl HostTurn for Guest {
    fn model(&mut self, turn: Turn) -> Result<Resource<SharedModel>> {
        let model = self.table.get(&turn)?.model.clone();
        Ok(self.table.push(model)?)
    }

    fn options(&mut self, turn: Turn) -> Result<String> {
        Ok(self.table.get(&turn)?.options())
    }

    fn set_option(&mut self, turn: Turn, key: String, value: String) -> Fallible<()> {
        let turn = self.table.get(&turn)?;
        self.hand_over(turn.set_option(key, &value, self.plugin()))
    }

    fn tools(&mut self, turn: Turn) -> Result<Vec<String>> {
        Ok(self.table.get(&turn)?.tools.clone())
    }

    fn prompt_length(&mut self, turn: Turn) -> Result<u32> {
        Ok(self.table.get(&turn)?.prompt.len() as u32)
    }

    fn prompt_tail(&mut self, turn: Turn, count: u32) -> Result<Vec<u32>> {
        let prompt = &self.table.get(&turn)?.prompt;
        Ok(prompt[prompt.len().saturating_sub(count as usize)..].to_vec())
    }

    fn stop(&mut self, turn: Turn, reason: String) -> Result<()> {
        self.table.get(&turn)?.stop(reason)
    }

    fn drop(&mut self, turn: Turn) -> Result<()> {
        self.table.delete(turn)?;
        Ok(())
    }
}

impl Guest {
    fn push_stage(&mut self, plan: &Plan, stage: Stage) -> Fallible<()> {
        let pushed = self.table.get_mut(plan)?.push(stage, &self.warden.plugin);
        self.checked(pushed)
    }

    /// Only bad tokens, values and stages are refused, and they are counted against the plugin.
    fn checked<T>(&self, outcome: Result<T, Error>) -> Fallible<T> {
        Ok(outcome.inspect_err(|_| self.warden.note(Guard::Contract)))
    }
}

impl HostPlan for Guest {
    fn bias(&mut self, plan: Plan, biases: Vec<(u32, f32)>) -> Fallible<()> {
        self.push_stage(&plan, Stage::Bias(biases))
    }

    fn repetition_penalty(&mut self, plan: Plan, factor: f32, window: Option<u32>) -> Fallible<()> {
        let window = window.map(|window| window as usize);
        self.push_stage(&plan, Stage::RepetitionPenalty { factor, window })
    }

    fn frequency_penalty(&mut self, plan: Plan, frequency: f32, presence: f32) -> Fallible<()> {
        self.push_stage(
            &plan,
            Stage::FrequencyPenalty {
                frequency,
                presence,
            },
        )
    }

    fn temperature(&mut self, plan: Plan, value: f32) -> Fallible<()> {
        self.push_stage(&plan, Stage::Temperature(value))
    }

    fn top_k(&mut self, plan: Plan, count: u32) -> Fallible<()> {
        self.push_stage(&plan, Stage::TopK(count as usize))
    }

    fn top_p(&mut self, plan: Plan, mass: f32) -> Fallible<()> {
        self.push_stage(&plan, Stage::TopP(mass))
    }

    fn min_p(&mut self, plan: Plan, ratio: f32) -> Fallible<()> {
        self.push_stage(&plan, Stage::MinP(ratio))
    }

    fn step_by_step(&mut self, plan: Plan) -> Fallible<()> {
        let draft = self.table.get_mut(&plan)?;
        Ok(draft.step_by_step(false, &self.warden.plugin))
    }

    fn step_by_step_last(&mut self, plan: Plan) -> Fallible<()> {
        let draft = self.table.get_mut(&plan)?;
        Ok(draft.step_by_step(true, &self.warden.plugin))
    }

    fn seed(&mut self, plan: Plan, value: u64) -> Result<()> {
        let draft = self.table.get_mut(&plan)?;
        draft.set_seed(value, &self.warden.plugin);
        Ok(())
    }

    fn drop(&mut self, plan: Plan) -> Result<()> {
        self.table.delete(plan)?;
        Ok(())
    }
}

impl HostLogits for Guest {
    fn accepted(&mut self, logits: Logits) -> Result<Vec<u32>> {
        Ok(self.table.get(&logits)?.accepted().to_vec())
    }

    fn top(&mut self, logits: Logits, count: u32) -> Result<Vec<(u32, f32)>> {
        Ok(self.table.get_mut(&logits)?.logits().top(count as usize))
    }

    fn get(&mut self, logits: Logits, tokens: Vec<u32>) -> Fallible<Vec<f32>> {
        let logits = self.table.get_mut(&logits)?.logits();
        let outcome = check_count(&tokens).and_then(|()| Ok(logits.get(&tokens)?));
        self.checked(outcome)
    }

    fn all(&mut self, logits: Logits) -> Result<Vec<f32>> {
        Ok(self.table.get_mut(&logits)?.logits().to_vec())
    }

    fn log_sum_exp(&mut self, logits: Logits) -> Result<f32> {
        Ok(self.table.get_mut(&logits)?.logits().log_sum_exp())
    }

    fn bias(&mut self, logits: Logits, biases: Vec<(u32, f32)>) -> Fallible<()> {
        let logits = self.table.get_mut(&logits)?.logits();
        let outcome = check_count(&biases).and_then(|()| Ok(logits.bias(&biases)?));
        self.checked(outcome)
    }

    fn keep(&mut self, logits: Logits, tokens: Vec<u32>) -> Fallible<()> {
        let logits = self.table.get_mut(&logits)?.logits();
        let outcome = check_count(&tokens).and_then(|()| Ok(logits.keep(&tokens)?));
        self.checked(outcome)
    }

    fn min_p(&mut self, logits: Logits, ratio: f32) -> Fallible<()> {
        let outcome = self.table.get_mut(&logits)?.logits().min_p(ratio);
        self.checked(outcome.map_err(Error::from))
    }

    fn random(&mut self, logits: Logits) -> Result<f64> {
        Ok(self.table.get_mut(&logits)?.random())
    }

    fn drop(&mut self, logits: Logits) -> Result<()> {
        self.table.delete(logits)?;
        Ok(())
    }
}
