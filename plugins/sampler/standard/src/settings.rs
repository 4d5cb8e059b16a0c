//! From layers of options to a list of stages.

use std::ops::RangeInclusive;

use sconce_sdk::{Fields, Object, Result, Token, Value};

/// A colder temperature is greedy in effect, and dividing by it could overflow.
const COLDEST: f32 = 1e-5;

/// A call to make on the plan.
#[derive(Debug, PartialEq)]
pub enum Stage {
    Bias(Vec<(Token, f32)>),
    RepetitionPenalty(f32, Option<u32>),
    FrequencyPenalty(f32, f32),
    Temperature(f32),
    TopK(u32),
    TopP(f32),
    MinP(f32),
}

/// Each value is `None` until some layer sets it.
#[derive(Default)]
pub struct Settings {
    pub seed: Option<u64>,
    logit_bias: Vec<(Token, f32)>,
    repetition_penalty: Option<f32>,
    repetition_window: Option<i32>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    temperature: Option<f32>,
    top_k: Option<i32>,
    top_p: Option<f32>,
    min_p: Option<f32>,
}

impl Settings {
    /// Lays the keys that `fields` has over the earlier layers.
    pub fn read(&mut self, fields: &Fields) -> Result<()> {
        let number = |key, range: RangeInclusive<f64>, setting: &mut Option<f32>| -> Result<()> {
            *setting = fields
                .number(key, range)?
                .map(|value| value as f32)
                .or(*setting);
            Ok(())
        };
        number(
            "repetition_penalty",
            0.01..=100.0,
            &mut self.repetition_penalty,
        )?;
        number("frequency_penalty", -2.0..=2.0, &mut self.frequency_penalty)?;
        number("presence_penalty", -2.0..=2.0, &mut self.presence_penalty)?;
        number("temperature", 0.0..=100.0, &mut self.temperature)?;
        number("top_p", 0.0..=1.0, &mut self.top_p)?;
        number("min_p", 0.0..=1.0, &mut self.min_p)?;

        let count = |key| fields.integer(key, -1..=i32::MAX);
        self.top_k = count("top_k")?.or(self.top_k);
        self.repetition_window = count("repetition_window")?.or(self.repetition_window);

        let seed = fields.integer("seed", i128::from(i64::MIN)..=i128::from(u64::MAX))?;
        self.seed = seed.map(|seed| seed as u64).or(self.seed);
        if let Some(biases) = fields.object("logit_bias")? {
            self.logit_bias = read_biases(fields, &biases)?;
        }
        Ok(())
    }

    /// Reads the publisher's settings from a model's description. A bad one is skipped, since
    /// neither the client nor the operator wrote it.
    pub fn read_publisher(&mut self, description: &Object) {
        let published = description
            .get("generation_config")
            .and_then(Value::as_object);
        // Some files carry the seed of a training run, which would make every reply the same.
        for (key, value) in published
            .into_iter()
            .flatten()
            .filter(|(key, _)| *key != "seed")
        {
            let setting = Object::from_iter([(key.clone(), value.clone())]);
            self.read(&Fields::new(&setting)).ok();
        }
    }

    /// The stages in order, less those that would change nothing.
    pub fn stages(self) -> Vec<Stage> {
        let mut stages = Vec::new();
        if !self.logit_bias.is_empty() {
            stages.push(Stage::Bias(self.logit_bias));
        }
        let window = self
            .repetition_window
            .and_then(|window| u32::try_from(window).ok());
        let factor = self
            .repetition_penalty
            .filter(|&factor| factor != 1.0 && window != Some(0));
        stages.extend(factor.map(|factor| Stage::RepetitionPenalty(factor, window)));
        let frequency = self.frequency_penalty.unwrap_or(0.0);
        let presence = self.presence_penalty.unwrap_or(0.0);
        if frequency != 0.0 || presence != 0.0 {
            stages.push(Stage::FrequencyPenalty(frequency, presence));
        }

        if self.temperature.is_some_and(|value| value < COLDEST) || self.top_p == Some(0.0) {
            stages.push(Stage::Temperature(0.0));
            return stages;
        }
        stages.extend(
            self.temperature
                .filter(|&value| value != 1.0)
                .map(Stage::Temperature),
        );
        stages.extend(
            self.top_k
                .filter(|&count| count > 0)
                .map(|count| Stage::TopK(count as u32)),
        );
        stages.extend(self.top_p.filter(|&mass| mass < 1.0).map(Stage::TopP));
        stages.extend(self.min_p.filter(|&ratio| ratio > 0.0).map(Stage::MinP));
        stages
    }
}

fn read_biases(options: &Fields, biases: &Fields) -> Result<Vec<(Token, f32)>> {
    let mut read = Vec::new();
    for (key, _) in biases.entries() {
        let not_an_id = |_| options.error("logit_bias", "must have token ids as its keys");
        let token = key.parse().map_err(not_an_id)?;
        let bias = biases
            .number(key, -100.0..=100.0)?
            .filter(|&bias| bias != 0.0);
        read.extend(bias.map(|bias| (token, bias as f32)));
    }
    Ok(read)
}

#[cfg(test)]
mod tests {
    use sconce_sdk::json;

    use super::Stage::*;
    use super::*;

    fn read(layers: &[Value]) -> Result<Settings> {
        let mut settings = Settings::default();
        for layer in layers {
            settings.read(&Fields::new(layer.as_object().unwrap()))?;
        }
        Ok(settings)
    }

    fn stages(options: Value) -> Vec<Stage> {
        read(&[options]).unwrap().stages()
    }

    #[test]
    fn stages_have_one_order() {
        let options = json!({
            "min_p": 0.05, "top_p": 0.9, "top_k": 40, "temperature": 0.7, "presence_penalty": -1,
            "repetition_penalty": 1.1, "repetition_window": 64, "logit_bias": {"7": -100},
        });
        let expected = [
            Bias(vec![(7, -100.0)]),
            RepetitionPenalty(1.1, Some(64)),
            FrequencyPenalty(0.0, -1.0),
            Temperature(0.7),
            TopK(40),
            TopP(0.9),
            MinP(0.05),
        ];
        assert_eq!(stages(options), expected);
    }

    #[test]
    fn neutral_values_add_no_stage() {
        let neutral = json!({
            "min_p": 0, "top_p": 1, "top_k": -1, "temperature": 1, "frequency_penalty": 0,
            "repetition_penalty": 1, "logit_bias": {"7": 0, "8": null}, "seed": null,
        });
        assert_eq!(stages(neutral), []);
        assert_eq!(
            stages(json!({"top_k": 0, "repetition_penalty": 2, "repetition_window": 0})),
            []
        );
    }

    #[test]
    fn greedy_needs_no_cut() {
        for options in [
            json!({"temperature": 0, "top_k": 5}),
            json!({"temperature": 1e-40}),
            json!({"top_p": 0}),
        ] {
            assert_eq!(stages(options), [Temperature(0.0)]);
        }
        assert_eq!(
            stages(json!({"temperature": 0.0001})),
            [Temperature(0.0001)]
        );
    }

    #[test]
    fn later_layers_win_key_by_key() {
        let layers = [
            json!({"temperature": 0.5, "top_k": 9, "top_p": 0.5}),
            json!({"top_k": 0, "top_p": null}),
        ];
        assert_eq!(
            read(&layers).unwrap().stages(),
            [Temperature(0.5), TopP(0.5)]
        );
    }

    #[test]
    fn a_publishers_bad_value_and_seed_are_skipped() {
        let model = json!({"generation_config": {"top_p": 7, "temperature": 0.6, "seed": 42}});
        let mut settings = Settings::default();
        settings.read_publisher(model.as_object().unwrap());
        assert_eq!(settings.seed, None);
        assert_eq!(settings.stages(), [Temperature(0.6)]);
    }

    #[test]
    fn seeds_may_be_negative_or_huge() {
        assert_eq!(
            read(&[json!({"seed": -2})]).unwrap().seed,
            Some(u64::MAX - 1)
        );
        assert_eq!(
            read(&[json!({"seed": u64::MAX})]).unwrap().seed,
            Some(u64::MAX)
        );
    }

    #[test]
    fn a_bad_option_is_named() {
        for (options, param) in [
            (json!({"temperature": -0.1}), "temperature"),
            (json!({"top_p": 1.5}), "top_p"),
            (json!({"top_k": 2.5}), "top_k"),
            (json!({"repetition_penalty": 0}), "repetition_penalty"),
            (json!({"seed": "1"}), "seed"),
            (json!({"logit_bias": {"hello": 1}}), "logit_bias"),
            (json!({"logit_bias": {"5": 101}}), "logit_bias.5"),
        ] {
            let error = read(&[options]).err().unwrap();
            assert_eq!((error.status, error.detail("param")), (400, param.into()));
        }
    }
}
