//! `sconce chat`: a client of the OpenAI protocol, which knows a server only by HTTP. docs/chat.md
//! is the manual.

mod conversation;
mod endpoint;
mod events;
mod history;
mod screen;
mod slash;
mod terminal;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, stdin};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::authoring::OwnServer;
use crate::cli::{KEY_VARIABLE, URL_VARIABLE};
use crate::data_folder::{self, variable};
use conversation::Conversation;
use endpoint::{Endpoint, check_model};
use screen::Screen;

/// Of a message from a pipe, a saved conversation, a reply, and one answer or event of a server.
const MAX_TEXT_BYTES: usize = 64 << 20;

/// The arguments of `sconce chat`.
#[derive(clap::Args)]
pub struct ChatArgs {
    /// One of the server's models. Or what `sconce serve` takes, to start a server for this chat
    model: Option<String>,

    /// Send this, and then any text from a pipe; print the reply, and end
    #[arg(long, short, value_name = "TEXT")]
    prompt: Option<String>,

    /// The system prompt
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,

    /// A field of every request, such as temperature=0 or max_tokens=200
    #[arg(long, value_name = "KEY=VALUE", value_parser = conversation::option)]
    set: Vec<(String, Value)>,

    /// Do not show the model's reasoning
    #[arg(long)]
    hide_reasoning: bool,

    /// Neither read nor write the file of lines that were typed
    #[arg(long)]
    no_history: bool,

    /// Print each whole reply as one line of JSON
    #[arg(long)]
    json: bool,

    /// The server's address [default: SCONCE_URL, else the server that is using the data folder]
    #[arg(long, conflicts_with = "data_dir", help_heading = "Connection")]
    url: Option<String>,

    /// The running server's data folder [default: SCONCE_DATA_DIR, else `sconce` in the user's
    /// data folder]
    #[arg(long, value_name = "DIR", help_heading = "Connection")]
    data_dir: Option<PathBuf>,

    /// The API key. Other users can read a command line, so prefer SCONCE_API_KEY
    #[arg(long, value_name = "KEY", help_heading = "Connection")]
    api_key: Option<String>,

    /// Start a server for MODEL even if one is running, with these flags of `sconce serve`
    #[arg(last = true, value_name = "FLAGS", requires = "model")]
    #[arg(conflicts_with_all = ["url", "data_dir"])]
    serve_flags: Vec<OsString>,
}

/// Runs the command.
pub fn run(args: ChatArgs) -> Result<()> {
    let message = only_message(args.prompt.as_deref())?;
    let (endpoint, model, _server) = connect(&args)?;
    let mut conversation = Conversation::new(endpoint, model, args.system);
    for (key, value) in args.set {
        conversation.set(key, value);
    }
    let screen = Screen::new(!args.hide_reasoning, args.json);
    match message {
        Some(message) => match conversation.say(message, screen) {
            // The reader, such as `head`, has all that it wants.
            Err(error) if is_closed_pipe(&error) => Ok(()),
            outcome => outcome,
        },
        None => terminal::run(conversation, screen, !args.no_history),
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// The one message to send, unless a person is there to type them.
fn only_message(prompt: Option<&str>) -> Result<Option<String>> {
    let piped = match stdin().is_terminal() {
        true if prompt.is_none() => return Ok(None),
        true => String::new(),
        false => read_text(stdin()).context("cannot read stdin")?,
    };
    let parts = [prompt.unwrap_or_default(), piped.trim_end()];
    let parts = Vec::from_iter(parts.into_iter().filter(|part| !part.trim().is_empty()));
    ensure!(
        !parts.is_empty(),
        "there is nothing to send; give a message on stdin, or with --prompt"
    );
    Ok(Some(parts.join("\n\n")))
}

/// Without what an editor or another system adds.
fn read_text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source
        .take(MAX_TEXT_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MAX_TEXT_BYTES,
        "it is over the limit of {MAX_TEXT_BYTES} bytes"
    );
    let text = String::from_utf8(bytes)
        .ok()
        .context("it is not text in UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// The server and its model. A server that is started for them ends when it is dropped.
fn connect(args: &ChatArgs) -> Result<(Endpoint, Option<String>, Option<OwnServer>)> {
    let named_url = args.url.clone().or_else(|| variable(URL_VARIABLE));
    let named_url = named_url.filter(|_| args.data_dir.is_none());
    let may_start = named_url.is_none() && args.data_dir.is_none();
    let is_local = named_url.is_none();
    let url = match named_url {
        _ if !args.serve_flags.is_empty() => None,
        Some(url) => Some(url),
        None => local_url(args)?,
    };
    if let Some(url) = url {
        let key = args.api_key.clone().or_else(|| variable(KEY_VARIABLE));
        let endpoint = Endpoint::new(&url, key, is_local)?;
        let Some(model) = &args.model else {
            return Ok((endpoint, None, None));
        };
        // A misspelt name is not worth a download.
        let is_source = model.contains(['/', ':']) || Path::new(model).exists();
        match check_model(model, &endpoint.models()?) {
            Err(_) if may_start && is_source => {}
            found => return found.map(|()| (endpoint, Some(model.clone()), None)),
        }
    }
    let model = args.model.as_ref().context(
        "no server is running; name a model to start one for this chat, as in `sconce chat \
         HuggingFaceTB/SmolLM2-360M-Instruct`, or a server with --url",
    )?;
    screen::note(&format!("Starting a server for {model}."));
    let mut flags = Vec::from([model.as_str(), "--port", "0"].map(OsString::from));
    flags.extend(args.serve_flags.iter().cloned());
    let server = OwnServer::start(&flags, Stdio::inherit(), "warn")?;
    Ok((Endpoint::new(&server.url, None, true)?, None, Some(server)))
}

fn local_url(args: &ChatArgs) -> Result<Option<String>> {
    let folder = data_folder::locate(args.data_dir.clone())?;
    match data_folder::find_url(&folder)? {
        None if args.data_dir.is_some() => bail!(
            "no server is running with the data folder {}; start one with `sconce serve`",
            folder.display()
        ),
        url => Ok(url),
    }
}
