//! As much of DNS as a resolver needs that only hands out addresses of its own.

use std::net::Ipv4Addr;

const HEADER: usize = 12;
const LONGEST_NAME: usize = 253;
const A: u16 = 1;
const AAAA: u16 = 28;

pub(super) struct Query {
    /// In lower case, without the final dot.
    pub name: String,
    kind: u16,
    /// The header and the question, which an answer repeats.
    start: Vec<u8>,
}

pub(super) enum Answer {
    Address(Ipv4Addr),
    NoRecord,
    NoSuchName,
}

impl Query {
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let (header, mut rest) = packet.split_first_chunk::<HEADER>()?;
        let is_one_plain_question = header[2] & 0xF8 == 0 && header[4..6] == [0, 1];
        let mut labels = Vec::new();
        while let (&length @ 1..64, after) = rest.split_first()? {
            let (label, after) = after.split_at_checked(length.into())?;
            labels.push(label.to_ascii_lowercase().escape_ascii().to_string());
            rest = after;
        }
        let ([0, high, low, _, _], rest) = rest.split_first_chunk()? else { return None };
        let name = labels.join(".");
        (is_one_plain_question && name.len() <= LONGEST_NAME).then(|| Self {
            name,
            kind: u16::from_be_bytes([*high, *low]),
            start: packet[..packet.len() - rest.len()].to_vec(),
        })
    }

    pub fn is_for_an_address(&self) -> bool {
        matches!(self.kind, A | AAAA)
    }

    pub fn answer(self, answer: Answer) -> Vec<u8> {
        const IS_ANSWER: u8 = 0x80;
        const RECURSION_AVAILABLE: u8 = 0x80;
        const NAME_ERROR: u8 = 3;
        let mut packet = self.start;
        packet[2] = IS_ANSWER | packet[2] & 1;
        packet[3] = RECURSION_AVAILABLE;
        packet[6..HEADER].fill(0);
        match answer {
            Answer::Address(address) if self.kind == A => {
                packet[7] = 1;
                // The question's name, type A, class IN, good for one second, four bytes.
                packet.extend([0xC0, HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4]);
                packet.extend(address.octets());
            }
            Answer::Address(_) | Answer::NoRecord => {}
            Answer::NoSuchName => packet[3] |= NAME_ERROR,
        }
        packet
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_plain_question_is_taken() {
        let whole = b"id\x01\0\0\x01\0\0\0\0\0\0\x03API\x04test\0\0\x01\0\x01";
        assert_eq!(Query::parse(whole).unwrap().name, "api.test");
        assert!((0..whole.len()).all(|cut| Query::parse(&whole[..cut]).is_none()));
        // An answer, two questions, and a pointer in place of a name.
        for (at, byte) in [(2, 0x81), (5, 2), (HEADER, 0xC0)] {
            let mut changed = *whole;
            changed[at] = byte;
            assert!(Query::parse(&changed).is_none(), "{at}");
        }
    }
}
