//! The `catalog` interface.

use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Fallible, check_count};
use crate::Error;
use crate::bindings::catalog::{Host, HostModel};
use crate::bindings::types::{Marker, Segment};
use crate::images::Prompt;
use crate::instance::Guest;
use crate::model::SharedModel;

type Model = Resource<SharedModel>;

impl Host for Guest {}

impl HostModel for Guest {
    fn describe(&mut self, model: Model) -> Result<String> {
        let model = self.table.get(&model)?;
        Ok(model.describe_as(model.name()))
    }

    fn chat_template(&mut self, model: Model, name: Option<String>) -> Result<Option<String>> {
        let templates = &self.table.get(&model)?.info.chat_templates;
        Ok(templates.get(name.as_deref().unwrap_or("default")).cloned())
    }

    fn markers(&mut self, model: Model) -> Result<Vec<Marker>> {
        let markers = self.table.get(&model)?.tokenizer.markers();
        Ok(markers.iter().map(Marker::from).collect())
    }

    async fn tokenize(&mut self, model: Model, prompt: Vec<Segment>) -> Fallible<Vec<u32>> {
        let model = self.table.get(&model)?.clone();
        let scope = self.scope().clone();
        let tokenized = Prompt::tokenize(&scope, &model, prompt).await;
        Ok(tokenized.map(|prompt| {
            self.warden.meter.charge(prompt.time);
            prompt.tokens
        }))
    }

    fn detokenize(&mut self, model: Model, tokens: Vec<u32>) -> Fallible<String> {
        let tokenizer = &self.table.get(&model)?.tokenizer;
        Ok(check_count(&tokens).and_then(|()| {
            let text = tokenizer.decode(&tokens);
            text.map_err(|error| Error::invalid(error.to_string()))
        }))
    }

    fn token_bytes(&mut self, model: Model, tokens: Vec<u32>) -> Fallible<Vec<Vec<u8>>> {
        let model = self.table.get(&model)?;
        let spell = |&token: &u32| model.token_bytes(token).map(<[u8]>::to_vec);
        Ok(check_count(&tokens).and_then(|()| tokens.iter().map(spell).collect()))
    }

    fn drop(&mut self, model: Model) -> Result<()> {
        self.table.delete(model)?;
        Ok(())
    }
}

impl From<&sconce_models::Marker> for Marker {
    fn from(marker: &sconce_models::Marker) -> Self {
        Self {
            token: marker.token,
            text: marker.text.clone(),
        }
    }
}
