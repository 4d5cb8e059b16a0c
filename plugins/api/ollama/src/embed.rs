//! `POST /api/embed`, and the older `POST /api/embeddings`.

use sconce_sdk::inference::{self, Embedding};
use sconce_sdk::{Fields, Model, Response, Result, Segment, Value, context, json, serde_json};

use crate::models;

pub fn serve(body: &Fields, response: &Response) -> Result<()> {
    let began_ms = context::now_ms();
    let (model, name) = models::open(body, "embed")?;
    // An empty string only asks Ollama to load the model.
    let inputs = match body.get("input").and_then(Value::as_str) {
        Some("") => Vec::new(),
        _ => body.strings("input")?.unwrap_or_default(),
    };
    let embeddings = embed(&model, &inputs, body, true)?;
    let tokens: u64 = embeddings.iter().map(|one| u64::from(one.tokens)).sum();
    let vectors: Vec<String> = embeddings.iter().map(vector).collect();
    let nanoseconds = context::now_ms().saturating_sub(began_ms).max(1) * 1_000_000;
    let reply = format!(
        r#"{{"model":{},"embeddings":[{}],"total_duration":{nanoseconds},"load_duration":0,"prompt_eval_count":{tokens}}}"#,
        json!(name),
        vectors.join(","),
    );
    response.send_json_text(200, &reply)
}

pub fn serve_one(body: &Fields, response: &Response) -> Result<()> {
    let (model, _) = models::open(body, "embed")?;
    let prompt = body.string("prompt")?.filter(|text| !text.is_empty());
    let embeddings = embed(&model, prompt.as_slice(), body, false)?;
    let vector = embeddings.first().map_or("[]".to_owned(), vector);
    response.send_json_text(200, &format!(r#"{{"embedding":{vector}}}"#))
}

fn embed(model: &Model, texts: &[&str], body: &Fields, truncates: bool) -> Result<Vec<Embedding>> {
    if texts.is_empty() {
        return Ok(Vec::new());
    }
    let options = json!({
        "truncate": body.boolean("truncate")?.unwrap_or(truncates),
        "dimensions": body.integer("dimensions", 0..=u32::MAX)?.filter(|&count| count > 0),
    });
    let input = |text: &&str| vec![Segment::Text((*text).to_owned())];
    let inputs: Vec<_> = texts.iter().map(input).collect();
    inference::embed(model, &inputs, &options.to_string())
}

/// Through a `Value`, each number would take twice the digits.
fn vector(embedding: &Embedding) -> String {
    serde_json::to_string(&embedding.values).unwrap_or_default()
}
