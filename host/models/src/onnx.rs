//! Decoders that come as ONNX graphs, which rten runs on the CPU.

mod cached;
mod graph;
mod halves;
mod head;
mod outline;
mod proto;
mod signature;
mod windowed;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cached::Cached;
use graph::Graph;
use outline::Outline;
use windowed::Windowed;

use crate::checkpoint::MAX_CONTEXT_LENGTH;
use crate::error::{Error, InFile, Problem};
use crate::fields::Fields;
use crate::info::WeightInfo;
use crate::load::TokenizerSource;
use crate::{LoadOptions, LoadedModel, Model, ModelInfo, OpenOptions, fit};

/// How many tokens a graph with no past sees by default. Each token costs a pass over all of them.
const DEFAULT_WINDOW: usize = 1024;

/// The default context of such a graph, whose window slides over a sequence of any length.
const SLIDING_CONTEXT: usize = 32_768;

/// The default context of a graph with a past, when no config says how long it may be.
const UNSTATED_CONTEXT: usize = 2048;

/// A graph whose weights have not been read.
pub(crate) struct OnnxFiles {
    path: PathBuf,
    outline: Outline,
    stated: Stated,
    window: Option<usize>,
    context_length: Option<usize>,
}

/// What a `config.json` says, if the graph has one.
struct Stated {
    architecture: Option<String>,
    positions: Option<usize>,
    head_dim: Option<usize>,
}

/// The folder with a graph's config and tokenizer. The hub's repositories keep graphs in `onnx/`,
/// and those above it.
pub(crate) fn settings_folder(graph: &Path) -> PathBuf {
    let folder = graph.parent().unwrap_or(graph);
    let has_settings = |name| folder.join(name).exists();
    match folder.parent() {
        Some(above) if folder.ends_with("onnx") && !has_settings("tokenizer.json") => above,
        _ => folder,
    }
    .to_owned()
}

/// The names of the files beside a graph that hold its weights.
pub(crate) fn data_files(graph: &Path) -> Result<Vec<String>, Error> {
    Ok(Outline::read(graph)?.data_files.into_keys().collect())
}

impl OnnxFiles {
    pub fn open(path: &Path, options: &OpenOptions) -> Result<Self, Error> {
        let outline = Outline::read(path)?;
        outline.check_sizes(path)?;
        let config = settings_folder(path).join("config.json");
        Ok(Self {
            path: path.to_owned(),
            outline,
            stated: Stated::read(&Fields::read_optional(&config)?).in_file(&config)?,
            window: options.window,
            context_length: options
                .context_length
                .map(|most| most.min(MAX_CONTEXT_LENGTH)),
        })
    }

    pub fn load(
        self,
        name: String,
        tokenizer: TokenizerSource,
        options: &LoadOptions,
    ) -> Result<LoadedModel, Error> {
        let parameters = self.outline.parameters;
        // rten keeps each matrix twice: as it is stored for one row, and packed for many.
        let weight_bytes = (self.outline.bytes as usize).saturating_mul(2);
        fit::check(&name, parameters, options, |_| weight_bytes)?;
        tokenizer.check_present()?;
        let threads = options.backend.threads();
        let graph = Graph::load(&self.path, &self.outline, self.stated.head_dim, threads)?;
        let (tokenizer, chat) = tokenizer.read(graph.vocab_size)?;

        let (model, rows): (Box<dyn Model>, _) = if graph.signature.past.is_empty() {
            let window = self.window(&graph).in_file(&self.path)?;
            let context_length = self.context_length.unwrap_or(SLIDING_CONTEXT.max(window));
            let rows = graph.signature.fixed_len.unwrap_or(window);
            (Box::new(Windowed::new(graph, window, context_length)), rows)
        } else {
            let context_length = self.stated.positions.or(self.context_length);
            let model = Cached::new(graph, context_length.unwrap_or(UNSTATED_CONTEXT));
            (Box::new(model), cached::BLOCK_TOKENS)
        };
        // A run makes logits for every token that it is given.
        let logits_bytes = rows * model.vocab_size() * size_of::<f32>();
        let weights = WeightInfo {
            bytes: fit::check(&name, parameters, options, |_| weight_bytes + logits_bytes)?,
            architecture: self
                .stated
                .architecture
                .unwrap_or_else(|| "onnx".to_owned()),
            format: format!("onnx-{}", self.outline.format),
            parameters,
        };
        Ok(LoadedModel {
            info: ModelInfo::of_decoder(name, weights, &tokenizer, chat),
            tokenizer: Arc::new(tokenizer),
            model,
        })
    }

    fn window(&self, graph: &Graph) -> Result<usize, Problem> {
        let fixed = graph.signature.fixed_len;
        let most = fixed
            .or(self.stated.positions)
            .unwrap_or(MAX_CONTEXT_LENGTH);
        match self.window {
            None => Ok(fixed.unwrap_or(DEFAULT_WINDOW).min(most)),
            Some(window) if (1..=most).contains(&window) => Ok(window),
            Some(window) => Err(format!(
                "expected a window from 1 to the graph's {most} tokens, found {window}"
            )),
        }
    }
}

impl Stated {
    fn read(config: &Fields) -> Result<Self, Problem> {
        let size = |keys: &[&str]| {
            let key = keys.iter().find(|key| config.value(key).is_some());
            key.map(|key| config.size(key, None, MAX_CONTEXT_LENGTH))
                .transpose()
        };
        let width = size(&["hidden_size", "n_embd"])?;
        let heads = size(&["num_attention_heads", "n_head"])?;
        Ok(Self {
            architecture: config.get("model_type")?,
            positions: size(&["max_position_embeddings", "n_positions", "max_seq_len"])?,
            head_dim: size(&["head_dim"])?.or(width.zip(heads).map(|(all, heads)| all / heads)),
        })
    }
}

/// The rows of a sequence that the graph failed on. No token can be drawn from them, so that
/// request fails, and the others in its batch go on.
fn failed_rows(problem: Option<&Problem>, values: usize) -> Vec<f32> {
    if let Some(problem) = problem {
        tracing::error!(problem, "an ONNX graph failed on one sequence");
    }
    vec![f32::NAN; values]
}
