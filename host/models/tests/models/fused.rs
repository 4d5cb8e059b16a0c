//! Runs the decoder as a GPU does: the fused kernels through the shim, padding, and graphs.

use std::{fs, path::Path};

use candle_core::{DType, Device, safetensors};
use sconce_kernels::{Backend, DeviceChoice, Format, Level};
use sconce_models::{Chunk, LoadOptions};

use crate::support::{SHARDS, fixture, largest_difference};

/// For each step, the new tokens of each of three sequences, and how many of them need logits.
const STEPS: [[(usize, usize); 3]; 11] = [
    [(29, 1), (0, 0), (5, 0)],
    [(1, 1), (40, 3), (3, 1)],
    [(1, 1), (1, 1), (1, 1)],
    [(1, 1), (2, 2), (1, 1)],
    [(1, 1), (0, 0), (0, 0)],
    [(0, 0), (2, 0), (0, 0)],
    [(0, 0), (0, 0), (1, 1)],
    [(3, 1), (1, 1), (2, 0)],
    [(1, 1), (1, 1), (70, 70)],
    [(1, 1), (4, 4), (1, 1)],
    [(3, 3), (1, 1), (4, 4)],
];

fn logits(backend: Backend, quantize: Option<Format>) -> Vec<f32> {
    logits_of(&fixture("tiny-llama"), backend, quantize)
}

fn logits_of(path: &Path, backend: Backend, quantize: Option<Format>) -> Vec<f32> {
    let options = LoadOptions {
        backend,
        quantize,
        max_bytes: None,
    };
    let mut model = sconce_models::load(path.to_str().unwrap(), &options)
        .unwrap()
        .model;
    model.reserve_pages(9).unwrap();
    let tokens: Vec<u32> = (0..120).map(|i| i * 37 % 280).collect();
    let pages = [[8, 0, 4], [1, 7, 3], [5, 2, 6]];
    let (mut done, mut all) = ([0; 3], Vec::new());
    for step in STEPS {
        let mut batch = Vec::new();
        for (i, (len, outputs)) in step
            .into_iter()
            .enumerate()
            .filter(|(_, (len, _))| *len > 0)
        {
            let start = done[i];
            done[i] += len;
            let tokens = &tokens[10 * i..][..done[i]];
            batch.push(Chunk {
                tokens,
                start,
                prompt_len: tokens.len(),
                pages: &pages[i],
                outputs,
                embeddings: &[],
            });
        }
        all.extend(model.forward(&batch).unwrap());
    }
    all
}

fn cpu(level: Option<Level>) -> Backend {
    Backend::new(DeviceChoice::Cpu, level, Some(1)).unwrap()
}

#[test]
fn padding_changes_no_logits() {
    // The first tuned level, if there is one, rounds no activations.
    let levels = [Some(Level::Portable), Level::available().get(1).copied()];
    let [padded, plain] = levels.map(|level| logits(cpu(level), None));
    let difference = largest_difference(&padded, &plain);
    assert!(difference < 0.005, "off by {difference}");
}

#[test]
fn with_f32_weights_the_fused_decoder_is_off_only_by_attention_s_rounding() {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(fixture("tiny-llama")).unwrap().flatten() {
        if !file.path().to_string_lossy().ends_with(".gguf") {
            fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
    }
    for shard in SHARDS.map(|name| folder.path().join(name)) {
        let mut tensors = safetensors::load(&shard, &Device::Cpu).unwrap();
        for tensor in tensors.values_mut() {
            *tensor = tensor.to_dtype(DType::F32).unwrap();
        }
        safetensors::save(&tensors, &shard).unwrap();
    }
    let fused = logits_of(folder.path(), Backend::shim().unwrap(), None);
    let difference = largest_difference(&fused, &logits(cpu(Some(Level::Portable)), None));
    eprintln!("f32: {difference}");
    assert!(difference < 0.01, "off by {difference}");
}

#[test]
fn with_bf16_weights_it_also_rounds_the_inputs_of_products() {
    let fused = logits(Backend::shim().unwrap(), None);
    let difference = largest_difference(&fused, &logits(cpu(Some(Level::Portable)), None));
    assert!(difference < 0.1, "off by {difference}");
}

/// Quantized products round their inputs to 8 bits, and attention's rounding is enough to tip that.
/// So the two forms stray in different ways, but must stray equally far.
#[test]
fn quantizing_costs_the_fused_decoder_no_more_than_the_portable_one() {
    let exact = logits(cpu(Some(Level::Portable)), None);
    let [portable, fused] = [cpu(Some(Level::Portable)), Backend::shim().unwrap()]
        .map(|backend| logits(backend, Some(Format::Q8_0)));
    let error = |found: &[f32]| -> f32 {
        let squares = found.iter().zip(&exact).map(|(a, b)| (a - b).powi(2));
        squares.sum::<f32>().sqrt()
    };
    let ratio = error(&fused) / error(&portable);
    eprintln!("q8: {ratio}");
    assert!(ratio < 1.05, "{ratio} times as far");
    assert!(largest_difference(&fused, &portable) < largest_difference(&portable, &exact));
}
