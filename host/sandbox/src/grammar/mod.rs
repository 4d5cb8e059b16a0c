//! From the option `constraint` to a grammar, at the tenant's cost and in nobody else's way.

mod cache;
mod trial;

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use sconce_engine::{Constraint, Grammar, Vocabulary};
use sconce_models::Tokenizer;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use cache::{Cache, Key};
pub use trial::{GRAMMAR_COMMAND, run_grammar_trial};

use crate::{Account, Error, Scope, ServedModel};

/// The option, and the `param` of its refusals.
pub(crate) const CONSTRAINT_OPTION: &str = "constraint";

/// Grammars that are compiled at once. A tenant has one of these places at most.
pub(crate) const COMPILE_PLACES: usize = 4;

/// As JSON. The schemas of some hundred tools fit.
const MAX_CONSTRAINT_BYTES: usize = 2 << 20;

/// What one model keeps for grammars. It is empty until a request has a constraint.
#[derive(Default)]
pub(crate) struct Grammars {
    vocabulary: OnceLock<Result<Vocabulary, sconce_engine::Error>>,
    cache: Mutex<Cache>,
}

/// Reads the option's value, in which a key that is null is absent.
pub(crate) fn read_constraint(value: &Value) -> Option<Constraint> {
    let given = |key| value.get(key).filter(|value| !value.is_null());
    match [given("json_schema"), given("regex"), given("lark")] {
        [Some(schema), None, None] => Some(Constraint::JsonSchema(schema.clone())),
        [None, Some(Value::String(regex)), None] => Some(Constraint::Regex(regex.clone())),
        [None, None, Some(Value::String(lark))] => Some(Constraint::Lark(lark.clone())),
        _ => None,
    }
}

pub(crate) async fn compile(
    scope: &Scope,
    model: &Arc<ServedModel>,
    constraint: Constraint,
) -> Result<Arc<Grammar>, Error> {
    let source = serde_json::to_vec(&constraint).expect("JSON values always serialize");
    if source.len() > MAX_CONSTRAINT_BYTES {
        return Err(refusal(format!(
            "the schema or grammar takes {} bytes, over the limit of {MAX_CONSTRAINT_BYTES}",
            source.len()
        )));
    }
    let key = Key {
        tenant: scope.owner.name.clone(),
        digest: Sha256::digest(&source).into(),
    };
    let cached = || model.grammars.cache.lock().get(&key);
    if let Some(grammar) = cached() {
        return Ok(grammar);
    }
    let account = scope.account().clone();
    let own_place = account.grammar_compiles.clone().acquire_owned().await;
    // The generation that had the place may have been after the same grammar.
    if let Some(grammar) = cached() {
        return Ok(grammar);
    }
    account.throttle.pay_off().await;
    let place = scope.sandbox.grammar_compiles.clone().acquire_owned().await;
    let model = model.clone();
    // A task of its own, so that a client that leaves neither escapes the cost nor frees the place.
    let work = tokio::spawn(async move {
        let _places = (own_place, place);
        trial::run(&account, &model.tokenizer, &source).await?;
        let (grammar, time) = compile_here(account, model.clone(), constraint).await?;
        let mut cache = model.grammars.cache.lock();
        cache.insert(key, grammar.clone(), time);
        Ok(grammar)
    });
    work.await.map_err(|_| Error::interrupted())?
}

/// On a thread with more stack than the trial had. Also returns how long it computed.
async fn compile_here(
    account: Arc<Account>,
    model: Arc<ServedModel>,
    constraint: Constraint,
) -> Result<(Arc<Grammar>, Duration), Error> {
    let (sender, compiled) = oneshot::channel();
    let work = move || {
        let vocabulary = &model.grammars.vocabulary;
        let grammar = match vocabulary.get_or_init(|| vocabulary_of(&model.tokenizer)) {
            Ok(vocabulary) => {
                let compile = || Grammar::compile(&constraint, vocabulary);
                match account.throttle.measure(compile) {
                    (Ok(grammar), time) => Ok((Arc::new(grammar), time)),
                    (Err(error), _) => Err(refusal(error.to_string())),
                }
            }
            Err(error) => Err(error.clone().into()),
        };
        let _ = sender.send(grammar);
    };
    let thread = thread::Builder::new().name("grammar".into());
    let started = thread.stack_size(2 * trial::STACK_BYTES).spawn(work);
    started.map_err(|error| Error::overloaded(format!("cannot start a thread: {error}")))?;
    compiled.await.map_err(|_| Error::interrupted())?
}

fn vocabulary_of(tokenizer: &Tokenizer) -> Result<Vocabulary, sconce_engine::Error> {
    let bytes = |token| tokenizer.token_bytes(token).unwrap_or_default().to_vec();
    let tokens = (0..tokenizer.vocab_size() as u32).map(bytes);
    Vocabulary::new(tokens.collect(), &markers_of(tokenizer))
}

fn markers_of(tokenizer: &Tokenizer) -> Vec<(u32, String)> {
    let markers = tokenizer.markers().iter();
    markers.map(|one| (one.token, one.text.clone())).collect()
}

fn refusal(message: String) -> Error {
    Error::invalid_option(CONSTRAINT_OPTION, message)
}
