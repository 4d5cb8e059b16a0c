//! `sconce audit`.

use anyhow::Result;

use super::{Connection, Table};

const COLUMNS: [&str; 6] = ["at", "actor", "action", "status", "error", "detail"];

/// The arguments of `sconce audit`.
#[derive(clap::Args)]
pub struct AuditArgs {
    /// Only what this actor did: admin, system, tenant:NAME or unknown
    #[arg(long)]
    actor: Option<String>,

    /// Only entries before this time, such as the last one of the page before
    #[arg(long, value_name = "TIME")]
    before: Option<String>,

    /// The most entries to show, up to 1000 [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,

    #[command(flatten)]
    connection: Connection,
}

/// Runs the command.
pub fn run(args: AuditArgs) -> Result<()> {
    let client = args.connection.connect()?;
    let call = client.get(&["audit"]).query("actor", args.actor);
    let page = call
        .query("before", args.before)
        .query("limit", args.limit)
        .send()?;
    client.show(&page, |page| Table::of(&page["entries"], &COLUMNS))
}
