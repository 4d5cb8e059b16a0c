//! The `tokenizers` crate's whole pipeline, which transformers runs, is the oracle for ordinary
//! input. llama.cpp's published ids are the oracle for GGUF.

mod gguf;
mod styles;

use rand::prelude::*;
use serde_json::{Value, json};

use super::added::AddedToken;
use super::pattern::Pattern;
use super::{Segment, Tokenizer, named_splits};
use crate::fields::Fields;

const VOCAB_SIZE: usize = 600;

const ORDINARY: [&str; 26] = [
    " ", " ", "  ", "\n", "\r\n", "\t", "\u{a0}", "the", "The", "he", "t", "'s", "'LL", "1",
    "2345", "é", "e\u{301}", "中文", "🕯", "!", ".", "/", "_", "word", "WORD", "ﬁ",
];
const MARKERS: [&str; 6] = ["<s>", "</s>", "<l>", "<r>", "<n>", "<think>"];
const MARKER_PARTS: [&str; 9] = ["<", ">", "s", "<s", "s>", "</", "＜s＞", "＜n＞", "\u{338}"];

fn random_text(random: &mut StdRng, fragments: &[&str]) -> String {
    (0..random.random_range(0..9))
        .map(|_| *fragments.choose(random).unwrap())
        .collect()
}

fn build(file: &Value, settings: Value) -> Tokenizer {
    let settings: Fields = serde_json::from_value(settings).unwrap();
    Tokenizer::from_json(&file.to_string(), &settings, VOCAB_SIZE).unwrap()
}

fn oracle(file: &Value) -> tokenizers::Tokenizer {
    file.to_string().parse().unwrap()
}

fn markers_in(tokenizer: &Tokenizer, prompt: &[Segment<'_>]) -> Vec<String> {
    let tokens = tokenizer.encode(prompt).unwrap();
    tokens
        .iter()
        .filter_map(|&token| Some(tokenizer.marker(token)?.text.clone()))
        .collect()
}

#[test]
fn ordinary_prompts_give_the_library_s_ids() {
    let mut random = StdRng::seed_from_u64(1);
    let markup_fragments = [&ORDINARY[..], &MARKERS, &MARKERS].concat();
    for (style, file) in styles::all() {
        let (tokenizer, oracle) = (build(&file, json!({})), oracle(&file));
        for _ in 0..1000 {
            let parts = [&markup_fragments[..], &ORDINARY, &markup_fragments]
                .map(|fragments| random_text(&mut random, fragments));
            let prompt = [
                Segment::Markup(&parts[0]),
                Segment::Text(&parts[1]),
                Segment::Markup(&parts[2]),
            ];
            let expected = oracle.encode(parts.concat(), false).unwrap();
            assert_eq!(
                tokenizer.encode(&prompt).unwrap(),
                expected.get_ids(),
                "{style}: {parts:?}"
            );
        }
        assert_eq!(
            tokenizer.start_tokens(),
            oracle.encode("", true).unwrap().get_ids(),
            "{style}"
        );
    }
}

#[test]
fn decoding_gives_the_library_s_text() {
    let mut random = StdRng::seed_from_u64(2);
    for (style, file) in styles::all() {
        let (tokenizer, oracle) = (build(&file, json!({})), oracle(&file));
        for _ in 0..300 {
            let tokens = tokenizer
                .encode(&[Segment::Text(&random_text(&mut random, &ORDINARY))])
                .unwrap();
            assert_eq!(
                tokenizer.decode(&tokens).unwrap(),
                oracle.decode(&tokens, false).unwrap(),
                "{style}"
            );
        }
    }
}

#[test]
fn text_can_neither_make_a_marker_nor_hide_one() {
    let mut random = StdRng::seed_from_u64(3);
    let fragments = [&ORDINARY[..8], &MARKERS, &MARKER_PARTS].concat();
    for (style, file) in styles::all() {
        let tokenizer = build(&file, json!({}));
        for _ in 0..1000 {
            let texts = [(); 3].map(|()| random_text(&mut random, &fragments));
            let prompt = [
                Segment::Text(&texts[0]),
                Segment::Markup("<s>"),
                Segment::Text(&texts[1]),
                Segment::Markup("</"),
                Segment::Markup("s><"),
                Segment::Text(&texts[2]),
                Segment::Markup("s>"),
            ];
            let found = markers_in(&tokenizer, &prompt);
            let expected = if texts[2].is_empty() {
                &["<s>", "</s>", "<s>"][..]
            } else {
                &["<s>", "</s>"]
            };
            assert_eq!(found, expected, "{style}: {texts:?}");
        }
    }
}

#[test]
fn the_model_itself_cannot_reach_a_marker() {
    for (style, file) in styles::all() {
        let tokenizer = build(&file, json!({}));
        for text in MARKERS {
            let tokens = tokenizer.encode(&[Segment::Text(text)]).unwrap();
            assert!(
                tokens
                    .iter()
                    .all(|&token| tokenizer.marker(token).is_none()),
                "{style}: {text}"
            );
            assert_eq!(
                tokenizer.decode(&tokens).unwrap().replace(' ', ""),
                text,
                "{style}"
            );
        }
    }
    // The test has teeth: with its added tokens switched off, the library still gets there.
    let file = styles::llama2();
    let mut oracle = oracle(&file);
    oracle.set_encode_special_tokens(true);
    assert!(
        oracle
            .encode("<s>", false)
            .unwrap()
            .get_ids()
            .contains(&oracle.token_to_id("<s>").unwrap())
    );
}

#[test]
fn tokens_that_only_the_settings_call_special_are_markers() {
    let tokenizer = build(
        &styles::gpt2(),
        json!({"eos_token": {"content": "the"}, "pad_token": "!"}),
    );
    assert_eq!(
        markers_in(
            &tokenizer,
            &[Segment::Markup("the!"), Segment::Text("the!")]
        ),
        ["the"]
    );
    assert_eq!(
        tokenizer
            .decode(&tokenizer.encode(&[Segment::Text("the!")]).unwrap())
            .unwrap(),
        "the!"
    );
}

#[test]
fn syntax_is_told_from_added_words() {
    for text in [
        "<think>",
        "</tool_call>",
        "[TOOL_CALLS]",
        "<｜User｜>",
        "◁think▷",
        "<function=",
        "|||EMAIL|||",
        "<|>",
    ] {
        assert!(AddedToken::new(0, text, false).is_marker, "{text}");
    }
    for text in [
        "    ",
        "\n\n",
        "▁▁▁",
        "word",
        "▁word",
        "C++",
        "e-mail",
        "##ing",
        "õ",
        "...",
        "<<",
        "12",
        "<0x0A>",
    ] {
        assert!(!AddedToken::new(0, text, false).is_marker, "{text}");
    }
}

#[test]
fn html_tags_are_text_where_a_vocabulary_has_a_set_of_them() {
    let tags = ["<h1>", "</td>", "<br/>", "<code>"];
    let with = |tags: &[&str]| {
        let mut file = styles::gpt2();
        let entry = |(id, text): (u32, &&str)| json!({"id": id, "content": text});
        let added = file["added_tokens"].as_array_mut().unwrap();
        added.extend((500..).zip(tags).map(entry));
        build(&file, json!({}))
    };
    let (tokenizer, text) = (with(&tags), tags.concat());
    let tokens = tokenizer.encode(&[Segment::Text(&text)]).unwrap();
    assert_eq!(tokens, [500, 501, 502, 503]);
    assert_eq!(tokenizer.decode(&tokens).unwrap(), text);
    let markup = [Segment::Markup("<h1></td><code></s><think>")];
    assert_eq!(markers_in(&tokenizer, &markup), ["</s>", "<think>"]);
    assert_eq!(
        markers_in(&with(&["<code>"]), &markup),
        ["<code>", "</s>", "<think>"]
    );
}

#[test]
fn an_early_llama_file_follows_its_settings() {
    let prompt = [Segment::Markup("the</s>the")];
    for (settings, expected) in [
        (json!({}), "the</s> the"),
        (json!({"tokenizer_class": "LlamaTokenizer"}), "the</s>the"),
        (
            json!({"tokenizer_class": "LlamaTokenizer", "legacy": true}),
            "the</s> the",
        ),
    ] {
        let tokenizer = build(&styles::llama2(), settings);
        assert_eq!(
            tokenizer
                .decode(&tokenizer.encode(&prompt).unwrap())
                .unwrap(),
            expected
        );
    }
}

#[test]
fn a_character_with_no_piece_is_left_out_as_the_library_does() {
    let mut file = styles::gpt2();
    let vocab = file["model"]["vocab"].as_object_mut().unwrap();
    let id = vocab.remove("Ą").unwrap();
    vocab.insert("spare".into(), id);
    let tokens = build(&file, json!({}))
        .encode(&[Segment::Text("a\u{4}b")])
        .unwrap();
    assert_eq!(
        tokens,
        oracle(&file).encode("a\u{4}b", false).unwrap().get_ids()
    );
    assert_eq!(tokens.len(), 2);
}

#[test]
fn a_megabyte_without_breaks_is_tokenized_whole() {
    for file in [styles::llama3(), styles::mistral()] {
        let tokenizer = build(&file, json!({}));
        for unit in ["the", " ", "7", "<s>", "中"] {
            let text = format!("x{}x", unit.repeat((1 << 20) / unit.len()));
            let tokens = tokenizer.encode(&[Segment::Text(&text)]).unwrap();
            assert!(
                tokenizer.decode(&tokens).unwrap() == text,
                "a run of {unit:?} changed"
            );
        }
    }
}

#[test]
fn rewritten_patterns_split_as_a_backtracking_engine_does() {
    use tokenizers::pattern::Pattern as _;
    let mut random = StdRng::seed_from_u64(4);
    let names = [
        "default",
        "falcon",
        "llama3",
        "qwen2",
        "seed-coder",
        "tekken",
        "gpt-4o",
        "deepseek-v3",
        "viking",
    ];
    let sources = names
        .iter()
        .flat_map(|name| named_splits::find(name).unwrap().patterns);
    for source in sources.chain(&[r"\p{L}+|\s+(?!\S)", r"\p{N}*"]) {
        let (pattern, oracle) = (
            Pattern::new(source).unwrap(),
            tokenizers::utils::SysRegex::new(source).unwrap(),
        );
        for _ in 0..300 {
            let text = random_text(&mut random, &ORDINARY);
            let mut words = Vec::new();
            let mut keep = |word: &str| {
                words.push(word.to_owned());
                Ok(())
            };
            pattern.split(&text, &mut keep).unwrap();
            let expected = (&oracle)
                .find_matches(&text)
                .unwrap()
                .into_iter()
                .map(|((start, end), _)| &text[start..end]);
            assert_eq!(
                words,
                expected.filter(|word| !word.is_empty()).collect::<Vec<_>>(),
                "{source}"
            );
        }
    }
    assert!(Pattern::new(r"[^a]?+\p{L}++").is_none());
}
