//! `sconce key`.

use std::io::{IsTerminal, stderr};

use anyhow::Result;
use serde_json::{Value, json};

use super::{Connection, Table};

const COLUMNS: [&str; 6] = [
    "id",
    "tenant",
    "ends_with",
    "created_at",
    "revoked_at",
    "label",
];

/// The arguments of `sconce key`.
#[derive(clap::Args)]
pub struct KeyArgs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key and print it. It is never shown again
    Add {
        /// Whose it will be. The tenant `default` always exists
        tenant: String,
        /// What it is for
        #[arg(long)]
        label: Option<String>,
    },
    /// List the keys, without their secrets
    List {
        /// Only this tenant's
        tenant: Option<String>,
    },
    /// Revoke a key, and end the requests that are using it
    Revoke {
        /// The key's id, or the key itself
        key: String,
    },
}

/// Runs the command.
pub fn run(args: KeyArgs) -> Result<()> {
    let client = args.connection.connect()?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match args.action {
        Action::Add { tenant, label } => {
            let body = json!({ "tenant": tenant, "label": label });
            let key = client.post(&["keys"]).json(&body).send()?;
            if stderr().is_terminal() {
                eprintln!("Copy this key now: it is not stored, and cannot be shown again.");
            }
            client.show(&key, |key| text(&key["key"]))
        }
        Action::List { tenant } => {
            let list = client.get(&["keys"]).query("tenant", tenant).send()?;
            client.show(&list, |list| Table::of(&list["keys"], &COLUMNS))
        }
        Action::Revoke { key } => {
            let key = client.delete(&["keys", key.trim()]).send()?;
            let (id, tenant) = (text(&key["id"]), text(&key["tenant"]));
            client.show(&key, |_| format!("Revoked {id} of the tenant {tenant}."))
        }
    }
}
