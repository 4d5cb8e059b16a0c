//! A store of one test's own, on either database.

use sqlx::AssertSqlSafe;
use tempfile::TempDir;

use crate::{Database, Result, Store, random_hex};

/// Where a store is.
pub enum Place {
    Folder(TempDir),
    /// Its schema stays, since the server is a throwaway one.
    Schema(Box<Database>),
}

impl Place {
    pub fn sqlite() -> Self {
        Self::Folder(TempDir::new().unwrap())
    }

    /// `None` if there is no server to test on.
    pub async fn postgres() -> Option<Self> {
        let Ok(url) = std::env::var("SCONCE_TEST_POSTGRES") else {
            let is_needed = std::env::var_os("SCONCE_TEST_EVERYTHING").is_some();
            assert!(!is_needed, "run this through tests/with-postgres");
            return None;
        };
        let schema = format!("test_{}", random_hex(8));
        let mut db = url.parse::<Database>().unwrap().connect().await.unwrap();
        let create = sqlx::raw_sql(AssertSqlSafe(format!("CREATE SCHEMA {schema}")));
        create.execute(&mut db).await.unwrap();
        let joint = if url.contains('?') { '&' } else { '?' };
        let url = format!("{url}{joint}options=-csearch_path%3D{schema}");
        Some(Self::Schema(Box::new(url.parse().unwrap())))
    }

    pub async fn try_to_open(&self) -> Result<Store> {
        match self {
            Self::Folder(folder) => Store::open(&folder.path().join("store.db")).await,
            Self::Schema(database) => Store::connect(database).await,
        }
    }

    pub async fn open(&self) -> Store {
        self.try_to_open().await.unwrap()
    }
}

/// Makes two tests of each function that takes a [`Place`].
macro_rules! on_each_database {
    ($($name:ident),+ $(,)?) => {
        mod on_sqlite {
            $(#[tokio::test]
            async fn $name() {
                super::$name($crate::testing::Place::sqlite()).await;
            })+
        }
        mod on_postgres {
            $(#[tokio::test]
            async fn $name() {
                if let Some(place) = $crate::testing::Place::postgres().await {
                    super::$name(place).await;
                }
            })+
        }
    };
}
pub(crate) use on_each_database;
