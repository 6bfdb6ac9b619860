//! GET_QUOTA's reply as protobuf.
//!
//! prost leaves out a map's value when it is the default. A limit of 0 would then lack the
//! required field of its `Scalar`, so here the maps are written as the lists that they are.

use std::collections::BTreeMap;

use gleaner_protocol::mesos::v1::master::response;
use gleaner_protocol::mesos::v1::{quota, value};
use prost::Message;

#[derive(Message)]
struct Reply {
    #[prost(int32, required, tag = "1")]
    kind: i32,
    #[prost(message, required, tag = "19")]
    get_quota: GetQuota,
}

#[derive(Message)]
struct GetQuota {
    #[prost(message, required, tag = "1")]
    status: Status,
}

#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = "1")]
    infos: Vec<quota::QuotaInfo>,
    #[prost(message, repeated, tag = "2")]
    configs: Vec<Config>,
}

#[derive(Message)]
struct Config {
    #[prost(string, required, tag = "1")]
    role: String,
    #[prost(message, repeated, tag = "2")]
    guarantees: Vec<Entry>,
    #[prost(message, repeated, tag = "3")]
    limits: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(string, required, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: value::Scalar,
}

fn entries(map: BTreeMap<String, value::Scalar>) -> Vec<Entry> {
    let each = map.into_iter();
    each.map(|(key, value)| Entry { key, value }).collect()
}

pub fn encode(status: quota::QuotaStatus) -> Vec<u8> {
    let configs = status.configs.into_iter().map(|config| Config {
        role: config.role,
        guarantees: entries(config.guarantees),
        limits: entries(config.limits),
    });
    let status = Status {
        infos: status.infos,
        configs: configs.collect(),
    };
    let reply = Reply {
        kind: response::Type::GetQuota.into(),
        get_quota: GetQuota { status },
    };
    reply.encode_to_vec()
}
