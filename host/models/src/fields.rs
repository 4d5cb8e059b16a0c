//! Named settings from a JSON object or a GGUF header, read with errors that name the key.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::{Error, Problem, shortened};
use crate::files;

/// Settings by name. `null` is the same as an absent key.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(transparent)]
pub(crate) struct Fields(pub Map<String, Value>);

impl Fields {
    /// Reads a JSON file that a model may lack.
    pub fn read_optional(path: &Path) -> Result<Self, Error> {
        if path.exists() {
            files::read_json(path)
        } else {
            Ok(Self::default())
        }
    }

    pub fn value(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.to_owned(), value.into());
    }

    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>, Problem> {
        let describe = |error: serde_json::Error| {
            format!("`{key}` is not valid: {}", shortened(&error.to_string()))
        };
        self.value(key)
            .map(T::deserialize)
            .transpose()
            .map_err(describe)
    }

    pub fn require<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T, Problem> {
        self.get(key)?.ok_or_else(|| missing(key))
    }

    /// A switch that is off unless it is set.
    pub fn flag(&self, key: &str) -> Result<bool, Problem> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    /// A whole number from 1 to `limit`. Without a default, the key is required.
    pub fn size(&self, key: &str, default: Option<usize>, limit: usize) -> Result<usize, Problem> {
        let size = self.get::<f64>(key)?.or(default.map(|size| size as f64));
        match size.ok_or_else(|| missing(key))? {
            size if size.fract() == 0.0 && (1.0..=limit as f64).contains(&size) => {
                Ok(size as usize)
            }
            size => Err(format!(
                "`{key}` is {size}, and must be a whole number from 1 to {limit}"
            )),
        }
    }

    /// A finite number above zero. Without a default, the key is required.
    pub fn positive(&self, key: &str, default: Option<f32>) -> Result<f32, Problem> {
        match self
            .get::<f32>(key)?
            .or(default)
            .ok_or_else(|| missing(key))?
        {
            number if number.is_finite() && number > 0.0 => Ok(number),
            number => Err(format!(
                "`{key}` is {number}, and must be a finite number above 0"
            )),
        }
    }
}

pub(crate) fn missing(key: &str) -> Problem {
    format!("`{key}` is missing")
}
