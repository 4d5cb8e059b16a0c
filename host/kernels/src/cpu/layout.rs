//! Where things are in a panel of quantized weights.
//!
//! A panel interleaves [`PANEL`] rows, four codes at a time, so that one dot-product instruction
//! against four broadcast activations feeds a whole vector of outputs, with no sum across lanes.
//! It holds the file's blocks in order, each as a header of scales and then its codes. Codes keep
//! their width, since decoding speed is set by the bytes read.

use half::f16;

use crate::{
    Format,
    block::{Block, Scheme},
};

/// The rows in a panel.
pub const PANEL: usize = 16;
/// The columns that share an activation scale. Codes are packed a slice at a time.
pub const SLICE: usize = 32;
/// One 32-bit word for each row of a panel, in bytes.
pub const LINE: usize = PANEL * 4;

#[derive(Clone, Copy)]
pub struct Layout {
    pub scheme: Scheme,
    /// The slices in a block: 1, or 8 for the formats whose groups have quantized scales.
    pub slices: usize,
    /// A code is split into two fields that each divide a byte: 5 bits are 4 and 1.
    pub low_bits: usize,
    pub high_bits: usize,
    /// Whether a group's scale and minimum are the two nibbles of one byte.
    pub nibble_scales: bool,
    /// Offsets into a block, which starts with an `f16` scale for each row.
    pub mins_at: usize,
    pub group_scales_at: usize,
    pub group_mins_at: usize,
    pub codes_at: usize,
    pub block_bytes: usize,
}

impl Layout {
    pub const fn of(format: Format) -> Self {
        let scheme = Scheme::of(format);
        let slices = format.block_len() / SLICE;
        let low_bits = 1 << scheme.bits.ilog2();
        let nibble_scales = matches!(format, Format::Q2K);
        let group_bytes = if slices > 1 {
            format.block_len() / scheme.group * PANEL
        } else {
            0
        };
        let mins_at = 2 * PANEL;
        let group_scales_at = if scheme.has_min { 2 * mins_at } else { mins_at };
        let group_mins_at = group_scales_at + group_bytes;
        let codes_at = group_mins_at
            + if scheme.has_min && !nibble_scales {
                group_bytes
            } else {
                0
            };
        Self {
            scheme,
            slices,
            low_bits,
            high_bits: scheme.bits - low_bits,
            nibble_scales,
            mins_at,
            group_scales_at,
            group_mins_at,
            codes_at,
            block_bytes: codes_at + slices * scheme.bits * LINE,
        }
    }

    pub const fn groups_per_slice(&self) -> usize {
        SLICE / self.scheme.group
    }

    /// The offset of a slice's codes in its block.
    pub const fn slice_at(&self, slice: usize) -> usize {
        self.codes_at + slice * self.scheme.bits * LINE
    }

    /// The line of a slice, and the shift in each of its bytes, of the low field of the codes in
    /// columns `4 × step..4 × step + 4`.
    pub const fn low_field(&self, step: usize) -> (usize, usize) {
        (step * self.low_bits / 8, step * self.low_bits % 8)
    }

    pub const fn high_field(&self, step: usize) -> (usize, usize) {
        (
            self.low_bits + step * self.high_bits / 8,
            step * self.high_bits % 8,
        )
    }

    /// Writes one row's block into the panel's zeroed block.
    #[inline(always)]
    pub fn put(&self, block: &Block, row: usize, out: &mut [u8]) {
        let out = &mut out[..self.block_bytes];
        out[2 * row..][..2].copy_from_slice(&block.scale.to_le_bytes());
        if self.scheme.has_min {
            out[self.mins_at + 2 * row..][..2].copy_from_slice(&block.min.to_le_bytes());
        }
        for (group, at) in self.group_offsets(row) {
            out[self.group_scales_at + at] = block.group_scales[group] as u8;
            if self.nibble_scales {
                out[self.group_scales_at + at] |= block.group_mins[group] << 4;
            } else if self.scheme.has_min {
                out[self.group_mins_at + at] = block.group_mins[group];
            }
        }
        for slice in 0..self.slices {
            let codes = block.codes[slice * SLICE..][..SLICE].as_chunks().0;
            let mut words = [0; 8];
            for (step, &four) in codes.iter().enumerate() {
                let four = u32::from_le_bytes(four);
                let (line, shift) = self.low_field(step);
                words[line] |= (four & byte_mask(self.low_bits)) << shift;
                if self.high_bits > 0 {
                    let (line, shift) = self.high_field(step);
                    words[line] |= ((four >> self.low_bits) & byte_mask(self.high_bits)) << shift;
                }
            }
            for (line, word) in words[..self.scheme.bits].iter().enumerate() {
                let at = self.slice_at(slice) + line * LINE + 4 * row;
                out[at..][..4].copy_from_slice(&word.to_le_bytes());
            }
        }
    }

    /// The inverse of [`Layout::put`].
    pub fn get(&self, bytes: &[u8], row: usize, block: &mut Block) {
        let half = |at: usize| f16::from_le_bytes([bytes[at + 2 * row], bytes[at + 2 * row + 1]]);
        block.scale = half(0);
        if self.scheme.has_min {
            block.min = half(self.mins_at);
        }
        for (group, at) in self.group_offsets(row) {
            let scale = bytes[self.group_scales_at + at];
            (block.group_scales[group], block.group_mins[group]) = match self.nibble_scales {
                true => ((scale & 15) as i8, scale >> 4),
                false if self.scheme.has_min => (scale as i8, bytes[self.group_mins_at + at]),
                false => (scale as i8, 0),
            };
        }
        for (column, code) in block.codes[..self.slices * SLICE].iter_mut().enumerate() {
            let at = self.slice_at(column / SLICE) + 4 * row + column % 4;
            let field = |(line, shift): (usize, usize), bits| {
                (bytes[at + line * LINE] >> shift) & byte_mask(bits) as u8
            };
            *code = field(self.low_field(column % SLICE / 4), self.low_bits);
            if self.high_bits > 0 {
                *code |=
                    field(self.high_field(column % SLICE / 4), self.high_bits) << self.low_bits;
            }
        }
    }

    /// Each group with a quantized scale, and the offset of a row's among the group scales.
    #[inline(always)]
    fn group_offsets(&self, row: usize) -> impl Iterator<Item = (usize, usize)> {
        let groups = (self.group_mins_at - self.group_scales_at) / PANEL;
        (0..groups).map(move |group| (group, group * PANEL + row))
    }
}

/// The lowest `bits` of each byte of a word.
pub const fn byte_mask(bits: usize) -> u32 {
    ((1 << bits) - 1) * 0x0101_0101
}

/// A quantized format as a type, so that a kernel is compiled with its layout known.
pub trait Quantized {
    const FORMAT: Format;
    const LAYOUT: Layout = Layout::of(Self::FORMAT);
}

pub struct FormatAt<const INDEX: usize>;

impl<const INDEX: usize> Quantized for FormatAt<INDEX> {
    const FORMAT: Format = Format::ALL[INDEX];
}

/// Evaluates `$body` with `$type` naming the [`Quantized`] type of `$format`.
macro_rules! with_quantized {
    ($format:expr, $type:ident => $body:expr) => {
        with_quantized!($format, $type, $body, Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2K Q3K Q4K Q5K Q6K Iq4Nl Iq4Xs)
    };
    ($format:expr, $type:ident, $body:expr, $($name:ident)*) => {
        match $format {
            $(Format::$name => {
                type $type = $crate::cpu::layout::FormatAt<{ Format::$name as usize }>;
                $body
            })*
            Format::F32 | Format::F16 | Format::BF16 => unreachable!("floats are not quantized"),
        }
    };
}
pub(super) use with_quantized;
