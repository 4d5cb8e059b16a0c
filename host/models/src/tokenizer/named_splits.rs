//! The patterns that GGUF's `tokenizer.ggml.pre` stands for.
//!
//! The file holds only a name, which llama.cpp defines. The patterns are those of each model's own
//! `tokenizer.json`.

pub(super) const GPT2: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const SEED_CODER: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const GPT4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const DEEPSEEK3: &str = concat!(
    r"[[:punct:]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// DeepSeek spells out the letters that have case, less those of some rare scripts.
const DEEPSEEK_WORD: &str = concat!(
    r"\s?[[\p{Lu}\p{Ll}\p{Lt}]--[\x{10C7}-\x{10FF}\x{1C80}-\x{1C8A}\x{2CF4}-\x{2D2D}",
    r"\x{A790}-\x{AB6F}\x{10570}-\x{105BC}\x{10D50}-\x{10D85}\x{16E40}-\x{1DFFF}]]+",
);
const DEEPSEEK_PUNCTUATION: &str =
    r"\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+";
const DEEPSEEK_SCRIPTS: &str = r"[\x{0800}-\x{9FA5}\x{AC00}-\x{D7FF}]+";
const HAN_AND_KANA: &str = r"[\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+";
const BLOOM: &str = r" ?[^(\s|.,!?…。，、।\x{06D4}\x{060C})]+";

/// What a pre-tokenizer's name implies.
pub(super) struct NamedSplit {
    /// Applied one after another.
    pub patterns: &'static [&'static str],
    /// A word that is in the vocabulary is taken whole.
    pub ignore_merges: bool,
    /// A text starts with the BOS token, unless the file says otherwise.
    pub adds_start_token: bool,
}

pub(super) fn find(name: &str) -> Option<NamedSplit> {
    let like_llama3 = matches!(
        name,
        "llama3" | "llama-v3" | "llama-bpe" | "falcon3" | "falcon-h1" | "midm-2.0" | "lfm2"
    );
    let patterns: &[&str] = match name {
        _ if like_llama3 => &[LLAMA3],
        "dbrx" | "smaug-bpe" | "glm4" | "chatglm-bpe" => &[LLAMA3],
        "default" => &[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}"],
        "falcon" => &[r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"],
        "gpt-2" | "phi-2" | "mpt" | "olmo" | "jais" | "gigachat" | "mellum" | "exaone4"
        | "trillion" | "granite-docling" => &[GPT2],
        "smollm" | "starcoder" | "refact" | "command-r" | "codeshell" | "exaone" | "minerva-7b" => {
            &[r"\p{N}", GPT2]
        }
        "qwen2" | "deepseek-r1-qwen" | "stablelm2" | "megrez" | "hunyuan" => &[QWEN2],
        "seed-coder" => &[SEED_CODER],
        "tekken" | "pixtral" => &[TEKKEN],
        "gpt-4o" | "llama4" => &[GPT4O],
        "deepseek-llm" => &[
            r"[\r\n]",
            DEEPSEEK_WORD,
            DEEPSEEK_PUNCTUATION,
            r"\s+$",
            DEEPSEEK_SCRIPTS,
            r"\p{N}+",
        ],
        "deepseek-coder" => &[
            r"[\r\n]",
            r"\s?\p{L}+",
            r"\s?\p{P}+",
            DEEPSEEK_SCRIPTS,
            r"\p{N}",
        ],
        "deepseek-v3" | "hunyuan-dense" => &[r"\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK3],
        "bloom" | "poro-chat" | "gpt3-finnish" => &[BLOOM],
        "viking" => &[BLOOM, r"\p{N}"],
        _ => return None,
    };
    let adds_start_token = like_llama3 || matches!(name, "tekken" | "pixtral");
    Some(NamedSplit {
        patterns,
        ignore_merges: adds_start_token || name == "glm4",
        adds_start_token,
    })
}
