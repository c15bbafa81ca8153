use schemars::JsonSchema;
use serde::Deserialize;

use super::{Text, or_empty};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fence {
    /// The user id that the agent runs as.
    pub user: Text,
    /// `pod`, or a cgroup's folder. Everything in it is fenced, but for Warden and `exempt`. Default: `user` is fenced
    /// on the whole machine.
    pub cgroup: Option<Text>,
    /// What the agent may reach besides the gateway, as `host:port`.
    #[serde(default, deserialize_with = "or_empty")]
    pub network: Vec<Text>,
    /// Private addresses that a name in `network` may lead to, such as `10.0.0.0/8:443`. By itself it opens nothing.
    #[serde(default, deserialize_with = "or_empty")]
    pub private_ranges: Vec<Text>,
    /// TCP ports on which the agent may accept connections.
    #[serde(default, deserialize_with = "or_empty")]
    pub listen: Vec<Text>,
    /// Other user ids in `cgroup` that are not fenced, such as a tool server's.
    #[serde(default, deserialize_with = "or_empty")]
    pub exempt: Vec<Text>,
}
