//! Reads the headers of GGUF files, versions 2 and 3.

mod header;
mod reader;
mod split;
mod types;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub(crate) use split::{model_stem, part_names};

use crate::checkpoint::Tensors;
use crate::error::{Error, InFile, Problem};
use crate::fields::Fields;

/// A header's key-value pairs. Lists are kept apart, in a form that suits their length.
#[derive(Default)]
pub(crate) struct Metadata {
    pub fields: Fields,
    pub string_lists: HashMap<String, Vec<String>>,
    pub number_lists: HashMap<String, Vec<f32>>,
}

/// A model in one GGUF file, or split over several.
pub(crate) struct Gguf {
    /// The first file, which holds the metadata.
    pub path: PathBuf,
    pub metadata: Metadata,
    pub tensors: Tensors,
}

impl Gguf {
    /// Opens a file. For a split model that may be any part, and the others are found beside it.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let parts: Vec<PathBuf> = match part_names(&name) {
            Some(names) => names.iter().map(|name| path.with_file_name(name)).collect(),
            None => vec![path.to_owned()],
        };
        if let Some(absent) = parts.iter().find(|part| !part.exists()) {
            let problem = format!(
                "this file is missing, and the model needs all {} of its parts",
                parts.len()
            );
            return Err(Error::file(absent, problem));
        }

        let mut tensors = Tensors::new();
        let mut read_part = |index: usize| {
            let metadata = header::read(&parts[index], &mut tensors)?;
            check_part(&metadata.fields, index, parts.len()).in_file(&parts[index])?;
            Ok::<_, Error>(metadata)
        };
        let metadata = read_part(0)?;
        (1..parts.len()).try_for_each(|index| read_part(index).map(drop))?;

        let path = parts[0].clone();
        match metadata
            .fields
            .get::<usize>("split.tensors.count")
            .in_file(&path)?
        {
            Some(count) if parts.len() > 1 && count != tensors.len() => {
                let problem = format!(
                    "its parts hold {} tensors, not {count}; download them again",
                    tensors.len()
                );
                Err(Error::file(&path, problem))
            }
            _ => Ok(Self {
                path,
                metadata,
                tensors,
            }),
        }
    }
}

/// Checks that a file is the part that its name says.
fn check_part(fields: &Fields, index: usize, count: usize) -> Result<(), Problem> {
    // A file that was merged from parts keeps these keys, with a count of 0.
    let stated_count = fields.get::<u32>("split.count")?.unwrap_or(1).max(1) as usize;
    let stated_index = fields.get::<u32>("split.no")?.unwrap_or(0) as usize;
    if (stated_index, stated_count) == (index, count) {
        return Ok(());
    }
    let number = stated_index + 1;
    Err(format!(
        "it is part {number} of {stated_count}, so its name must end in \
         -{number:05}-of-{stated_count:05}.gguf"
    ))
}
