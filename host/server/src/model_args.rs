//! The flags that say how models are loaded and run, for every command that runs one.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use sconce_engine::{Engine, EngineConfig};
use sconce_kernels::{Backend, DeviceChoice, Format, Level};
use sconce_models::{
    LoadOptions, LoadedModel, ModelFiles, ModelInfo, OpenOptions, Task, Tokenizer,
};

use crate::devices::{Devices, Need, Placement, Room, Share, Wanted};

/// What `--quantize` can convert to.
pub const QUANTIZED_FORMATS: [Format; 3] = [Format::Q8_0, Format::Q4_0, Format::Q4K];

/// A CUDA device multiplies at its full rate only with this many rows.
const CUDA_BATCH_TOKENS: usize = 2048;

/// How to load and run models.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Models")]
pub struct ModelArgs {
    /// Where to compute: cpu, cuda, cuda:N or metal. With auto, on a GPU if the model fits one
    #[arg(long, default_value = "auto")]
    device: Wanted,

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

    /// A tokenizer to use in place of the first model's own: a Hugging Face id, a folder or a file
    #[arg(long, value_name = "SOURCE")]
    pub tokenizer: Option<String>,

    /// How many of the last tokens an ONNX graph with no past key-values reads [default: 1024]
    #[arg(long, value_name = "TOKENS", value_parser = positive())]
    pub window: Option<usize>,

    /// The most sequences that one model computes together
    #[arg(long, value_name = "N", value_parser = positive())]
    #[arg(default_value_t = EngineConfig::default().max_running)]
    pub max_running: usize,

    /// The most sequences that one tenant has waiting for one model; the next is refused
    #[arg(long, value_name = "N", default_value_t = EngineConfig::default().max_queued)]
    max_queued: usize,

    /// The most tokens in one step; a longer prompt is computed in chunks
    /// [default: 384, or 2048 on CUDA]
    #[arg(long, value_name = "TOKENS", value_parser = positive())]
    batch_tokens: Option<usize>,

    /// Compute every prompt afresh
    #[arg(long)]
    no_prefix_cache: bool,

    /// Do not guess the next tokens from the earlier ones. The reply is the same either way
    #[arg(long)]
    no_prompt_lookup: bool,

    /// A smaller model with the same vocabulary, to guess the next tokens. The reply is the same
    #[arg(long, value_name = "MODEL")]
    pub draft: Option<String>,

    /// A file with a chat template, to use in place of the model's own
    #[arg(long, value_name = "FILE")]
    pub chat_template: Option<PathBuf>,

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
    /// What it computes with.
    pub backend: Backend,
    /// Its device, and the memory that it takes there.
    pub share: Share,
}

impl ModelArgs {
    /// Makes `--threads` hold for the portable kernels too. Call it before any thread is started.
    #[allow(unsafe_code)]
    pub fn set_portable_threads(&self) {
        // SAFETY: each command calls this first, when the process has one thread.
        unsafe { sconce_kernels::set_portable_threads(self.threads) };
    }

    /// Starts the compute threads. Call it once, and load every model with the result.
    pub fn devices(&self) -> Result<Devices> {
        Devices::new(self.device, self.cpu_level, self.threads)
    }

    /// Chooses a device for a model and its draft if there is one, loads them, and starts the engine.
    pub fn start(&self, spec: &str, devices: &Devices, room: &Room) -> Result<Running> {
        let options = OpenOptions {
            tokenizer: self.tokenizer.clone(),
            window: self.window,
            context_length: self.context_length,
        };
        let open = |spec| ModelFiles::open_with(spec, &options).map_err(without_causes);
        let (files, draft) = (open(spec)?, self.draft.as_deref().map(open).transpose()?);
        let placement = devices.place(files.name(), room, |device, backend| {
            let options = self.load_options(backend, None);
            let draft = draft.as_ref().and_then(|draft| draft.footprint(&options));
            let config = self.engine_config(device);
            Some(Need::new(files.footprint(&options)?, draft, &config))
        })?;
        let running = self.start_on(&placement, files, draft, room);
        match placement.device {
            DeviceChoice::Cpu => running,
            gpu => running.with_context(|| format!("on {gpu}")),
        }
    }

    fn start_on(
        &self,
        placement: &Placement,
        files: ModelFiles,
        draft: Option<ModelFiles>,
        room: &Room,
    ) -> Result<Running> {
        let options = &self.load_options(&placement.backend, room.budget_on(placement.device));
        let template = self
            .chat_template
            .as_deref()
            .map(sconce_models::read_chat_template);
        let templates = template.transpose().map_err(without_causes)?;
        let load = |files: ModelFiles, options| files.load(options).map_err(without_causes);
        let left_after = |used| options.max_bytes.map(|most| most - used);
        let LoadedModel {
            info,
            tokenizer,
            model,
        } = load(files, options)?;
        let for_draft = LoadOptions {
            max_bytes: left_after(info.bytes),
            ..options.clone()
        };
        let generates = |info: &ModelInfo| info.tasks.contains(&Task::Generate);
        let draft = draft.filter(|_| generates(&info));
        let draft = draft.map(|draft| load(draft, &for_draft)).transpose()?;
        if let Some(draft) = draft.as_ref().filter(|draft| !generates(&draft.info)) {
            bail!(
                "{} does not generate, so it cannot be a draft",
                draft.info.name
            );
        }
        let weight_bytes = info.bytes + draft.as_ref().map_or(0, |draft| draft.info.bytes);
        let mut config = EngineConfig {
            free_bytes: left_after(weight_bytes),
            kv_bytes: match self.kv_memory {
                Some(size) => Some(bytes(size)),
                None => placement.kv_bytes(room)?,
            },
            ..self.engine_config(placement.device)
        };
        // The server's flags are meant for the models that generate, beside which this may serve.
        if !generates(&info) {
            config.kv_bytes = None;
            config.context_length = self
                .context_length
                .map(|most| most.min(model.context_length()));
        }
        let engine = Engine::start_with_draft(model, draft.map(|draft| draft.model), config)
            .map_err(|error| anyhow!("cannot run {}: {error}", info.name))?;
        Ok(Running {
            backend: placement.backend.clone(),
            share: placement.share(weight_bytes + engine.kv_bytes()),
            info: ModelInfo {
                chat_templates: templates.unwrap_or(info.chat_templates),
                ..info
            },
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

    fn load_options(&self, backend: &Backend, max_bytes: Option<usize>) -> LoadOptions {
        LoadOptions {
            backend: backend.clone(),
            quantize: self.quantize,
            max_bytes,
        }
    }

    fn engine_config(&self, device: DeviceChoice) -> EngineConfig {
        EngineConfig {
            kv_bytes: self.kv_memory.map(bytes),
            context_length: self.context_length,
            max_running: self.max_running,
            max_queued: self.max_queued,
            batch_tokens: self.batch_tokens.unwrap_or(match device {
                DeviceChoice::Cuda(_) => CUDA_BATCH_TOKENS,
                _ => EngineConfig::default().batch_tokens,
            }),
            prefix_cache: !self.no_prefix_cache,
            prompt_lookup: !self.no_prompt_lookup,
            stall_timeout: *self.stall_timeout,
            ..EngineConfig::default()
        }
    }
}

/// Each message is whole, and its causes would only repeat it.
fn without_causes(error: sconce_models::Error) -> anyhow::Error {
    anyhow!("{error}")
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
