//! Launches the kernels of rowwise.cu.

use candle_core::{DType, Result, Tensor, bail};

use super::{Arg, Buffers, Slot, launch};
use crate::{Gate, Gelu};

/// The block of a kernel that has a thread for each column.
pub(super) const THREADS: usize = 256;

pub(super) fn grid(rows: usize, columns: usize) -> [usize; 3] {
    [rows, columns.div_ceil(THREADS), 1]
}

/// The sides of a matrix, which must be of `f32`.
pub(super) fn sides(x: &Tensor) -> Result<(usize, usize)> {
    if x.dtype() != DType::F32 {
        bail!("expected a tensor of f32, found {:?}", x.dtype());
    }
    x.dims2()
}

fn norm_threads(width: usize) -> usize {
    width.div_ceil(4).next_multiple_of(32).min(1024)
}

/// # Safety
/// `weight` has an `f32` for each column.
pub(crate) unsafe fn rms_norm(
    buffers: &Buffers,
    x: &Tensor,
    weight: &Tensor,
    epsilon: f32,
) -> Result<Tensor> {
    let (rows, width) = sides(x)?;
    let out = buffers.take(Slot::Normed, buffers.activations, (rows, width))?;
    let args = [
        x.into(),
        weight.into(),
        (&out).into(),
        Arg::Type(out.dtype()),
        width.into(),
        Arg::Float(epsilon),
    ];
    // SAFETY: the caller's promise, and `out` has the shape of `x`.
    unsafe { launch("rms_norm", [rows, 1, 1], norm_threads(width), &args) }?;
    Ok(out)
}

/// Adds the normalized rows of `x` to `out`.
///
/// # Safety
/// `weight` has an `f32` for each column.
pub(crate) unsafe fn add_normed(
    x: &Tensor,
    weight: &Tensor,
    epsilon: f32,
    out: &Tensor,
) -> Result<()> {
    let (rows, width) = sides(x)?;
    if sides(out)? != (rows, width) {
        bail!("cannot add {x:?} to {out:?}");
    }
    let args = [
        x.into(),
        weight.into(),
        out.into(),
        width.into(),
        Arg::Float(epsilon),
    ];
    // SAFETY: the caller's promise, and the shapes were checked.
    unsafe { launch("add_normed", [rows, 1, 1], norm_threads(width), &args) }
}

/// Normalizes the first heads of each row in place. `weights` has a row for each of those.
pub(crate) fn norm_heads(x: &Tensor, weights: &Tensor, epsilon: f32) -> Result<()> {
    let ((rows, width), (heads, dim)) = (sides(x)?, sides(weights)?);
    if heads * dim > width {
        bail!("{x:?} does not have {heads} heads of {dim}");
    }
    let args = [
        x.into(),
        weights.into(),
        width.into(),
        dim.into(),
        Arg::Float(epsilon),
    ];
    // SAFETY: the sizes were checked.
    unsafe { launch("norm_heads", [rows, heads, 1], 32, &args) }
}

/// Rotates the first `heads` heads of each row in place.
///
/// # Safety
/// `positions` has a `u32` for each row, and `frequencies` an `f32` for each pair that turns, of
/// which a head of `dim` has no fewer. The rows have that many heads.
pub(crate) unsafe fn rotate(
    x: &Tensor,
    heads: usize,
    dim: usize,
    positions: &Tensor,
    frequencies: &Tensor,
    gain: f32,
) -> Result<()> {
    let ((rows, width), pairs) = (sides(x)?, frequencies.elem_count());
    let args = [
        x.into(),
        positions.into(),
        frequencies.into(),
        width.into(),
        heads.into(),
        dim.into(),
        pairs.into(),
        Arg::Float(gain),
    ];
    // SAFETY: the caller's promise.
    unsafe { launch("rotate", grid(rows, heads * pairs), THREADS, &args) }
}

/// `kind(gates) × values`, for rows that have the two side by side.
pub(crate) fn gate(buffers: &Buffers, x: &Tensor, kind: Gate) -> Result<Tensor> {
    let (rows, both) = sides(x)?;
    let width = both / 2;
    let out = buffers.take(Slot::Gated, buffers.activations, (rows, width))?;
    let args = [
        x.into(),
        (&out).into(),
        Arg::Type(out.dtype()),
        width.into(),
        Arg::Count(match kind {
            Gate::Silu => 0,
            Gate::Gelu(Gelu::Tanh) => 1,
            Gate::Gelu(Gelu::Erf) => 2,
        }),
    ];
    // SAFETY: the sizes are the tensors' own.
    unsafe { launch("gate", grid(rows, width), THREADS, &args) }?;
    Ok(out)
}

/// Adds `bias` to each row in place.
pub(crate) fn add_bias(x: &Tensor, bias: &Tensor) -> Result<()> {
    let (rows, width) = sides(x)?;
    if sides(&bias.unsqueeze(0)?)? != (1, width) {
        bail!("expected a bias for each of {width} columns, found {bias:?}");
    }
    let args = [x.into(), bias.into(), width.into()];
    // SAFETY: the sizes were checked.
    unsafe { launch("add_bias", grid(rows, width), THREADS, &args) }
}

/// Writes or adds `x` to the columns of `out` from `first`.
pub(super) fn place(x: &Tensor, out: &Tensor, first: usize, add: bool) -> Result<()> {
    let ((rows, width), (out_rows, out_width)) = (sides(x)?, sides(out)?);
    if rows != out_rows || first + width > out_width {
        bail!("{:?} does not fit {:?} at {first}", x.dims(), out.dims());
    }
    let args = [
        x.into(),
        out.into(),
        width.into(),
        out_width.into(),
        first.into(),
        usize::from(add).into(),
    ];
    // SAFETY: the sizes were checked.
    unsafe { launch("place", grid(rows, width), THREADS, &args) }
}
