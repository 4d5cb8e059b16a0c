//! `sconce tenant`.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde_json::{Value, json};

use super::{Connection, Table};

const COLUMNS: [&str; 7] = [
    "name",
    "weight",
    "requests_per_minute",
    "tokens_per_minute",
    "concurrent_requests",
    "monthly_tokens",
    "tokens_this_month",
];

/// The arguments of `sconce tenant`.
#[derive(clap::Args)]
pub struct TenantArgs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a tenant
    Add {
        /// 1 to 64 of a-z, 0-9, `-` and `_`
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the tenants
    List,
    /// Show a tenant's settings, and what it has used this month
    Show {
        /// Left out, it is the tenant whose key is in SCONCE_API_KEY
        name: Option<String>,
    },
    /// Change some of a tenant's settings
    Set {
        /// The tenant
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Remove a tenant with its keys, plugins and data. Its usage stays
    Remove {
        /// The tenant
        name: String,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
struct Settings {
    /// The models that it may use, with commas between, or `all`
    #[arg(long, value_name = "NAMES", value_parser = names)]
    models: Option<Value>,

    /// The operator's plugins that it may use, with commas between, or `all`
    #[arg(long, value_name = "NAMES", value_parser = names)]
    plugins: Option<Value>,

    /// Requests in a minute, or `unlimited`
    #[arg(long, value_name = "N", value_parser = count)]
    requests_per_minute: Option<Value>,

    /// Prompt and output tokens in a minute, or `unlimited`
    #[arg(long, value_name = "N", value_parser = count)]
    tokens_per_minute: Option<Value>,

    /// Requests at once, or `unlimited`
    #[arg(long, value_name = "N", value_parser = count)]
    concurrent_requests: Option<Value>,

    /// The KV cache that it may hold on each model, such as 512MiB, or `unlimited`
    #[arg(long, value_name = "SIZE", value_parser = size)]
    kv_memory: Option<Value>,

    /// Prompt and output tokens in a calendar month, or `unlimited`
    #[arg(long, value_name = "N", value_parser = count)]
    monthly_tokens: Option<Value>,

    /// Its share of a busy model, against other tenants' weights: 1 to 1000
    #[arg(long, value_name = "N")]
    weight: Option<u32>,

    /// Let it upload plugins of its own; --may-upload=false takes that back
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    may_upload: Option<bool>,

    /// Let it ask for traces and read them, as it may at first; --may-trace=false takes that back
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    may_trace: Option<bool>,

    /// Trace all of its requests and jobs, asked or not; --trace-all=false ends that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    trace_all: Option<bool>,
}

/// Runs the command.
pub fn run(args: TenantArgs) -> Result<()> {
    let client = args.connection.connect()?;
    match args.action {
        Action::Add { name, settings } => {
            let mut body = settings.changes();
            body["name"] = json!(name);
            let tenant = client.post(&["tenants"]).json(&body).send()?;
            let done = format!("Added the tenant {name}. `sconce key add {name}` gives it a key.");
            client.show(&tenant, |_| done)
        }
        Action::List => {
            let list = client.get(&["tenants"]).send()?;
            client.show(&list, |list| Table::of(&list["tenants"], &COLUMNS))
        }
        Action::Show { name: None } if client.is_tenant() => {
            client.show(&client.get(&[]).send()?, Table::fields)
        }
        Action::Show { name } => {
            let name = name.context("name a tenant; `sconce tenant list` shows them")?;
            client.show(&client.get(&["tenants", &name]).send()?, Table::fields)
        }
        Action::Set { name, settings } => {
            let changes = settings.changes();
            ensure!(
                changes != json!({}),
                "give a setting to change; `sconce tenant set --help` lists them"
            );
            let tenant = client.patch(&["tenants", &name]).json(&changes).send()?;
            client.show(&tenant, Table::fields)
        }
        Action::Remove { name } => {
            let answer = client.delete(&["tenants", &name]).send()?;
            client.show(&answer, |_| format!("Removed the tenant {name}."))
        }
    }
}

impl Settings {
    /// Those that were given, as the API takes them.
    fn changes(self) -> Value {
        let all = [
            ("models", self.models),
            ("plugins", self.plugins),
            ("requests_per_minute", self.requests_per_minute),
            ("tokens_per_minute", self.tokens_per_minute),
            ("concurrent_requests", self.concurrent_requests),
            ("kv_bytes", self.kv_memory),
            ("monthly_tokens", self.monthly_tokens),
            ("weight", self.weight.map(Value::from)),
            ("may_upload", self.may_upload.map(Value::from)),
            ("may_trace", self.may_trace.map(Value::from)),
            ("trace_all", self.trace_all.map(Value::from)),
        ];
        let given = |(key, value): (&'static str, Option<Value>)| Some((key, value?));
        all.into_iter().filter_map(given).collect()
    }
}

fn names(text: &str) -> Result<Value> {
    let names = text
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty());
    Ok(if text == "all" {
        Value::Null
    } else {
        names.collect()
    })
}

fn count(text: &str) -> Result<Value> {
    limit(text, text.replace('_', "").parse().ok())
        .context("expected a whole number, or `unlimited`")
}

fn size(text: &str) -> Result<Value> {
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.as_u64());
    limit(text, bytes).context("expected a size such as 512MiB, or `unlimited`")
}

fn limit(text: &str, number: Option<u64>) -> Option<Value> {
    number
        .map(Value::from)
        .or((text == "unlimited").then_some(Value::Null))
}
