//! The samplers of one generation: the plan that they write, and the policies that stay on.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use sconce_engine::{Pause, Plan, Stage};
use wasmtime::component::{Resource, ResourceAny};

use super::SharedTurn;
use crate::bindings::policies;
use crate::instance::{Instance, borrow};
use crate::trace::GenerationTrace;
use crate::{Error, Guard, Plugin, Scope};

/// Stages run on the engine's thread, where every tenant waits for them and none pays, and some
/// sort the whole vocabulary. Biases have a limit of their own.
const MAX_OWN_STAGES_OF_A_KIND: usize = 2;

/// What a `logits` handle holds.
pub type PausedLogits = Box<Pause>;

/// What a `plan` handle holds: the plan so far, while one sampler adds to it.
pub struct PlanDraft {
    plan: Plan,
    vocab_size: usize,
    /// The id that this sampler's policy will have, if it returns one.
    policy: usize,
    has_step: bool,
    /// The policies that come after every stage.
    last_policies: Vec<usize>,
    /// The kinds of the stages that the tenant's own samplers have added.
    own_stages: Vec<Discriminant<Stage>>,
    trace: GenerationTrace,
}

impl PlanDraft {
    pub(crate) fn push(&mut self, stage: Stage, sampler: &Plugin) -> Result<(), Error> {
        let kind = discriminant(&stage);
        let is_counted = sampler.is_own() && !matches!(stage, Stage::Bias(_));
        let earlier = self.own_stages.iter().filter(|&&other| other == kind);
        if is_counted && earlier.count() >= MAX_OWN_STAGES_OF_A_KIND {
            return Err(Error::invalid(format!(
                "a tenant's own samplers may add {MAX_OWN_STAGES_OF_A_KIND} stages of each kind \
                 to a plan; do the rest step by step"
            )));
        }
        self.plan.push(stage, self.vocab_size)?;
        if let Some(stage) = self.plan.stages().last() {
            self.trace.stage(sampler, stage);
        }
        self.own_stages.extend(is_counted.then_some(kind));
        Ok(())
    }

    pub(crate) fn step_by_step(&mut self, is_last: bool, sampler: &Plugin) -> Result<(), Error> {
        if self.has_step {
            return Err(Error::invalid(
                "a sampler may call `step-by-step` only once",
            ));
        }
        if is_last {
            self.last_policies.push(self.policy);
        } else {
            self.plan
                .push(Stage::Policy(self.policy), self.vocab_size)?;
        }
        self.has_step = true;
        self.trace.step_by_step(sampler, is_last);
        Ok(())
    }

    pub(crate) fn set_seed(&mut self, seed: u64, sampler: &Plugin) {
        self.trace.seed(sampler, seed);
        self.plan.set_seed(seed);
    }
}

struct Policy {
    instance: Instance<policies::Guest>,
    policy: ResourceAny,
    turn: Resource<SharedTurn>,
}

/// The samplers that have work at each token, by the id in their [`Stage::Policy`].
pub(super) struct Policies(Vec<Policy>);

impl Policies {
    /// Asks every sampler to begin. Those that only wrote stages are dropped here.
    pub(super) async fn begin(
        scope: &Arc<Scope>,
        samplers: &[Arc<Plugin>],
        shared: &SharedTurn,
    ) -> Result<(Plan, Self), Error> {
        let mut policies = Vec::new();
        let mut draft = PlanDraft {
            plan: Plan::default(),
            vocab_size: shared.model.tokenizer.vocab_size(),
            policy: 0,
            has_step: false,
            last_policies: Vec::new(),
            own_stages: Vec::new(),
            trace: shared.trace.clone(),
        };
        for sampler in samplers.iter().filter(|one| shared.concerns(one)) {
            (draft.policy, draft.has_step) = (policies.len(), false);
            let mut instance =
                Instance::<policies::Guest>::start_for(scope, sampler, &shared.trace).await?;
            let (turn, plan) = (instance.keep(shared.clone())?, instance.keep(draft)?);
            let store = &mut instance.store;
            let call = instance
                .functions
                .call_begin(store, borrow(&turn), borrow(&plan));
            let policy = instance.warden.run_fallible(call).await?;
            draft = instance.take(plan)?;
            match policy {
                Some(policy) => {
                    if sampler.is_own() {
                        let what = format!("the step-by-step sampler `{}`", sampler.name());
                        let allowed = shared.seal.forbid(&what);
                        allowed.inspect_err(|error| instance.warden.hand_over(error))?;
                    }
                    if !draft.has_step {
                        draft.step_by_step(false, sampler)?;
                    }
                    policies.push(Policy {
                        instance,
                        policy,
                        turn,
                    });
                }
                None if draft.has_step => {
                    let cause = "it called `step-by-step` but returned no policy";
                    return Err(instance.warden.blame(Guard::Contract, cause));
                }
                None => {}
            }
        }
        for policy in draft.last_policies {
            draft.plan.push(Stage::Policy(policy), draft.vocab_size)?;
        }
        Ok((draft.plan, Self(policies)))
    }

    /// Runs every policy that is due at one position, and hands the token back to the engine.
    /// If one of them stops the turn, no token is drawn.
    pub(super) async fn adjust(
        &mut self,
        turn: &SharedTurn,
        pause: Box<Pause>,
    ) -> Result<(), Error> {
        let mut due = Some(pause);
        while let Some(pause) = due {
            let (pause, call_again) = self.0[pause.policy()].adjust(pause).await?;
            if turn.stop_reason().is_some() {
                break;
            }
            due = pause.resume(call_again);
        }
        Ok(())
    }
}

impl Policy {
    async fn adjust(&mut self, pause: Box<Pause>) -> Result<(Box<Pause>, bool), Error> {
        let instance = &mut self.instance;
        instance.warden.meter.credit_tokens(1);
        let logits = instance.keep(pause)?;
        let functions = instance.functions.policy();
        let (store, turn) = (&mut instance.store, borrow(&self.turn));
        let call = functions.call_adjust(store, self.policy, turn, borrow(&logits));
        let call_again = instance.warden.run_fallible(call).await?;
        Ok((instance.take(logits)?, call_again))
    }
}
