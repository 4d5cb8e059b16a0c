//! Builds a tokenizer from `tokenizer.model` or ChatGLM-6B's `ice_text.model`.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use tokenizers::pre_tokenizers::metaspace::PrependScheme;

use super::added::AddedToken;
use super::pieces::{Pieces, Vocabulary};
use super::proto::{self, BYTE, CONTROL, MAX_FILE_BYTES, NORMAL, UNIGRAM, UNKNOWN, USER_DEFINED};
use super::rewriter::Rewriter;
use super::scored::Scored;
use super::settings::{added_tokens, read_settings, token_text};
use super::spelling::Spelling;
use super::words::Step;
use super::{Stages, Tokenizer, chatglm, ranks};
use crate::checkpoint::MAX_VOCAB_SIZE;
use crate::error::{Error, InFile, Problem};
use crate::fields::Fields;
use crate::files;

const FILE: &str = "tokenizer.model";
const FIRST_CHATGLM_FILE: &str = "ice_text.model";

/// Whose code would have read the file.
#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Plain,
    FirstChatGlm,
    LaterChatGlm { has_roles: bool },
}

/// `None` if the folder has neither file.
pub(super) fn file_in(folder: &Path) -> Option<PathBuf> {
    let paths = [FILE, FIRST_CHATGLM_FILE].map(|name| folder.join(name));
    paths.into_iter().find(|path| path.exists())
}

impl Tokenizer {
    /// Reads one of those files, and the settings in its folder.
    pub(crate) fn from_model_file(path: &Path, vocab_size: usize) -> Result<Self, Error> {
        let folder = path.parent().unwrap_or(path);
        let (mut file, length) = files::open(path)?;
        if length > MAX_FILE_BYTES {
            let problem = format!("it has {length} bytes, and the limit is {MAX_FILE_BYTES}");
            return Err(Error::file(path, problem));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).in_file(path)?;

        let settings = read_settings(folder)?;
        let listed = Fields::read_optional(&folder.join("added_tokens.json"))?
            .0
            .into_iter();
        let listed: Vec<_> = listed
            .map(|(text, id)| {
                Fields(
                    [("id".into(), id), ("content".into(), text.into())]
                        .into_iter()
                        .collect(),
                )
            })
            .collect();
        let class = settings
            .value("tokenizer_class")
            .and_then(|name| name.as_str());
        let dialect = match class {
            Some("ChatGLM4Tokenizer") => {
                let stages = ranks::read(&bytes, &listed, &settings, vocab_size);
                return stages.and_then(Self::new).in_file(path);
            }
            _ if path.ends_with(FIRST_CHATGLM_FILE) => Dialect::FirstChatGlm,
            // ChatGLM2 and 3 have the same file, so only a name or a mention of a role tells.
            Some("ChatGLMTokenizer") => {
                let config = Fields::read_optional(&folder.join("config.json"))?;
                let text =
                    format!("{:?}", (&settings, config.value("_name_or_path"))).to_lowercase();
                Dialect::LaterChatGlm {
                    has_roles: text.contains("chatglm3") || text.contains("<|user|>"),
                }
            }
            _ => Dialect::Plain,
        };
        let stages = read(&bytes, dialect, &listed, &settings, vocab_size);
        stages.and_then(Self::new).in_file(path)
    }
}

fn read(
    bytes: &[u8],
    dialect: Dialect,
    listed: &[Fields],
    settings: &Fields,
    vocab_size: usize,
) -> Result<Stages, Problem> {
    let (mut own, algorithm, normalizer) = proto::parse(bytes)?;
    let mut rewriter = Rewriter::new(&normalizer)?;
    let mut first_id = 0;
    match dialect {
        Dialect::Plain if settings.get("add_prefix_space")? == Some(false) => {
            rewriter.prepend = PrependScheme::Never
        }
        Dialect::Plain if normalizer.adds_space() && !settings.flag("legacy")? => {
            rewriter.prepend = PrependScheme::First
        }
        Dialect::Plain => {}
        Dialect::FirstChatGlm => {
            // Ids for images come first, but for the slim variant.
            first_id = settings
                .get::<u32>("num_image_tokens")?
                .unwrap_or(20_000)
                .min(MAX_VOCAB_SIZE as u32);
            chatglm::complete_first(&mut own);
            rewriter.names_white_space = true;
        }
        Dialect::LaterChatGlm { has_roles } => chatglm::complete_later(&mut own, has_roles),
    }
    let white_space: HashMap<_, _> = chatglm::white_space()
        .filter(|_| rewriter.names_white_space)
        .collect();

    let pieces: Vec<_> = own
        .iter()
        .map(|piece| piece.text.as_str())
        .zip(first_id..)
        .collect();
    let added = added_tokens(listed, settings, &pieces, vocab_size)?;
    let mut added: BTreeMap<_, _> = added.into_iter().map(|token| (token.id, token)).collect();
    let (mut scored, mut symbols) = (Vec::new(), Vec::new());
    for (piece, &(text, id)) in own.iter().zip(&pieces) {
        let token = AddedToken::new(id, text, matches!(piece.kind(), UNKNOWN | CONTROL));
        match piece.kind() {
            _ if added.get(&id).is_some_and(|token| token.is_marker) => {}
            USER_DEFINED if !token.is_marker || white_space.contains_key(text) => {
                symbols.push((text, id))
            }
            UNKNOWN | CONTROL | USER_DEFINED => _ = added.insert(id, token),
            NORMAL | BYTE => scored.push((text, id, piece.score)),
            _ => {}
        }
    }

    let vocabulary = Vocabulary::new(pieces, added.into_values().collect());
    let mut spellings = vocabulary.spellings(Spelling::SentencePiece, vocab_size)?;
    for (name, id) in &symbols {
        if let Some(text) = white_space.get(*name) {
            spellings[*id as usize] = text.clone().into_bytes();
        }
    }
    Ok(Stages {
        normalizer: None,
        pieces: Pieces::Scored(Box::new(Scored::new(
            algorithm == UNIGRAM,
            &scored,
            &symbols,
        )?)),
        spellings,
        strips_leading_space: rewriter.prepend != PrependScheme::Never,
        word_steps: vec![Step::Rewrite(Box::new(rewriter))],
        start_tokens: match dialect {
            Dialect::Plain => start_token(settings, &vocabulary.added)?,
            Dialect::FirstChatGlm => Vec::new(),
            Dialect::LaterChatGlm { .. } => {
                chatglm::start_tokens(&vocabulary.added).unwrap_or_default()
            }
        },
        added: vocabulary.added,
    })
}

fn start_token(settings: &Fields, added: &[AddedToken]) -> Result<Vec<u32>, Problem> {
    let is_wanted = settings.get("add_bos_token")?.unwrap_or(true);
    let text = settings
        .value("bos_token")
        .and_then(token_text)
        .unwrap_or("<s>");
    let token = added.iter().find(|token| is_wanted && token.text == text);
    Ok(token.map(|token| token.id).into_iter().collect())
}
