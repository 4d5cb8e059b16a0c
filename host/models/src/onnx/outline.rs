//! What an ONNX file holds, learnt without reading its weights.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use prost::Message;

use super::head::head_inputs;
use super::proto::{FileBytes, GraphProto, ModelProto, TensorProto};
use crate::error::{Error, InFile, Problem, quoted, shortened};
use crate::files;

/// Protocol Buffers' own limit. A larger model keeps its weights in other files.
const MAX_GRAPH_BYTES: u64 = 2 << 30;

#[derive(Default)]
pub(super) struct Outline {
    pub parameters: u64,
    /// What the weights take once they are read.
    pub bytes: u64,
    /// The type that most weights are stored in.
    pub format: &'static str,
    /// The files that hold weights, each with the least length that it must have.
    pub data_files: BTreeMap<String, u64>,
    /// What the last product takes, if it can be told.
    pub head_inputs: Vec<String>,
    /// Whether it has a `MatMulInteger`.
    pub has_integer_products: bool,
    /// Values of each stored type.
    counts: BTreeMap<&'static str, u64>,
    has_nibbles: bool,
}

impl Outline {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let (file, length) = files::open(path)?;
        Self::parse(file, length).in_file(path)
    }

    fn parse(file: File, length: u64) -> Result<Self, Problem> {
        if length > MAX_GRAPH_BYTES {
            return Err(format!(
                "it has {length} bytes, and an ONNX file has at most {MAX_GRAPH_BYTES}"
            ));
        }
        let mut bytes = FileBytes::new(file, length as usize);
        let model = ModelProto::decode(&mut bytes);
        if let Some(error) = bytes.error {
            return Err(error.to_string());
        }
        let damaged = |detail: &str| {
            format!(
                "the file is cut short, damaged or not ONNX ({}); delete it and download it again",
                shortened(detail)
            )
        };
        let model = model.map_err(|error| damaged(&error.to_string()))?;
        let graph = model.graph.ok_or_else(|| damaged("it has no graph"))?;
        let mut outline = Self::default();
        outline.add_graph(&graph)?;
        outline.head_inputs = head_inputs(&graph).unwrap_or_default();
        let most = outline.counts.iter().max_by_key(|(_, count)| **count);
        outline.format = match most.map_or("f32", |(format, _)| *format) {
            _ if outline.has_nibbles => "int4",
            format => format,
        };
        Ok(outline)
    }

    /// The decoder's limit on nesting bounds the depth.
    fn add_graph(&mut self, graph: &GraphProto) -> Result<(), Problem> {
        (graph.initializer.iter()).try_for_each(|tensor| self.add_tensor(tensor))?;
        for node in &graph.node {
            self.has_nibbles |= node.op_type == "MatMulNBits";
            self.has_integer_products |= node.op_type == "MatMulInteger";
            for attribute in &node.attribute {
                (attribute.tensor.iter()).try_for_each(|tensor| self.add_tensor(tensor))?;
                (attribute.graph.iter()).try_for_each(|graph| self.add_graph(graph))?;
            }
        }
        Ok(())
    }

    fn add_tensor(&mut self, tensor: &TensorProto) -> Result<(), Problem> {
        let count = (tensor.dims.iter()).fold(1, |count: u64, &size| count.saturating_mul(size));
        // rten holds every type that is wider than a byte in four.
        let (format, bytes) = match tensor.data_type {
            2 | 3 => ("int8", 1),
            10 => ("f16", 4),
            _ => ("f32", 4),
        };
        self.parameters = self.parameters.saturating_add(count);
        let bytes = count.saturating_mul(bytes).max(self.add_external(tensor)?);
        self.bytes = self.bytes.saturating_add(bytes);
        let so_far = self.counts.entry(format).or_default();
        *so_far = so_far.saturating_add(count);
        Ok(())
    }

    /// Returns how many bytes the tensor has in another file.
    fn add_external(&mut self, tensor: &TensorProto) -> Result<u64, Problem> {
        let entry = |key: &str| {
            let found = tensor.external_data.iter().rfind(|entry| entry.key == key);
            found.map(|entry| &entry.value)
        };
        let Some(name) = entry("location") else {
            return Ok(0);
        };
        let is_data = |extension: &str| extension.trim_start_matches("onnx_").starts_with("data");
        let is_beside = files::stays_inside(name) && !name.contains('/');
        let is_usual = is_beside && name.rsplit_once('.').is_some_and(|(_, end)| is_data(end));
        let number = |key| entry(key)?.parse::<u64>().ok();
        let (true, Some(offset), Some(length)) = (is_usual, number("offset"), number("length"))
        else {
            return Err(format!(
                "its weights in {} cannot be read; they must lie beside the graph, in a file such \
                 as model.onnx_data or model.onnx.data, which onnx.save writes",
                quoted(name)
            ));
        };
        let end = self.data_files.entry(name.clone()).or_default();
        *end = offset.saturating_add(length).max(*end);
        Ok(length)
    }

    /// Holds the tensors against the files, so that their sizes are bounded by real bytes.
    pub fn check_sizes(&self, graph: &Path) -> Result<(), Error> {
        let mut stored = files::open(graph)?.1;
        for (name, &needed) in &self.data_files {
            let path = graph.with_file_name(name);
            let (_, length) = files::open(&path)?;
            if length < needed {
                return Err(Error::file(&path, files::cut_short(length, needed)));
            }
            stored += length;
        }
        if self.parameters <= stored.saturating_mul(2) {
            return Ok(());
        }
        let problem = "the file is damaged: its tensors have more values than it could hold";
        Err(Error::file(graph, problem))
    }
}
