//! An error that has an HTTP status, so that callers decide by its fields and never by its text.

/// An answer of the API server, the operator or the dashboard that is no success.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    code: u16,
    kind: RefusalKind,
    message: String,
}

/// What a refusal's status code does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// The API server does not know gputrace's resources.
    NotInstalled,
    /// The folder of `ui DIR` has no traces.
    NoTracesOnDisk,
    /// The call reached the operator, and the operator itself refused it.
    ByOperator,
    Other,
}

impl Refusal {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self { code, kind: RefusalKind::Other, message: message.into() }
    }

    pub fn of_kind(self, kind: RefusalKind) -> Self {
        Self { kind, ..self }
    }

    /// The HTTP status of an error, if it is a refusal.
    pub fn code_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|refusal| refusal.code)
    }

    pub fn kind_of(error: &anyhow::Error) -> RefusalKind {
        error.downcast_ref::<Self>().map_or(RefusalKind::Other, |refusal| refusal.kind)
    }
}
