//! Holds ids and logprobs against those that transformers computed in `f32`.

use sconce_models::{PAGE_TOKENS, Segment};
use serde::Deserialize;

use crate::support::{
    GGUF_PARTS, fixture, largest_difference, logprobs, options_for_each_level, read_json,
};

const TOLERANCE: f32 = 0.1;

#[derive(Deserialize)]
struct Case {
    prompt: String,
    prompt_ids: Vec<u32>,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    token: u32,
    text: String,
    logprob: f32,
    margin: f32,
}

#[test]
fn smollm2_agrees_with_transformers() {
    let cases: Vec<Case> =
        serde_json::from_value(read_json(&fixture("smollm2-135m.json"))).unwrap();
    for options in options_for_each_level() {
        let mut loaded =
            sconce_models::load("HuggingFaceTB/SmolLM2-135M-Instruct", &options).unwrap();
        assert_eq!(
            (loaded.info.format.as_str(), loaded.info.parameters),
            ("bf16", 134_515_008)
        );
        assert_eq!(
            (&loaded.info.start_tokens, &loaded.info.end_tokens),
            (&vec![], &vec![2])
        );
        loaded.model.reserve_pages(1024 / PAGE_TOKENS).unwrap();

        let mut worst = 0f32;
        for case in &cases {
            let mut tokens = loaded
                .tokenizer
                .encode(&[Segment::Markup(&case.prompt)])
                .unwrap();
            assert_eq!(tokens, case.prompt_ids);
            assert_eq!(loaded.tokenizer.decode(&tokens).unwrap(), case.prompt);

            tokens.extend(case.steps.iter().map(|step| step.token));
            tokens.pop();
            for (step, row) in
                case.steps
                    .iter()
                    .zip(logprobs(&mut loaded, &tokens, case.steps.len()))
            {
                let logprob = row[step.token as usize];
                let difference = (logprob - step.logprob).abs();
                assert!(
                    difference < TOLERANCE,
                    "{}: {:?} has {logprob}, not {}",
                    options.backend,
                    step.text,
                    step.logprob
                );
                let is_greedy = row.iter().all(|&other| other <= logprob);
                assert!(
                    is_greedy || step.margin < 2.0 * TOLERANCE,
                    "{}: {:?} lost",
                    options.backend,
                    step.text
                );
                assert_eq!(loaded.tokenizer.decode(&[step.token]).unwrap(), step.text);
                worst = worst.max(difference);
            }
        }
        eprintln!("{}: logprobs differ by at most {worst}", options.backend);
    }
}

#[derive(Deserialize)]
struct TinyReference {
    text: String,
    ids: Vec<u32>,
    next_logprobs: Vec<f32>,
    last_logprobs: Vec<f32>,
}

#[test]
fn the_tiny_model_agrees_with_transformers_in_both_formats() {
    let folder = fixture("tiny-llama");
    let reference: TinyReference =
        serde_json::from_value(read_json(&folder.join("reference.json"))).unwrap();
    for options in options_for_each_level() {
        for path in [folder.clone(), folder.join(GGUF_PARTS[0])] {
            let mut loaded = sconce_models::load(path.to_str().unwrap(), &options).unwrap();
            let ids = loaded
                .tokenizer
                .encode(&[Segment::Markup(&reference.text)])
                .unwrap();
            assert_eq!(ids, reference.ids);

            loaded
                .model
                .reserve_pages(ids.len().div_ceil(PAGE_TOKENS))
                .unwrap();
            let rows = logprobs(&mut loaded, &ids, ids.len());
            let next: Vec<f32> = rows
                .iter()
                .zip(&ids[1..])
                .map(|(row, &token)| row[token as usize])
                .collect();
            for (found, expected) in [
                (&next, &reference.next_logprobs),
                (&rows[ids.len() - 1], &reference.last_logprobs),
            ] {
                let difference = largest_difference(found, expected);
                assert!(
                    difference < TOLERANCE,
                    "{} on {}: off by {difference}",
                    path.display(),
                    options.backend
                );
            }
        }
    }
}

#[test]
fn both_formats_describe_the_tiny_model_alike() {
    let folder = fixture("tiny-llama");
    for (path, name) in [
        (folder.clone(), "tiny-llama"),
        (folder.join(GGUF_PARTS[0]), "tiny-BF16"),
    ] {
        let loaded = crate::support::load(&path).unwrap();
        let info = &loaded.info;
        assert_eq!(
            (&*info.name, &*info.architecture, &*info.format),
            (name, "llama", "bf16")
        );
        assert_eq!(info.parameters, 43_168);
        assert_eq!(
            (&info.start_tokens, &info.end_tokens),
            (&vec![0], &vec![1, 2])
        );
        assert_eq!(
            (
                &*info.special_tokens["bos_token"],
                &*info.special_tokens["eos_token"]
            ),
            ("<s>", "</s>")
        );
        assert!(info.chat_templates["default"].starts_with("{{ bos_token }}"));
        assert_eq!(
            (loaded.model.vocab_size(), loaded.model.context_length()),
            (288, 256)
        );

        let markers: Vec<&str> = loaded
            .tokenizer
            .markers()
            .iter()
            .map(|marker| &*marker.text)
            .collect();
        assert_eq!(
            markers,
            ["<s>", "</s>", "<|eot_id|>", "<think>", "</think>"]
        );
        assert_eq!(loaded.tokenizer.token_bytes(287), Some(&[][..]));
        assert_eq!(loaded.tokenizer.token_bytes(288), None);
    }
}
