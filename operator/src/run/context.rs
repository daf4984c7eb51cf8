//! What the run controller uses.

use std::sync::Arc;

use kube::Client;
use kube::runtime::reflector::Store;

use crate::agents::Agents;
use crate::cached_request::CachedRequest;
use crate::target::Resolver;

pub struct Context {
    pub client: Client,
    pub agents: Arc<Agents>,
    pub resolver: Arc<Resolver>,
    pub requests: Store<CachedRequest>,
}
