//! Tries a constraint in a child process before the server compiles it.
//!
//! llguidance has limits of its own, but they count neither its recursion nor its copies: a schema
//! of two kilobytes can double in size forty times. A compiled grammar cannot leave its process,
//! so the work is done twice.

use std::io::{self, BufRead};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use sconce_engine::{Constraint, Refusal, Vocabulary};
use sconce_models::Tokenizer;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{CONSTRAINT_OPTION, markers_of, refusal};
use crate::child::{self, Ending};
use crate::{Account, Error};

/// The argument with which the program must call [`run_grammar_trial`].
pub const GRAMMAR_COMMAND: &str = "try-grammar";

const CPU_TIME: Duration = Duration::from_secs(5);
const WALL_TIME: Duration = Duration::from_secs(60);
const MEMORY_MIB: u64 = 512;
pub(super) const STACK_BYTES: usize = 16 << 20;
const MAX_ANSWER_BYTES: usize = 16 << 10;

/// With a title, and however many of them JSON escapes, these fit in an answer.
const MAX_MESSAGE_CHARS: usize = 2000;

/// What a grammar's size can depend on.
#[derive(Serialize, Deserialize)]
struct Outline {
    vocab_size: usize,
    markers: Vec<(u32, String)>,
}

/// `source` is a [`Constraint`] as JSON.
pub(super) async fn run(
    account: &Account,
    tokenizer: &Tokenizer,
    source: &[u8],
) -> Result<(), Error> {
    let outline = Outline {
        vocab_size: tokenizer.vocab_size(),
        markers: markers_of(tokenizer),
    };
    let outline = serde_json::to_string(&outline).expect("an outline always serializes");
    let began = std::time::Instant::now();
    let trial = child::run(GRAMMAR_COMMAND, &outline, source, MAX_ANSWER_BYTES);
    let too_large = |limit: String| {
        account.throttle.charge(began.elapsed().min(CPU_TIME));
        refusal(format!(
            "the schema or grammar is too large: compiling it takes over {limit}; split it, or \
             nest and repeat less"
        ))
    };
    match tokio::time::timeout(WALL_TIME, trial).await {
        Ok(Ok(Ending::Answered(cpu, result))) => {
            account.throttle.charge(cpu);
            read_verdict(&result.map_err(refusal)?)
        }
        Ok(Ok(Ending::OutOfTime)) => Err(too_large(format!("{CPU_TIME:?}"))),
        Ok(Ok(Ending::Crashed(_) | Ending::WroteTooMuch)) => Err(too_large(format!(
            "{MEMORY_MIB} MiB of memory or {} MiB of stack",
            STACK_BYTES >> 20
        ))),
        Ok(Err(error)) => Err(Error::overloaded(format!(
            "the compiler of grammars did not run: {error}"
        ))),
        Err(_) => Err(Error::overloaded(
            "the server is too busy to compile a grammar; try again shortly",
        )),
    }
}

fn read_verdict(answer: &[u8]) -> Result<(), Error> {
    let verdict: Result<(), Refusal> =
        serde_json::from_slice(answer).map_err(|_| Error::interrupted())?;
    verdict.map_err(|refused| {
        let mut extra = json!({ "param": CONSTRAINT_OPTION });
        if let Some(title) = refused.schema_title {
            extra["schema_title"] = title.into();
        }
        Error::invalid(refused.message).with_extra(&extra)
    })
}

/// The child's whole work.
pub fn run_grammar_trial() -> ExitCode {
    let thread = thread::Builder::new().stack_size(STACK_BYTES);
    let work = || check_from_stdin().map_err(|error| error.to_string());
    match thread.spawn(work).map(|thread| thread.join()) {
        Ok(Ok(result)) => child::answer(result),
        _ => ExitCode::from(2),
    }
}

/// Returns the verdict as JSON.
fn check_from_stdin() -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    child::limit_self(CPU_TIME.as_secs(), MEMORY_MIB << 20)?;
    let (mut stdin, mut line) = (io::stdin().lock(), String::new());
    stdin.read_line(&mut line)?;
    let outline: Outline = serde_json::from_str(&line)?;
    let constraint: Constraint = serde_json::from_reader(stdin)?;
    let vocabulary = Vocabulary::outline(outline.vocab_size, &outline.markers)?;
    let verdict = constraint.check(&vocabulary).map_err(|refused| Refusal {
        message: refused.message.chars().take(MAX_MESSAGE_CHARS).collect(),
        ..refused
    });
    Ok(serde_json::to_vec(&verdict)?)
}
