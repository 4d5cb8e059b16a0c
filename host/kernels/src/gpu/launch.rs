//! Starts a kernel on the device that its tensors are on.

use candle_core::{DType, Error, Result, Tensor, bail};

use super::driver;

/// CUDA's limits on the sides of a grid.
const MAX_GRID: [usize; 3] = [i32::MAX as usize, 65535, 65535];

/// An argument of a kernel.
#[derive(Clone, Copy)]
pub(crate) enum Arg<'a> {
    /// A pointer to its first value, which the kernel may write through.
    Tensor(&'a Tensor),
    /// A `u32`.
    Count(usize),
    /// A struct of four `u32`s.
    Counts([usize; 4]),
    Float(f32),
    /// A `Type` of common.cuh.
    Type(DType),
}

/// The bytes of an argument, and how many of them count.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Value {
    pub words: [u32; 4],
    pub size: usize,
}

impl Arg<'_> {
    fn value(self) -> Result<Value> {
        let one = |word| ([word, 0, 0, 0], 4);
        let (words, size) = match self {
            Self::Tensor(tensor) => (bytemuck::cast([first_address(tensor)?, 0]), 8),
            Self::Count(count) => one(narrow(count)?),
            Self::Counts(counts) => {
                let [a, b, c, d] = counts.map(narrow);
                ([a?, b?, c?, d?], 16)
            }
            Self::Float(float) => one(float.to_bits()),
            Self::Type(DType::F32) => one(0),
            Self::Type(DType::F16) => one(1),
            Self::Type(DType::BF16) => one(2),
            Self::Type(other) => bail!("expected a type of float, found {other:?}"),
        };
        Ok(Value { words, size })
    }
}

impl<'a> From<&'a Tensor> for Arg<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<usize> for Arg<'_> {
    fn from(count: usize) -> Self {
        Self::Count(count)
    }
}

impl From<u32> for Arg<'_> {
    fn from(count: u32) -> Self {
        Self::Count(count as usize)
    }
}

/// Queues a kernel, in blocks of `threads`. An empty grid does nothing.
///
/// # Safety
/// The arguments have the kernel's types, and the tensors hold all that it reads and writes.
/// Nothing else uses those that it writes meanwhile.
pub(crate) unsafe fn launch(
    name: &str,
    grid: [usize; 3],
    threads: usize,
    args: &[Arg<'_>],
) -> Result<()> {
    if grid.contains(&0) {
        return Ok(());
    }
    if grid.iter().zip(MAX_GRID).any(|(&side, most)| side > most) {
        bail!("the kernel {name} cannot run in a grid of {grid:?}");
    }
    let mut devices = args.iter().filter_map(|arg| match arg {
        Arg::Tensor(tensor) => Some(tensor.device()),
        _ => None,
    });
    let first = devices.next();
    let Some(device) = first.filter(|first| devices.all(|other| other.same_device(first))) else {
        bail!("the kernel {name} needs tensors on one device");
    };
    let values: Vec<_> = args.iter().map(|arg| arg.value()).collect::<Result<_>>()?;
    let grid = grid.map(|side| side as u32);
    // SAFETY: the caller's promise.
    unsafe { driver(device)?.launch(name, grid, narrow(threads)?, &values) }
}

/// Where the first value of a contiguous tensor is.
pub(super) fn first_address(tensor: &Tensor) -> Result<u64> {
    if !tensor.is_contiguous() {
        bail!("expected a contiguous tensor");
    }
    let offset = tensor.layout().start_offset() * tensor.dtype().size_in_bytes();
    Ok(driver(tensor.device())?.address(tensor)? + offset as u64)
}

fn narrow(count: usize) -> Result<u32> {
    u32::try_from(count).map_err(|_| Error::Msg(format!("{count} is too large for a kernel")))
}
