//! Orders documents by how well they answer a query, in the shape that Jina and Cohere share.

use sconce_sdk::inference::{self, Relevance};
use sconce_sdk::{Api, Fields, Request, Response, Result, Value, context, json};

/// The fields that are no options.
const OWN: &[&str] = &["model", "query", "documents", "top_n", "return_documents"];

struct Rerank;

impl Api for Rerank {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let body = request.json()?;
        let body = Fields::new(&body);
        let model = inference::open_for("rank", body.string("model")?)?;
        let (query, documents) = (body.require("query", Fields::string)?, documents(&body)?);
        let layout = Layout::read(&body)?;
        let mut options = body.except(OWN);
        for key in ["truncate_prompt_tokens", "max_tokens_per_doc"] {
            if model.is_asked_to_truncate(&body, key)? {
                options.insert("truncate".into(), true.into());
            }
        }

        let ranked = inference::rank(&model, query, &documents, &json!(options).to_string())?;
        let tokens: u64 = ranked.iter().map(|each| u64::from(each.tokens)).sum();
        let reply = json!({
            "id": context::random_id("rerank-"),
            "object": "list",
            "model": model.name(),
            "results": layout.results(&ranked, &documents),
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        });
        response.send_json(200, &reply)
    }
}

fn documents(body: &Fields) -> Result<Vec<String>> {
    let text = |(index, document): (usize, &Value)| {
        let text = document.get("text").unwrap_or(document).as_str();
        let complaint = "must be a string, or an object with a `text`";
        text.map(str::to_owned)
            .ok_or_else(|| body.error(&format!("documents[{index}]"), complaint))
    };
    body.require("documents", Fields::list)?
        .iter()
        .enumerate()
        .map(text)
        .collect()
}

/// How the client wants its results.
struct Layout {
    most: usize,
    with_documents: bool,
    as_probability: bool,
}

impl Layout {
    fn read(body: &Fields) -> Result<Self> {
        // vLLM's clients send 0 for all.
        let most = body
            .integer("top_n", 0..=usize::MAX)?
            .filter(|&most| most > 0);
        Ok(Self {
            most: most.unwrap_or(usize::MAX),
            with_documents: body.boolean("return_documents")?.unwrap_or(true),
            as_probability: body.boolean("use_activation")?.unwrap_or(true),
        })
    }

    /// The best first. Equal ones keep their order.
    fn results(&self, ranked: &[Relevance], documents: &[String]) -> Vec<Value> {
        let mut order: Vec<usize> = (0..ranked.len()).collect();
        order.sort_by(|&a, &b| ranked[b].logit.total_cmp(&ranked[a].logit));
        let result = |index: usize| {
            let logit = f64::from(ranked[index].logit);
            let score = if self.as_probability {
                1.0 / (1.0 + (-logit).exp())
            } else {
                logit
            };
            let mut result = json!({"index": index, "relevance_score": score});
            if self.with_documents {
                result["document"] = json!({"text": documents[index]});
            }
            result
        };
        order.into_iter().take(self.most).map(result).collect()
    }
}

sconce_sdk::export_api!(Rerank);
