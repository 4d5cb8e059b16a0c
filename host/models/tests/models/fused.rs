//! Runs the decoder as a GPU does: the fused kernels through the shim, padding, and graphs.

use sconce_kernels::{Backend, DeviceChoice, Format, Level};
use sconce_models::{Chunk, LoadOptions};

use crate::support::{fixture, largest_difference};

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
    let options = LoadOptions {
        backend,
        quantize,
        max_bytes: None,
    };
    let path = fixture("tiny-llama");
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
fn the_fused_decoder_agrees_with_the_portable_one() {
    let portable = |format| logits(cpu(Some(Level::Portable)), format);
    let fused = |format| logits(Backend::shim().unwrap(), format);
    let exact = portable(None);
    let difference = largest_difference(&fused(None), &exact);
    assert!(difference < 0.1, "off by {difference}");

    // Quantized products round their inputs to 8 bits, and the least change in an input can tip
    // that rounding. So the two agree only to within what quantizing itself costs.
    let quantized = portable(Some(Format::Q8_0));
    let cost = largest_difference(&quantized, &exact);
    let difference = largest_difference(&fused(Some(Format::Q8_0)), &quantized);
    eprintln!("q8_0 moves logits by {cost}, and the fused form by {difference} more");
    assert!(difference < cost, "off by {difference}, beyond {cost}");
}
