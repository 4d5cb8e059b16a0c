//! `sconce usage`.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Connection, Table};

const COLUMNS: [&str; 7] = [
    "day",
    "tenant",
    "model",
    "generations",
    "prompt_tokens",
    "cached_tokens",
    "output_tokens",
];

/// The arguments of `sconce usage`.
#[derive(clap::Args)]
pub struct UsageArgs {
    /// Only this tenant's
    tenant: Option<String>,

    /// The first day, in UTC [default: the first of the last day's month]
    #[arg(long, value_name = "YYYY-MM-DD")]
    from: Option<String>,

    /// The last day [default: today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    to: Option<String>,

    #[command(flatten)]
    connection: Connection,
}

/// Runs the command.
pub fn run(args: UsageArgs) -> Result<()> {
    let client = args.connection.connect()?;
    ensure!(
        args.tenant.is_none() || !client.is_tenant(),
        "a tenant's key reads only its own usage; leave the name out"
    );
    let call = client.get(&["usage"]).query("tenant", args.tenant);
    let report = call.query("from", args.from).query("to", args.to).send()?;
    client.show(&report, |report| {
        let mut total = report["total"].as_object().cloned().unwrap_or_default();
        total.insert("day".to_owned(), "total".into());
        let days = report["usage"].as_array().into_iter().flatten().cloned();
        Table::of(&days.chain([total.into()]).collect::<Value>(), &COLUMNS)
    })
}
