//! Reads a block of any quantized format into one plain form.
//!
//! Every format fits one formula: `weight = scale × (code − zero_point) + min`, where the scale
//! and the minimum are shared by a group of 16 or 32 weights. The kernels know only that formula.

use half::f16;

use crate::Format;

/// The values of the IQ4 formats, raised by 128.
pub(crate) const IQ4_CODES: [u8; 16] = [
    1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241,
];

/// The parameters of the formula for one format.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scheme {
    /// The width of a stored code.
    pub bits: usize,
    /// Whether a stored code is an index into [`IQ4_CODES`].
    pub indexed: bool,
    /// How many weights share a scale.
    pub group: usize,
    pub zero_point: i32,
    pub has_min: bool,
}

impl Scheme {
    pub const fn of(format: Format) -> Self {
        let (bits, group, zero_point) = match format {
            Format::Q4_0 => (4, 32, 8),
            Format::Q4_1 | Format::Q4K => (4, 32, 0),
            Format::Q5_0 => (5, 32, 16),
            Format::Q5_1 | Format::Q5K => (5, 32, 0),
            Format::Q8_0 => (8, 32, 128),
            Format::Q2K => (2, 16, 0),
            Format::Q3K => (3, 16, 4),
            Format::Q6K => (6, 16, 32),
            Format::Iq4Nl | Format::Iq4Xs => (4, 32, 128),
            Format::F32 | Format::F16 | Format::BF16 => panic!("floats have no scheme"),
        };
        Self {
            bits,
            indexed: matches!(format, Format::Iq4Nl | Format::Iq4Xs),
            group,
            zero_point,
            has_min: zero_point == 0,
        }
    }
}

/// One block, in the order of its weights. A format with blocks of 32 uses the start of each array.
pub(crate) struct Block {
    pub codes: [u8; 256],
    /// A group's scale is this times its entry in `group_scales`; likewise its minimum.
    pub scale: f16,
    pub min: f16,
    pub group_scales: [i8; 16],
    pub group_mins: [u8; 16],
}

impl Block {
    pub fn new() -> Self {
        Self {
            codes: [0; 256],
            scale: f16::ZERO,
            min: f16::ZERO,
            group_scales: [1; 16],
            group_mins: [1; 16],
        }
    }

    /// Writes the block's weights to `out`, which is as long as the block.
    pub fn weights(&self, scheme: Scheme, out: &mut [f32]) {
        let groups = out
            .chunks_mut(scheme.group)
            .zip(self.codes.chunks(scheme.group));
        for (group, (out, codes)) in groups.enumerate() {
            let scale = self.scale.to_f32() * f32::from(self.group_scales[group]);
            let min = self.min.to_f32() * f32::from(self.group_mins[group]);
            for (weight, &code) in out.iter_mut().zip(codes) {
                let code = if scheme.indexed {
                    IQ4_CODES[usize::from(code)]
                } else {
                    code
                };
                *weight = scale * (i32::from(code) - scheme.zero_point) as f32 + min;
            }
        }
    }

    /// Reads one block of a file. A `Block` serves one format throughout.
    #[inline(always)]
    pub fn read(&mut self, format: Format, bytes: &[u8]) {
        let bytes = &bytes[..format.block_bytes()];
        let half = |at: usize| f16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let codes = &mut self.codes[..format.block_len()];
        match format {
            Format::Q8_0 => {
                self.scale = half(0);
                for (code, byte) in codes.iter_mut().zip(&bytes[2..]) {
                    *code = byte ^ 0x80;
                }
            }
            Format::Q4_0 | Format::Q4_1 | Format::Q5_0 | Format::Q5_1 | Format::Iq4Nl => {
                let (header, nibbles) = bytes.split_at(bytes.len() - 16);
                self.scale = half(0);
                if matches!(format, Format::Q4_1 | Format::Q5_1) {
                    self.min = half(2);
                }
                spread::<4, 16>(nibbles, codes);
                if matches!(format, Format::Q5_0 | Format::Q5_1) {
                    add_fifth_bits(&header[header.len() - 4..], codes);
                }
            }
            Format::Q2K => {
                (self.scale, self.min) = (half(80), -half(82));
                for (group, byte) in bytes[..16].iter().enumerate() {
                    self.group_scales[group] = (byte & 15) as i8;
                    self.group_mins[group] = byte >> 4;
                }
                spread::<2, 32>(&bytes[16..80], codes);
            }
            Format::Q3K => {
                self.scale = half(108);
                let mut scales = [0; 16];
                spread::<4, 8>(&bytes[96..104], &mut scales);
                spread_above::<2, 4>(&bytes[104..108], 4, &mut scales);
                self.group_scales = scales.map(|scale| scale as i8 - 32);
                spread::<2, 32>(&bytes[32..96], codes);
                spread_above::<1, 32>(&bytes[..32], 2, codes);
            }
            Format::Q4K | Format::Q5K => {
                (self.scale, self.min) = (half(0), -half(2));
                for i in 0..4 {
                    let (scale, min, both) = (bytes[4 + i], bytes[8 + i], bytes[12 + i]);
                    self.group_scales[i] = (scale & 63) as i8;
                    self.group_scales[i + 4] = ((both & 15) | (scale >> 6 << 4)) as i8;
                    self.group_mins[i] = min & 63;
                    self.group_mins[i + 4] = (both >> 4) | (min >> 6 << 4);
                }
                spread::<4, 32>(&bytes[bytes.len() - 128..], codes);
                if format == Format::Q5K {
                    spread_above::<1, 32>(&bytes[16..48], 4, codes);
                }
            }
            Format::Q6K => {
                self.scale = half(208);
                self.group_scales
                    .copy_from_slice(bytemuck::cast_slice(&bytes[192..208]));
                spread::<4, 64>(&bytes[..128], codes);
                spread_above::<2, 32>(&bytes[128..192], 4, codes);
            }
            Format::Iq4Xs => {
                self.scale = half(0);
                let mut scales = [0; 16];
                spread::<4, 1>(&bytes[4..8], &mut scales[..8]);
                spread_above::<2, 1>(&bytes[2..4], 4, &mut scales[..8]);
                self.group_scales = scales.map(|scale| scale as i8 - 32);
                spread::<4, 16>(&bytes[8..], codes);
            }
            Format::F32 | Format::F16 | Format::BF16 => unreachable!("floats have no blocks"),
        }
    }
}

/// GGUF packs fields in runs: the lowest `BITS` of `RUN` bytes, then their next `BITS`, and so on.
#[inline(always)]
fn spread<const BITS: usize, const RUN: usize>(packed: &[u8], out: &mut [u8]) {
    out.fill(0);
    spread_above::<BITS, RUN>(packed, 0, out);
}

/// As [`spread`], placing each field above the `shift` bits that `out` already has.
#[inline(always)]
fn spread_above<const BITS: usize, const RUN: usize>(packed: &[u8], shift: usize, out: &mut [u8]) {
    let runs = packed.as_chunks::<RUN>().0;
    for (run, out) in runs.iter().zip(out.chunks_exact_mut(RUN * 8 / BITS)) {
        for (field, out) in out.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            for (code, byte) in out.iter_mut().zip(run) {
                *code |= ((byte >> (field * BITS)) & ((1 << BITS) - 1)) << shift;
            }
        }
    }
}

/// As `spread_above::<1, 1>(bits, 4, codes)`, but four codes at a time.
#[inline(always)]
fn add_fifth_bits(bits: &[u8], codes: &mut [u8]) {
    for (index, four) in codes.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let nibble = u32::from((bits[index / 2] >> (index % 2 * 4)) & 15);
        let one_per_byte = (nibble * 0x0020_4081) & 0x0101_0101;
        *four = (u32::from_le_bytes(*four) | (one_per_byte << 4)).to_le_bytes();
    }
}
