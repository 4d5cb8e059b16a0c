//! The flags that say how models are loaded and run, for every command that runs one.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use sconce_engine::{Engine, EngineConfig};
use sconce_kernels::{Backend, DeviceChoice, Format, Level};
use sconce_models::{LoadOptions, LoadedModel, ModelInfo, Tokenizer};

/// What `--quantize` can convert to.
pub const QUANTIZED_FORMATS: [Format; 3] = [Format::Q8_0, Format::Q4_0, Format::Q4K];

/// How to load and run models.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Models")]
pub struct ModelArgs {
    /// Where to compute: cpu, cuda, cuda:N or metal
    #[arg(long, default_value_t)]
    device: DeviceChoice,

    /// Compute threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = positive())]
    threads: Option<usize>,

    /// Use no better instructions than these: portable, avx2, avx512 or avx512-bf16
    /// [default: the CPU's best]
    #[arg(long, env = "SCONCE_CPU_LEVEL", value_name = "LEVEL")]
    cpu_level: Option<Level>,

    /// Quantize the weights while loading them
    #[arg(long, value_name = "FORMAT", value_parser = quantized_format())]
    pub quantize: Option<Format>,

    /// Memory for each model's KV cache, such as 2GiB [default: from free memory]
    #[arg(long, value_name = "SIZE")]
    pub kv_memory: Option<ByteSize>,

    /// The most tokens in a prompt and its reply [default: the model's own]
    #[arg(long, value_name = "TOKENS", value_parser = positive())]
    pub context_length: Option<usize>,

    /// The most sequences that one model computes together
    #[arg(long, value_name = "N", value_parser = positive())]
    #[arg(default_value_t = EngineConfig::default().max_running)]
    pub max_running: usize,

    /// The most sequences that one tenant has waiting for one model; the next is refused
    #[arg(long, value_name = "N", default_value_t = EngineConfig::default().max_queued)]
    max_queued: usize,

    /// The most tokens in one step; a longer prompt is computed in chunks
    #[arg(long, value_name = "TOKENS", value_parser = positive())]
    #[arg(default_value_t = EngineConfig::default().batch_tokens)]
    batch_tokens: usize,

    /// Compute every prompt afresh
    #[arg(long)]
    no_prefix_cache: bool,

    /// Do not guess the next tokens from the earlier ones. The reply is the same either way
    #[arg(long)]
    no_prompt_lookup: bool,

    /// A smaller model with the same vocabulary, to guess the next tokens. The reply is the same
    #[arg(long, value_name = "MODEL")]
    pub draft: Option<String>,

    /// How long one step may take before /ready reports the engine as wedged
    #[arg(long, value_name = "TIME")]
    #[arg(default_value_t = EngineConfig::default().stall_timeout.into())]
    stall_timeout: humantime::Duration,
}

/// A model at work.
pub struct Running {
    /// What its files say about it.
    pub info: ModelInfo,
    /// Its tokenizer.
    pub tokenizer: Arc<Tokenizer>,
    /// Its engine.
    pub engine: Engine,
    /// The memory of its weights, its draft's, and its KV cache when that is full.
    pub bytes: usize,
}

impl ModelArgs {
    /// Makes `--threads` hold for the portable kernels too. Call it before any thread is started.
    #[allow(unsafe_code)]
    pub fn set_portable_threads(&self) {
        // SAFETY: each command calls this first, when the process has one thread.
        unsafe { sconce_kernels::set_portable_threads(self.threads) };
    }

    /// Starts the compute threads. Call it once, and load every model with the result.
    pub fn load_options(&self) -> Result<LoadOptions> {
        let backend = Backend::new(self.device, self.cpu_level, self.threads).map_err(|error| {
            // With RUST_BACKTRACE set, candle puts a backtrace after the message.
            let message = error.to_string();
            anyhow!("{}", message.lines().next().unwrap_or_default())
        })?;
        let quantize = self.quantize;
        Ok(LoadOptions {
            backend,
            quantize,
            max_bytes: None,
        })
    }

    /// Loads a model, and its draft if there is one, and starts its engine.
    pub fn start(&self, spec: &str, options: &LoadOptions) -> Result<Running> {
        // Each message is whole, and its causes would only repeat it.
        let load =
            |spec, options| sconce_models::load(spec, options).map_err(|error| anyhow!("{error}"));
        let left_after = |used| options.max_bytes.map(|most| most - used);
        let LoadedModel {
            info,
            tokenizer,
            model,
        } = load(spec, options)?;
        let for_draft = LoadOptions {
            max_bytes: left_after(info.bytes),
            ..options.clone()
        };
        let draft = self
            .draft
            .as_deref()
            .map(|spec| load(spec, &for_draft))
            .transpose()?;
        let weight_bytes = info.bytes + draft.as_ref().map_or(0, |draft| draft.info.bytes);
        let config = EngineConfig {
            free_bytes: left_after(weight_bytes),
            ..self.engine_config()
        };
        let engine = Engine::start_with_draft(model, draft.map(|draft| draft.model), config)
            .map_err(|error| anyhow!("cannot run {}: {error}", info.name))?;
        Ok(Running {
            bytes: weight_bytes + engine.kv_bytes(),
            info,
            tokenizer,
            engine,
        })
    }

    /// The same, with nothing that would make one run of a workload faster than the last.
    pub fn without_shortcuts(self) -> Self {
        Self {
            no_prefix_cache: true,
            no_prompt_lookup: true,
            draft: None,
            ..self
        }
    }

    fn engine_config(&self) -> EngineConfig {
        EngineConfig {
            kv_bytes: self.kv_memory.map(bytes),
            context_length: self.context_length,
            max_running: self.max_running,
            max_queued: self.max_queued,
            batch_tokens: self.batch_tokens,
            prefix_cache: !self.no_prefix_cache,
            prompt_lookup: !self.no_prompt_lookup,
            stall_timeout: *self.stall_timeout,
            ..EngineConfig::default()
        }
    }
}

/// Parses a count that makes no sense as zero.
pub fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=u64::from(u32::MAX))
}

/// A size from the command line, as a length.
pub fn bytes(size: ByteSize) -> usize {
    size.as_u64().try_into().unwrap_or(usize::MAX)
}

fn quantized_format() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(QUANTIZED_FORMATS.map(Format::name)).try_map(|name| {
        let found = QUANTIZED_FORMATS
            .into_iter()
            .find(|format| format.name() == name);
        found.ok_or("not a quantized format")
    })
}
