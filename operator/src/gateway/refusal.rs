//! The gateway's errors, which it words as the API server does, so that kubectl shows their messages.

use std::fmt::Display;

use http::StatusCode;
use kube::core::Status;
use warp::Reply;
use warp::reply::{self, Response};

#[derive(Debug)]
pub struct Refusal {
    code: StatusCode,
    message: String,
}

impl Refusal {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn bad_request(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("{cause}."))
    }

    /// Says that `limit` of `what` are being served already.
    pub fn busy(limit: usize, what: &str) -> Self {
        Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("The operator serves {limit} {what} at once. Try again soon."),
        )
    }

    /// The reason `Gateway` tells the plugin that the operator refused, and not the API server.
    pub fn into_response(self) -> Response {
        let mut status =
            serde_json::json!(Status::failure(&self.message, "Gateway").with_code(self.code.as_u16()));
        (status["kind"], status["apiVersion"]) = ("Status".into(), "v1".into());
        reply::with_status(reply::json(&status), self.code).into_response()
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("{error:#}"))
    }
}
