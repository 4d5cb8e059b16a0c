//! Memory for the kernels: mapped, per thread, and shared between threads.

use std::{cell::RefCell, marker::PhantomData, ops::Range};

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapMut, MmapOptions};

/// Zeroed, page-aligned memory that costs nothing until it is touched.
pub fn map(bytes: usize) -> std::io::Result<MmapMut> {
    let memory = MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?;
    // Only a hint, which a kernel without huge pages refuses.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; 16]);

/// Lends this thread's scratch memory, aligned to a cache line and holding anything.
pub fn with_scratch<T>(len: usize, work: impl FnOnce(&mut [f32]) -> T) -> T {
    thread_local!(static SCRATCH: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) });
    SCRATCH.with_borrow_mut(|lines| {
        if lines.len() * 16 < len {
            lines.resize(len.div_ceil(16), CacheLine::zeroed());
        }
        work(&mut bytemuck::cast_slice_mut(lines)[..len])
    })
}

/// A slice whose disjoint parts are written by several threads.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: `part` obliges its callers to keep their ranges apart, as `split_at_mut` would.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self {
            start: slice.as_mut_ptr(),
            len: slice.len(),
            borrow: PhantomData,
        }
    }

    /// The line of every `stride`th element from `first` on, `count` times.
    pub fn prefetch(&self, first: usize, stride: usize, count: usize) -> Prefetch {
        Prefetch {
            next: self.start.wrapping_add(first).cast(),
            stride: stride * size_of::<T>(),
            lines: count,
        }
    }

    /// # Safety
    /// No other live part may overlap `range`.
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: in bounds by the assertion, and unaliased by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

/// Asks for memory that is needed next, a little at a time, while something else is computed.
#[derive(Clone, Copy)]
pub struct Prefetch {
    next: *const u8,
    stride: usize,
    lines: usize,
}

impl Prefetch {
    pub const NOTHING: Self = Self {
        next: std::ptr::null(),
        stride: 0,
        lines: 0,
    };

    pub fn of(bytes: &[u8]) -> Self {
        Self {
            next: bytes.as_ptr(),
            stride: 64,
            lines: bytes.len() / 64,
        }
    }

    /// How many lines each of `steps` steps must ask for to cover what is left.
    #[inline(always)]
    pub fn pace(&self, steps: usize) -> usize {
        self.lines.div_ceil(steps.max(1))
    }

    #[inline(always)]
    pub fn advance(&mut self, lines: usize) {
        for _ in 0..lines.min(self.lines) {
            prefetch_line(self.next);
            self.next = self.next.wrapping_add(self.stride);
            self.lines -= 1;
        }
    }
}

/// Asks for the line at any address to be brought into the L2 cache.
#[inline(always)]
pub fn prefetch_line(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
}

/// Has glibc keep the buffers of one layer for the next. By default it hands them back to the
/// system each time, and faulting them in again takes a seventh of a prompt's time.
pub fn keep_freed_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these set two numbers, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
    }
}
