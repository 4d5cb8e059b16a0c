//! Tensor operations, in a portable form and tuned for the CPU at hand.
