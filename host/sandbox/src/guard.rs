//! The guards, as metrics count them. docs/security.md says what each is for.

/// What stopped a plugin, or refused it something.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    /// It computed for too long.
    Cpu,
    /// Its memories or tables, or all of its tenant's, grew too large.
    Memory,
    /// It recursed too deeply, or reached outside its memory.
    Stack,
    /// It held too many handles.
    Handles,
    /// It held too many generations.
    Generations,
    /// It passed too much to the host at once.
    CallSize,
    /// It logged too much.
    Log,
    /// It wrote too much.
    Response,
    /// It gave the host a bad token, header, status or stage, or no answer.
    Contract,
    /// It reached for what it was not granted, or passed a capability's limit.
    Capability,
    /// It tried a way around a required plugin.
    Required,
    /// Its request lasted too long.
    Timeout,
    /// It trapped by itself, as a panic does.
    Trap,
    /// Compiling it took too much time or memory.
    Compile,
}

impl Guard {
    /// Every guard.
    pub const ALL: [Self; 14] = [
        Self::Cpu,
        Self::Memory,
        Self::Stack,
        Self::Handles,
        Self::Generations,
        Self::CallSize,
        Self::Log,
        Self::Response,
        Self::Contract,
        Self::Capability,
        Self::Required,
        Self::Timeout,
        Self::Trap,
        Self::Compile,
    ];

    /// Its label in metrics and logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Stack => "stack",
            Self::Handles => "handles",
            Self::Generations => "generations",
            Self::CallSize => "call_size",
            Self::Log => "log",
            Self::Response => "response",
            Self::Contract => "contract",
            Self::Capability => "capability",
            Self::Required => "required",
            Self::Timeout => "timeout",
            Self::Trap => "trap",
            Self::Compile => "compile",
        }
    }

    /// The error with which the host stops a plugin. `cause` holds no user's text.
    pub(crate) fn stop(self, cause: impl Into<String>) -> wasmtime::Error {
        let cause = cause.into();
        wasmtime::Error::new(Fault { guard: self, cause })
    }
}

/// A guard's verdict, on its way out through the plugin's stack.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Fault {
    pub(crate) guard: Guard,
    cause: String,
}
