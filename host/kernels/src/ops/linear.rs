//! Products with weight matrices.

use std::{borrow::Cow, sync::Arc};

use candle_core::{
    DType, Device, Module, Result, Tensor, bail,
    quantized::{QMatMul, QStorage, QTensor},
};

use super::custom;
use crate::{
    Backend, Format, Gelu, RawMatrix,
    cpu::{Cpu, Packed},
    gpu::{self, Buffers, Slot},
};

/// `x × weightsᵀ`, for one matrix or for several whose outputs are laid side by side.
pub struct Linear {
    inputs: usize,
    outputs: usize,
    form: Form,
    bias: Option<Tensor>,
}

enum Form {
    Tuned(Arc<Cpu>, Vec<Packed>),
    Fused(Arc<Buffers>, Vec<QMatMul>),
    Portable(Device, Vec<QMatMul>),
}

impl Linear {
    /// Stacks matrices of one width. They need not share a format.
    pub fn new(backend: &Backend, parts: Vec<RawMatrix>) -> Result<Self> {
        let inputs = parts.first().map_or(0, RawMatrix::columns);
        if inputs == 0 || parts.iter().any(|part| part.columns() != inputs) {
            bail!("expected one or more matrices of the same width");
        }
        let outputs = parts.iter().map(RawMatrix::rows).sum();
        let form = match (backend.tuned(), backend.fused()) {
            (Some(cpu), _) => {
                let fitted = parts.into_iter().map(|part| match Packed::fits(&part) {
                    true => Ok(part),
                    false => part.quantize(Format::F32),
                });
                let parts = fitted.collect::<Result<Vec<_>>>()?;
                let alike = parts.chunk_by(|a, b| a.format() == b.format());
                let packed = alike.map(|parts| Packed::stacked(cpu, parts));
                Form::Tuned(Arc::clone(cpu), packed.collect::<Result<_>>()?)
            }
            (None, Some(buffers)) => {
                let alike = parts.chunk_by(|a, b| a.format() == b.format());
                let held = alike.map(|parts| {
                    let part = to_candle(&*stacked(parts)?, backend)?;
                    gpu::product::prepare(buffers, &part).map(|()| part)
                });
                Form::Fused(Arc::clone(buffers), held.collect::<Result<_>>()?)
            }
            (None, None) => {
                let parts = parts.iter().map(|part| to_candle(part, backend));
                Form::Portable(backend.device().clone(), parts.collect::<Result<_>>()?)
            }
        };
        Ok(Self {
            inputs,
            outputs,
            form,
            bias: None,
        })
    }

    /// Adds `bias`, which has a value for each output, to every row of the product.
    pub fn with_bias(self, bias: &RawMatrix) -> Result<Self> {
        let device = match &self.form {
            Form::Tuned(..) => &Device::Cpu,
            Form::Fused(buffers, _) => buffers.device(),
            Form::Portable(device, _) => device,
        };
        let bias = Some(Tensor::new(bias.to_f32(), device)?.reshape(self.outputs)?);
        Ok(Self { bias, ..self })
    }

    /// The length of a row of the product.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// The product for each row of `x`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let rows = custom::rows_of(x, self.inputs)?;
        let product = match &self.form {
            Form::Tuned(cpu, parts) => custom::map(x, (rows, self.outputs), |x| {
                let mut out = cpu.zeros(rows * self.outputs);
                add_products(cpu, parts, x, &mut out);
                out
            }),
            Form::Fused(buffers, parts) => {
                let out = buffers.take(Slot::Product, DType::F32, (rows, self.outputs))?;
                gpu::product::multiply(parts, x, &out, false)?;
                Ok(out)
            }
            Form::Portable(_, parts) => {
                let x = x.contiguous()?;
                let products = parts.iter().map(|part| portable_product(part, &x));
                Tensor::cat(&products.collect::<Result<Vec<_>>>()?, 1)
            }
        };
        self.add_bias(product?)
    }

    fn add_bias(&self, x: Tensor) -> Result<Tensor> {
        let Some(bias) = &self.bias else {
            return Ok(x);
        };
        match &self.form {
            Form::Tuned(cpu, _) => {
                custom::read(bias, |bias| custom::update(&x, |x| cpu.add_bias(x, bias)))??
            }
            Form::Fused(..) => gpu::rowwise::add_bias(&x, bias)?,
            Form::Portable(..) => return x.broadcast_add(bias),
        }
        Ok(x)
    }

    /// `residual + forward(x)`. The storage of `residual` may be reused, so `x` must not share it.
    pub fn add_to(&self, residual: Tensor, x: &Tensor) -> Result<Tensor> {
        let (cpu, parts) = match &self.form {
            Form::Tuned(cpu, parts) => (cpu, parts),
            Form::Fused(_, parts) => {
                custom::rows_of(&residual, self.outputs)?;
                gpu::product::multiply(parts, x, &residual, true)?;
                return self.add_bias(residual);
            }
            Form::Portable(..) => return residual + self.forward(x)?,
        };
        if custom::rows_of(&residual, self.outputs)? != custom::rows_of(x, self.inputs)? {
            bail!(
                "expected a residual for each row, found {:?} for {:?}",
                residual.dims(),
                x.dims()
            );
        }
        let residual = residual.contiguous()?;
        custom::read(x, |x| {
            custom::update(&residual, |out| add_products(cpu, parts, x, out))
        })??;
        self.add_bias(residual)
    }

    /// These rows of a single matrix. So one copy of tied embeddings serves both ends of a model.
    pub fn rows(&self, indexes: &[u32]) -> Result<Tensor> {
        if let Some(index) = indexes
            .iter()
            .find(|&&index| index as usize >= self.outputs)
        {
            bail!("expected a row below {}, found {index}", self.outputs);
        }
        let select = |part: &QMatMul, device| {
            part.embedding(&Tensor::new(indexes, device)?)?
                .to_dtype(DType::F32)
        };
        match &self.form {
            Form::Tuned(_, parts) if parts.len() == 1 => {
                let rows: Vec<_> = indexes
                    .iter()
                    .map(|&index| parts[0].row(index as usize))
                    .collect();
                Tensor::from_vec(rows.concat(), (indexes.len(), self.inputs), &Device::Cpu)
            }
            Form::Fused(buffers, parts) if parts.len() == 1 => select(&parts[0], buffers.device()),
            Form::Portable(device, parts) if parts.len() == 1 => select(&parts[0], device),
            _ => bail!("rows can be taken only from a single matrix"),
        }
    }
}

fn add_products(cpu: &Cpu, parts: &[Packed], x: &[f32], out: &mut [f32]) {
    let mut column = 0;
    for part in parts {
        cpu.add_product(part, x, out, column);
        column += part.outputs();
    }
}

/// `x × partᵀ` as `f32`, by candle alone.
pub(crate) fn portable_product(part: &QMatMul, x: &Tensor) -> Result<Tensor> {
    let QMatMul::Tensor(weights) = part else {
        return part.forward(&x.to_dtype(DType::F32)?);
    };
    let product = x.to_dtype(weights.dtype())?.matmul(&weights.t()?)?;
    product.to_dtype(DType::F32)
}

/// Matrices of one format as one, which takes a single launch.
fn stacked(parts: &[RawMatrix]) -> Result<Cow<'_, RawMatrix>> {
    if let [only] = parts {
        return Ok(Cow::Borrowed(only));
    }
    let bytes: Vec<_> = parts.iter().map(RawMatrix::bytes).collect();
    let rows = parts.iter().map(RawMatrix::rows).sum();
    RawMatrix::new(parts[0].format(), rows, parts[0].columns(), bytes.concat()).map(Cow::Owned)
}

fn to_candle(matrix: &RawMatrix, backend: &Backend) -> Result<QMatMul> {
    let (shape, device) = ((matrix.rows(), matrix.columns()), backend.device());
    let dense = |dtype| Tensor::from_raw_buffer(matrix.bytes(), dtype, &[shape.0, shape.1], device);
    let format = backend.held_as(matrix.format());
    match (format, format.in_candle()) {
        (Format::F32, _) => Tensor::from_vec(matrix.to_f32(), shape, device).map(QMatMul::Tensor),
        (Format::F16, _) => dense(DType::F16).map(QMatMul::Tensor),
        (Format::BF16, _) => dense(DType::BF16).map(QMatMul::Tensor),
        // candle's kernels read rows in pairs, and would read past the end of an odd vocabulary.
        _ if device.is_cuda() && shape.0 % 2 == 1 => {
            let weights = Tensor::from_vec(matrix.to_f32(), shape, &Device::Cpu)?;
            (weights.to_dtype(DType::F16)?.to_device(device)).map(QMatMul::Tensor)
        }
        (_, Some(dtype)) if format == matrix.format() => {
            let storage = QStorage::from_data(Cow::Borrowed(matrix.bytes()), device, dtype)?;
            Ok(QMatMul::QTensor(Arc::new(QTensor::new(storage, shape)?)))
        }
        _ => to_candle(&matrix.quantize(format)?, backend),
    }
}

/// The activation of a gated feed-forward layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    /// `x` times its logistic function.
    Silu,
    /// As in Gemma.
    Gelu(Gelu),
}

/// `activation(x × gateᵀ) × (x × upᵀ)`, the first half of a gated feed-forward layer.
pub struct GatedLinear {
    linear: Linear,
    kind: Gate,
    /// Whether the product applies the gate itself, or gives gates and values side by side.
    gated: bool,
}

impl GatedLinear {
    /// Takes two matrices of one shape.
    pub fn new(backend: &Backend, kind: Gate, gate: RawMatrix, up: RawMatrix) -> Result<Self> {
        let (outputs, inputs) = (gate.rows(), gate.columns());
        if (up.rows(), up.columns()) != (outputs, inputs) {
            bail!("expected gate and up matrices of one shape");
        }
        match backend.tuned() {
            Some(cpu) if gate.format() == up.format() && Packed::fits(&gate) => {
                let form =
                    Form::Tuned(Arc::clone(cpu), vec![Packed::gated(cpu, kind, &gate, &up)?]);
                Ok(Self {
                    linear: Linear {
                        inputs,
                        outputs,
                        form,
                        bias: None,
                    },
                    kind,
                    gated: true,
                })
            }
            _ => Ok(Self {
                linear: Linear::new(backend, vec![gate, up])?,
                kind,
                gated: false,
            }),
        }
    }

    /// The gated values for each row of `x`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let product = self.linear.forward(x)?;
        if self.gated {
            return Ok(product);
        }
        if let Form::Fused(buffers, _) = &self.linear.form {
            return gpu::rowwise::gate(buffers, &product, self.kind);
        }
        let half = self.linear.outputs / 2;
        let gates = product.narrow(1, 0, half)?;
        let gates = match self.kind {
            Gate::Silu => gates.silu(),
            Gate::Gelu(Gelu::Tanh) => gates.gelu(),
            Gate::Gelu(Gelu::Erf) => gates.gelu_erf(),
        };
        gates? * product.narrow(1, half, half)?
    }
}
