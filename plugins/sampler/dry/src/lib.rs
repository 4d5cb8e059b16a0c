//! DRY, "don't repeat yourself": a token that would lengthen a repeat of earlier text is penalized,
//! exponentially in the length of that repeat.

mod history;

use sconce_sdk::{Fields, Logits, Model, Plan, Result, Sampler, Token, Turn, context};

use history::History;

const MAX_BREAKERS: usize = 64;
const MAX_BREAKER_BYTES: usize = 64;

/// The host takes finite biases, and no logit outweighs this one.
const MAX_PENALTY: f64 = 1e20;

/// How many tokens to have spelled in one call.
const SPELLED_AT_ONCE: usize = 4096;

struct Settings {
    multiplier: f64,
    base: f64,
    allowed_length: usize,
    window: i32,
    breakers: Vec<String>,
}

impl Settings {
    fn read(&mut self, layer: &Fields) -> Result<()> {
        self.multiplier = (layer.number("dry_multiplier", 0.0..=100.0)?).unwrap_or(self.multiplier);
        self.base = layer.number("dry_base", 0.0..=100.0)?.unwrap_or(self.base);
        let allowed_length = layer.integer("dry_allowed_length", 0..=1 << 20)?;
        self.allowed_length = allowed_length.unwrap_or(self.allowed_length);
        self.window = (layer.integer("dry_penalty_last_n", -1..=i32::MAX)?).unwrap_or(self.window);
        if let Some(breakers) = layer.strings("dry_sequence_breakers")? {
            let is_long = |breaker: &&str| breaker.len() > MAX_BREAKER_BYTES;
            if breakers.len() > MAX_BREAKERS || breakers.iter().any(is_long) {
                let limit = format!("may have {MAX_BREAKERS} strings of {MAX_BREAKER_BYTES} bytes");
                return Err(layer.error("dry_sequence_breakers", &limit));
            }
            self.breakers = breakers.into_iter().map(str::to_owned).collect();
        }
        Ok(())
    }
}

struct Dry {
    settings: Settings,
    model: Model,
    history: History,
}

impl Dry {
    fn accept(&mut self, tokens: &[Token]) -> Result<()> {
        for some in tokens.chunks(SPELLED_AT_ONCE) {
            for (&token, bytes) in some.iter().zip(self.model.token_bytes(some)?) {
                self.history.push(token, &bytes);
            }
        }
        Ok(())
    }
}

impl Sampler for Dry {
    fn begin(turn: &Turn, _plan: &Plan) -> Result<Option<Self>> {
        let mut settings = Settings {
            multiplier: 0.0,
            base: 1.75,
            allowed_length: 2,
            window: -1,
            breakers: ["\n", ":", "\"", "*"].map(str::to_owned).into(),
        };
        context::config_then_options(turn, |layer| settings.read(layer))?;
        // Front ends turn it off in each of these ways.
        if settings.multiplier == 0.0 || settings.base < 1.0 || settings.window == 0 {
            return Ok(None);
        }
        let window = u32::try_from(settings.window).unwrap_or(u32::MAX);
        let mut dry = Self {
            history: History::new(window as usize, settings.allowed_length, &settings.breakers),
            model: turn.model(),
            settings,
        };
        dry.accept(&turn.prompt_tail(window))?;
        Ok(Some(dry))
    }

    fn adjust(&mut self, _turn: &Turn, logits: &Logits) -> Result<bool> {
        self.accept(&logits.accepted())?;
        let settings = &self.settings;
        let bias = |(token, length): (Token, usize)| {
            let growth = settings
                .base
                .powi((length - settings.allowed_length) as i32);
            (
                token,
                -(settings.multiplier * growth).min(MAX_PENALTY) as f32,
            )
        };
        let repeats = self.history.repeats();
        logits.bias(&Vec::from_iter(repeats.into_iter().map(bias)))?;
        Ok(true)
    }
}

sconce_sdk::export_sampler!(Dry);
