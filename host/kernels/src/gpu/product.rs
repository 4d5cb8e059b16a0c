//! Products into fixed buffers, by cuBLAS and by candle's quantized kernels.

use std::sync::atomic::Ordering::Relaxed;

use candle_core::{DType, Result, Tensor, bail, quantized::QMatMul};

use super::{Buffers, driver, rowwise};
use crate::ops::portable_product;

/// The most rows in a graph with quantized weights. candle's kernels keep scratch memory, which
/// moves when it grows. Those for so few rows have their own, which [`prepare`] grows in advance.
pub(crate) const QUANTIZED_GRAPH_ROWS: usize = 8;

/// Readies a matrix for use in graphs.
pub(crate) fn prepare(buffers: &Buffers, part: &QMatMul) -> Result<()> {
    if let QMatMul::QTensor(weights) = part {
        buffers.quantized.store(true, Relaxed);
        let shape = (QUANTIZED_GRAPH_ROWS, weights.shape().dim(1)?);
        portable_product(part, &Tensor::zeros(shape, DType::F32, buffers.device())?)?;
    }
    Ok(())
}

/// Writes or adds the products of `x` with each part to `out`, side by side.
pub(crate) fn multiply(parts: &[QMatMul], x: &Tensor, out: &Tensor, add: bool) -> Result<()> {
    let driver = driver(x.device())?;
    if let [QMatMul::Tensor(weights)] = parts
        && weights.dtype() == x.dtype()
    {
        let ((rows, inputs), (outputs, columns)) = (x.dims2()?, weights.dims2()?);
        if inputs != columns || rowwise::sides(out)? != (rows, outputs) {
            bail!("cannot multiply {x:?} by {weights:?} into {out:?}");
        }
        // SAFETY: the shapes and types were checked, and so is contiguity when taking addresses.
        return unsafe { driver.product(x, weights, out, add) };
    }
    let (parts, x, out) = (parts.to_vec(), x.clone(), out.clone());
    driver.run(Box::new(move || {
        let mut first = 0;
        for part in &parts {
            let product = portable_product(part, &x)?;
            rowwise::place(&product, &out, first, add)?;
            first += product.dim(1)?;
        }
        Ok(())
    }))
}
