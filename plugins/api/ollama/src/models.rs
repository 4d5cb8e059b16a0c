//! Models' names, and the routes that describe models.

use sconce_sdk::inference::{self, descriptions};
use sconce_sdk::{Error, Fields, Model, Response, Result, Value, json};
use sha2::{Digest, Sha256};

use crate::generate;
use crate::reply::time;

/// What Ollama adds to a name that has no tag.
const LATEST: &str = ":latest";

/// Ollama's clients show a time this far off as "Forever".
const NEVER: &str = "2200-01-01T00:00:00Z";

/// The publisher's settings that `show` lists, each with Ollama's name for it.
const PARAMETERS: [(&str, &str); 5] = [
    ("temperature", "temperature"),
    ("top_k", "top_k"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("repetition_penalty", "repeat_penalty"),
];

/// The model that a request names, and what to call it in the reply.
pub fn open(body: &Fields, task: &str) -> Result<(Model, String)> {
    // `name` is the older key.
    let filled = |key| -> Result<_> { Ok(body.string(key)?.filter(|name| !name.is_empty())) };
    let Some(given) = filled("model")?.or(filled("name")?) else {
        let model = inference::open_for(task, None)?;
        let name = tagged(&model.name());
        return Ok((model, name));
    };
    let model = inference::open(Some(given)).or_else(|unknown| {
        let (all, wanted) = (descriptions(), tagged(given));
        let names = || all.iter().map(name_of);
        let exact = names().find(|name| tagged(name) == wanted);
        match exact.or_else(|| names().find(|name| tagged(name).eq_ignore_ascii_case(&wanted))) {
            Some(name) => inference::open(Some(name)),
            // Some clients look for these words.
            None => Err(Error {
                message: format!("model not found: {}", unknown.message),
                ..unknown
            }),
        }
    })?;
    Ok((model, given.to_owned()))
}

/// `GET /api/tags`.
pub fn tags() -> Result<Value> {
    let entry = |description: &Value| {
        let model = inference::open(Some(name_of(description)))?;
        let mut entry = entry(description);
        entry["modified_at"] = loaded_at(description).into();
        entry["capabilities"] = capabilities(&model, description).into();
        Ok(entry)
    };
    let models: Result<Value> = descriptions().iter().map(entry).collect();
    Ok(json!({ "models": models? }))
}

/// `GET /api/ps`. Every model is loaded, and stays so. An alias takes no memory.
pub fn running() -> Value {
    let entry = |description: &Value| {
        let mut entry = entry(description);
        entry["expires_at"] = NEVER.into();
        entry["size_vram"] = match description["device"].as_str() {
            Some("cpu") => 0.into(),
            _ => description["size"].clone(),
        };
        entry["context_length"] = description["context_length"].clone();
        entry
    };
    let all = descriptions();
    let own = all.iter().filter(|model| model["alias_of"].is_null());
    json!({ "models": own.map(entry).collect::<Value>() })
}

/// `POST /api/show`.
pub fn show(body: &Fields, response: &Response) -> Result<()> {
    let (model, _) = open(body, "generate")?;
    let description = Value::Object(json::object(&model.describe())?);
    let family = description["architecture"].as_str().unwrap_or_default();
    let mut info = json!({
        "general.architecture": family,
        "general.basename": name_of(&description),
        "general.parameter_count": description["parameters"],
    });
    for key in ["context_length", "embedding_length", "vocab_size"] {
        if !description[key].is_null() {
            info[format!("{family}.{key}")] = description[key].clone();
        }
    }
    let mut parameters = format!("{:<30} {}", "num_ctx", description["context_length"]);
    for (key, name) in PARAMETERS {
        if let Value::Number(value) = &description["generation_config"][key] {
            parameters += &format!("\n{name:<30} {value}");
        }
    }
    let shown = json!({
        "modelfile": format!("FROM {}\n", name_of(&description)),
        "parameters": parameters,
        "template": model.chat_template(None).unwrap_or_default(),
        "details": details(&description),
        "model_info": info,
        "capabilities": capabilities(&model, &description),
        "modified_at": loaded_at(&description),
    });
    response.send_json(200, &shown)
}

fn name_of(description: &Value) -> &str {
    description["name"].as_str().unwrap_or_default()
}

fn tagged(name: &str) -> String {
    let tag = if name.contains(':') { "" } else { LATEST };
    format!("{name}{tag}")
}

fn loaded_at(description: &Value) -> String {
    time(description["loaded_at"].as_u64().unwrap_or(0) * 1000)
}

fn entry(description: &Value) -> Value {
    let name = tagged(name_of(description));
    json!({
        "name": name,
        "model": name,
        "size": description["size"],
        "digest": digest(description),
        "details": details(description),
    })
}

/// Clients use it as an id. It is of the description, since hashing the weights would slow each load.
fn digest(description: &Value) -> String {
    let own_name = description["alias_of"].as_str();
    let facts = ["architecture", "format", "parameters"].map(|key| &description[key]);
    let text = json!([own_name.unwrap_or(name_of(description)), facts]).to_string();
    let hash = Sha256::digest(text.as_bytes());
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn details(description: &Value) -> Value {
    let format = description["format"].as_str().unwrap_or_default();
    json!({
        "parent_model": "",
        "format": format,
        "family": description["architecture"],
        "families": [description["architecture"]],
        "parameter_size": match description["parameters"].as_f64().unwrap_or(0.0) {
            count @ 1e9.. => format!("{:.1}B", count / 1e9),
            count @ 1e6.. => format!("{:.2}M", count / 1e6),
            count => format!("{:.0}K", count / 1e3),
        },
        "quantization_level": format.to_uppercase(),
        "context_length": description["context_length"],
    })
}

fn capabilities(model: &Model, description: &Value) -> Vec<&'static str> {
    let has = |key: &str, wanted: &str| {
        let list = description[key].as_array();
        list.is_some_and(|list| list.iter().any(|item| item == wanted))
    };
    // Ollama's command line will not chat with a model that also embeds.
    if !has("tasks", "generate") {
        return Vec::from_iter(has("tasks", "embed").then_some("embedding"));
    }
    let template = model.chat_template(None).unwrap_or_default().to_lowercase();
    let thinks = ["think>", "think]", "thinking", "reasoning_"].map(|sign| template.contains(sign));
    let all = [
        ("completion", true),
        ("tools", true),
        ("insert", generate::infill_markers(model).is_some()),
        ("vision", has("inputs", "image")),
        ("thinking", thinks.contains(&true)),
    ];
    let able = all.into_iter().filter(|(_, can)| *can);
    able.map(|(name, _)| name).collect()
}
