//! `sconce store`: backups, and the move to PostgreSQL. These open the store themselves.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sconce_store::{Database, Store};
use serde_json::{Map, Value, json};

use crate::data_folder::{self, STORE_FILE, variable};
use crate::fleet::{self, DATABASE_VARIABLE};
use crate::live::is_of_models;

/// The arguments of `sconce store`.
#[derive(clap::Args)]
pub struct StoreArgs {
    #[command(subcommand)]
    action: Action,

    /// The data folder whose store is meant [default: SCONCE_DATABASE if it is set, else
    /// SCONCE_DATA_DIR, else `sconce` in the user's data folder]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The PostgreSQL database that is meant, as postgres://... [default: SCONCE_DATABASE]
    #[arg(long, global = true, value_name = "URL")]
    database: Option<String>,

    /// Print what was copied as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write one moment of a store to a new file, even while it serves
    Backup {
        /// The file to make
        file: PathBuf,
    },
    /// Fill a new data folder or database from a backup of either kind
    Restore {
        /// What `sconce store backup` wrote
        file: PathBuf,
    },
    /// Copy a stopped server's store from its data folder to a new PostgreSQL database
    Move,
}

/// Where a store is.
enum Place {
    Folder(PathBuf),
    Database(Box<Database>),
}

/// What a command did.
struct Copied {
    from: String,
    to: String,
    rows: Vec<(&'static str, u64)>,
}

/// Runs the command.
pub fn run(args: StoreArgs) -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let Copied { from, to, rows } = runtime.enable_all().build()?.block_on(async {
        match &args.action {
            Action::Backup { file } => back_up(args.place()?, file).await,
            Action::Restore { file } => restore(file, args.place()?).await,
            Action::Move => {
                let database = args.database()?;
                let database = database.context("name the new database with --database")?;
                move_over(&args.folder()?, &database).await
            }
        }
    })?;
    let total: u64 = rows.iter().map(|(_, rows)| rows).sum();
    let count = |&(table, rows): &(&str, u64)| (table.to_owned(), Value::from(rows));
    let copied = json!({ "from": from, "to": to, "rows": Map::from_iter(rows.iter().map(count)) });
    let text = format!("Copied {total} rows from {from} to {to}.");
    crate::cli::show(args.json, &copied, |_| text)
}

impl StoreArgs {
    /// A flag wins over a variable.
    fn place(&self) -> Result<Place> {
        if self.data_dir.is_some() && self.database.is_some() {
            bail!("give --data-dir or --database, not both");
        }
        if self.data_dir.is_none()
            && let Some(database) = self.database()?
        {
            return Ok(Place::Database(Box::new(database)));
        }
        self.folder().map(Place::Folder)
    }

    fn database(&self) -> Result<Option<Database>> {
        let url = self.database.clone().or(variable(DATABASE_VARIABLE));
        fleet::database(url.as_deref())
    }

    fn folder(&self) -> Result<PathBuf> {
        data_folder::locate(self.data_dir.clone())
    }
}

/// A backup is a SQLite store, whatever it was taken from.
async fn back_up(place: Place, file: &Path) -> Result<Copied> {
    let to = file.display().to_string();
    ensure!(
        !file.exists(),
        "{to} exists; choose another name, or delete it"
    );
    let (source, from) = match place {
        Place::Folder(folder) => {
            let path = existing_store(&folder)?;
            (
                Store::open_as_it_is(&path).await,
                path.display().to_string(),
            )
        }
        Place::Database(database) => (
            Store::connect_as_it_is(&database).await,
            database.to_string(),
        ),
    };
    let source = source.with_context(|| format!("cannot open {from}"))?;
    // It is private, and gets its name only when it is whole.
    let folder = std::path::absolute(file)?.with_file_name("");
    let unwritable = || format!("cannot write {to}");
    let draft = tempfile::NamedTempFile::new_in(&folder).with_context(unwritable)?;
    let target = Store::open(draft.path()).await.with_context(unwritable)?;
    let copied = copy((source, from), (target, to.clone())).await?;
    draft.persist_noclobber(file).with_context(unwritable)?;
    File::open(&folder)?.sync_all()?;
    Ok(copied)
}

async fn restore(file: &Path, place: Place) -> Result<Copied> {
    let from = file.display().to_string();
    ensure!(
        !Path::new(&format!("{from}-wal")).exists(),
        "{from} is a store in use, and no backup; make one with `sconce store backup`"
    );
    // An older release's backup has to be upgraded, and must itself stay as it is.
    let scratch = tempfile::tempdir()?;
    let opening = async {
        let path = scratch.path().join(STORE_FILE);
        std::io::copy(
            &mut File::open(file)?,
            &mut data_folder::open_private(&path)?,
        )?;
        let store = Store::open_as_it_is(&path).await?;
        store.schema().await?;
        store.upgrade().await?;
        anyhow::Ok(store)
    };
    let source = opening
        .await
        .with_context(|| format!("cannot read {from}"))?;
    match place {
        Place::Database(database) => copy((source, from), connect(&database).await?).await,
        Place::Folder(folder) => {
            let _lock = take_stopped(&folder).await?;
            let to = folder.join(STORE_FILE).display().to_string();
            copy(
                (source, from),
                (data_folder::open_store(&folder).await?, to),
            )
            .await
        }
    }
}

/// The folder keeps its store, so there is a way back.
async fn move_over(folder: &Path, database: &Database) -> Result<Copied> {
    let from = existing_store(folder)?.display().to_string();
    let _lock = take_stopped(folder).await?;
    let source = data_folder::open_store(folder).await?;
    let records = source.live_records().await?;
    for (record, _) in records.iter().filter(|(id, _)| is_of_models(id)) {
        tracing::warn!(
            record,
            "replicas do not share models; declare this in their flags"
        );
    }
    copy((source, from), connect(database).await?).await
}

async fn copy((source, from): (Store, String), (target, to): (Store, String)) -> Result<Copied> {
    let rows = async {
        let rows = source.copy_to(&target).await?;
        target.checkpoint().await.map(|()| rows)
    };
    let rows = rows.await;
    source.close().await;
    target.close().await;
    let rows = rows.with_context(|| format!("cannot copy {from} to {to}"))?;
    Ok(Copied { from, to, rows })
}

async fn connect(database: &Database) -> Result<(Store, String)> {
    let store = Store::connect(database).await;
    let store = store.with_context(|| format!("cannot use {database}"))?;
    Ok((store, database.to_string()))
}

async fn take_stopped(folder: &Path) -> Result<File> {
    let is_serving = data_folder::find_url(folder)?.is_some();
    ensure!(
        !is_serving,
        "a server is using {}; stop it first",
        folder.display()
    );
    data_folder::take(folder).await
}

fn existing_store(folder: &Path) -> Result<PathBuf> {
    let path = folder.join(STORE_FILE);
    ensure!(
        path.is_file(),
        "there is no store at {}; name a server's folder with --data-dir. A replica's store is \
         its --database",
        path.display()
    );
    Ok(path)
}
