//! `sconce binding`.

use anyhow::Result;
use serde_json::json;

use super::{Connection, Table};
use crate::live::{BindingSpec, Target};

const COLUMNS: [&str; 8] = [
    "tenant",
    "model",
    "template",
    "samplers",
    "formatters",
    "required",
    "allowed",
    "warning",
];

/// The arguments of `sconce binding`.
#[derive(clap::Args)]
pub struct BindingArgs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set the binding of the server, a model, a tenant or both, in the place of any that it had
    Set(BindingSpec),
    /// List the bindings that are set
    List,
    /// Show what all levels together give a tenant on a model
    Show(Target),
    /// Remove the binding of the server, a model, a tenant or both
    Remove(Target),
}

/// Runs the command.
pub fn run(args: BindingArgs) -> Result<()> {
    let client = args.connection.connect()?;
    match args.action {
        Action::Set(spec) => {
            let binding = client.put(&["bindings"]).json(&json!(spec)).send()?;
            client.show(&binding, Table::fields)
        }
        Action::List => {
            let list = client.get(&["bindings"]).send()?;
            client.show(&list, |list| Table::of(&list["bindings"], &COLUMNS))
        }
        Action::Show(Target { tenant, model }) => {
            let call = client.get(&["bindings", "resolved"]);
            let binding = call.query("tenant", tenant).query("model", model).send()?;
            client.show(&binding, Table::fields)
        }
        Action::Remove(target) => {
            let done = format!("Removed the binding of {target}.");
            let call = client.delete(&["bindings"]).query("tenant", target.tenant);
            client.show(&call.query("model", target.model).send()?, |_| done)
        }
    }
}
