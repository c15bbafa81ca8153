//! DNS queries as tools send them, and the replies.

use std::net::IpAddr;

pub use simple_dns::RCODE;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, Question, ResourceRecord, TYPE, rdata::RData};
use warden_model::Endpoint;

pub const PORT: u16 = 53;
pub const MAX_BYTES: usize = 512;
/// This many fit in [`MAX_BYTES`] with the longest name, so no resolver has to ask again by TCP.
pub const MAX_ADDRESSES: usize = 8;

pub struct Query {
    id: u16,
    wants_recursion: bool,
    question: Question<'static>,
}

impl Query {
    /// Takes one question and no answers. Whatever follows is ignored, so that root parses no records.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut bytes = bytes.to_vec();
        let [_, _, _, _, 0, 1, 0, 0, 0, 0, additional @ ..] = bytes.first_chunk_mut::<12>()? else { return None };
        *additional = [0, 0];
        let mut packet = Packet::parse(&bytes).ok()?;
        let is_query = !packet.has_flags(PacketFlag::RESPONSE) && packet.opcode() == OPCODE::StandardQuery;
        let question = packet.questions.pop().filter(|_| is_query)?.into_owned();
        Some(Self { id: packet.id(), wants_recursion: packet.has_flags(PacketFlag::RECURSION_DESIRED), question })
    }

    /// In lower case, if it is a host's name.
    pub fn name(&self) -> String {
        let written = self.question.qname.to_string();
        Endpoint::name(&written).unwrap_or(written)
    }

    pub fn is_for_addresses(&self) -> bool {
        matches!(self.question.qtype, QTYPE::TYPE(TYPE::A | TYPE::AAAA))
    }

    /// Holds those of the addresses that were asked for.
    pub fn reply(&self, code: RCODE, addresses: &[IpAddr]) -> Option<Vec<u8>> {
        let mut reply = Packet::new_reply(self.id);
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        if self.wants_recursion {
            reply.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        *reply.rcode_mut() = code;
        reply.questions.push(self.question.clone());
        reply.answers.extend(addresses.iter().filter_map(|address| self.record(*address)).take(MAX_ADDRESSES));
        reply.build_bytes_vec_compressed().ok()
    }

    /// It has no time to live, as the address may be closed once the call ends.
    fn record(&self, address: IpAddr) -> Option<ResourceRecord<'static>> {
        let data = match (address, self.question.qtype) {
            (IpAddr::V4(address), QTYPE::TYPE(TYPE::A)) => RData::A(address.into()),
            (IpAddr::V6(address), QTYPE::TYPE(TYPE::AAAA)) => RData::AAAA(address.into()),
            _ => return None,
        };
        Some(ResourceRecord::new(self.question.qname.clone(), CLASS::IN, 0, data))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: &[u8] =
        b"\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x01\x03API\x07example\x03com\x00\x00\x01\x00\x01";

    #[test]
    fn only_a_query_yields_a_name() {
        let name = |bytes| Query::parse(bytes).map(|query| query.name());
        assert_eq!(name(QUERY).as_deref(), Some("api.example.com"));
        assert_eq!(name(&QUERY[..20]), None);
        assert_eq!(name(b"GET /example.com HTTP/1.1\r\n"), None);
    }

    #[test]
    fn a_reply_repeats_whether_recursion_was_wanted() {
        for flags in [0, 1] {
            let query = Query::parse(&[&QUERY[..2], &[flags], &QUERY[3..]].concat()).unwrap();
            assert_eq!(query.reply(RCODE::NoError, &[]).unwrap()[..3], [0x12, 0x34, 0x80 | flags]);
        }
    }
}
