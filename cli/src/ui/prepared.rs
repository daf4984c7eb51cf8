//! Downloads that are ready for the browser to fetch.
//!
//! A page cannot see why a link's download failed. So it first has the download prepared, which gives any
//! error, and then follows a link to the result. The browser streams that to disk, however large it is.

use std::collections::VecDeque;

use tokio::sync::Mutex;
use warp::reply::Response;

use crate::client::refusal::Refusal;

/// Each holds a temporary file open, and a page that was closed never fetches its own.
const MAX_KEPT: usize = 4;

#[derive(Default)]
pub struct Prepared(Mutex<VecDeque<(String, Response)>>);

impl Prepared {
    /// Keeps a download, and gives its id.
    pub async fn keep(&self, download: Response) -> String {
        let (id, mut kept) = (uuid::Uuid::new_v4().simple().to_string(), self.0.lock().await);
        kept.push_front((id.clone(), download));
        kept.truncate(MAX_KEPT);
        id
    }

    /// Gives a download, once.
    pub async fn take(&self, id: &str) -> Result<Response, Refusal> {
        let mut kept = self.0.lock().await;
        let found = kept.iter().position(|(known, _)| known == id).and_then(|place| kept.remove(place));
        found
            .map(|(_, download)| download)
            .ok_or_else(|| Refusal::new(410, "That download is over. Start it again from its page."))
    }
}
