//! The query of a page's URL.

use serde::Deserialize;

use crate::client::refusal::Refusal;

/// The filters and choices of a page. An empty text means that none was made.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Query {
    /// The namespace to list. Empty means all, and `None` the default.
    pub namespace: Option<String>,
    /// Only the runs in this state.
    pub status: String,
    /// Only the objects whose name has this in it.
    pub name: String,
    /// The figure that a run's heat map shows.
    pub metric: String,
    /// The page of a run's workers, or of a large request's files, counted from 1.
    pub page: usize,
    /// The earlier trace to compare with.
    pub compare: String,
}

impl Query {
    /// Reads a query. Names are typed or pasted, and Kubernetes' have neither capitals nor spaces.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let query: Self =
            serde_urlencoded::from_str(text).map_err(|error| Refusal::new(400, error.to_string()))?;
        let tidy = |typed: &str| typed.trim().to_lowercase();
        Ok(Self { namespace: query.namespace.as_deref().map(tidy), name: tidy(&query.name), ..query })
    }
}
