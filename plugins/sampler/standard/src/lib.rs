//! The usual sampling options, as a plan that the host runs with no call per token.

mod settings;

use sconce_sdk::{Plan, Result, Sampler, Turn, context, json};

use settings::{Settings, Stage};

struct Standard;

impl Sampler for Standard {
    fn begin(turn: &Turn, plan: &Plan) -> Result<Option<Self>> {
        let mut settings = Settings::default();
        settings.read_publisher(&json::object(&turn.model().describe())?);
        context::config_then_options(turn, |layer| settings.read(layer))?;

        if let Some(seed) = settings.seed {
            plan.seed(seed);
        }
        for stage in settings.stages() {
            match stage {
                // Only the host knows which token ids exist.
                Stage::Bias(biases) => plan
                    .bias(&biases)
                    .map_err(|error| error.about("logit_bias")),
                Stage::RepetitionPenalty(factor, window) => plan.repetition_penalty(factor, window),
                Stage::FrequencyPenalty(each, once) => plan.frequency_penalty(each, once),
                Stage::Temperature(value) => plan.temperature(value),
                Stage::TopK(count) => plan.top_k(count),
                Stage::TopP(mass) => plan.top_p(mass),
                Stage::MinP(ratio) => plan.min_p(ratio),
            }?;
        }
        Ok(None)
    }
}

sconce_sdk::export_sampler!(Standard);
