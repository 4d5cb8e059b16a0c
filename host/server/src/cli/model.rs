//! `sconce model`.

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::{Value, json};

use super::table::text;
use super::{Connection, Table};
use crate::live::ModelSpec;

const COLUMNS: [&str; 8] = [
    "name",
    "state",
    "default",
    "aliases",
    "format",
    "context_length",
    "device",
    "memory",
];

/// The arguments of `sconce model`.
#[derive(clap::Args)]
pub struct ModelArgs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Load a model beside the others. Settings that are left out follow the server's flags
    Load(ModelSpec),
    /// List the models, and the memory that they take
    List,
    /// Unload a model, once its running requests have finished
    Unload {
        /// The model
        name: String,
    },
    /// Give a model a further name, or move that name from another
    Alias {
        /// The further name
        alias: String,
        /// The model
        name: String,
    },
    /// Remove an alias
    Unalias {
        /// The alias
        alias: String,
    },
    /// Choose the model for requests that name none
    Default {
        /// The model
        name: String,
    },
}

/// Runs the command.
pub fn run(args: ModelArgs) -> Result<()> {
    let client = args.connection.connect()?;
    let (call, done) = match args.action {
        Action::Load(mut spec) => {
            spec.anchor(&std::env::current_dir()?);
            let model = client.post(&["models"]).json(&json!(spec)).send()?;
            return client.show(&model, |model| {
                let (name, memory) = (text(&model["name"]), size(&model["memory"]));
                format!("{name} is serving, in {memory}.")
            });
        }
        Action::List => return client.show(&client.get(&["models"]).send()?, listing),
        Action::Unload { name } => (
            client.delete(&["models", &name]),
            format!("Unloaded {name}."),
        ),
        Action::Alias { alias, name } => (
            (client.put(&["aliases", &alias])).json(&json!({ "model": name })),
            format!("{alias} now means {name}."),
        ),
        Action::Unalias { alias } => (
            client.delete(&["aliases", &alias]),
            format!("Removed the alias {alias}."),
        ),
        Action::Default { name } => (
            (client.put(&["default-model"])).json(&json!({ "model": name })),
            format!("{name} is now the default model."),
        ),
    };
    client.show(&call.send()?, |_| done)
}

fn size(bytes: &Value) -> String {
    let size = bytes.as_u64().map(|bytes| ByteSize(bytes).to_string());
    size.unwrap_or_default()
}

fn listing(list: &Value) -> String {
    let mut models = list["models"].clone();
    let (used, budget) = (size(&list["memory_used"]), size(&list["memory_budget"]));
    let mut notes = format!("{used} of {budget} are in use.");
    if list["memory_unloading"].as_u64() > Some(0) {
        let held = size(&list["memory_unloading"]);
        notes += &format!(" {held} is freed when the requests from before an unload have ended.");
    }
    for model in models.as_array_mut().into_iter().flatten() {
        model["memory"] = size(&model["memory"]).into();
        if model["problem"].is_string() {
            let (name, problem) = (text(&model["name"]), text(&model["problem"]));
            notes += &format!("\n{name} has failed: {problem}");
        }
    }
    format!("{}\n{notes}", Table::of(&models, &COLUMNS))
}
