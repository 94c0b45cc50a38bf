//! How near to this machine an address is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Each scope includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AddressScope {
    Public,
    /// An organisation's own networks, and ranges that the internet does not route.
    Private,
    /// This machine, its link, and its cloud's metadata services.
    Local,
}

impl AddressScope {
    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            [0 | 127 | 224..=239, ..] | [169, 254, ..] | [255, 255, 255, 255] => Self::Local,
            // The metadata services of Alibaba, Azure and Oracle, which are not link-local.
            [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, _] => Self::Local,
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => Self::Private,
            // For benchmarks, documentation, 6to4 relays and future use.
            [198, 18 | 19, ..] | [192, 0, 2, _] | [198, 51, 100, _] | [203, 0, 113, _] => {
                Self::Private
            }
            [192, 88, 99, _] | [240..=255, ..] => Self::Private,
            _ => Self::Public,
        }
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        match address.segments() {
            // Mapped, NAT64 and 6to4 addresses lead to the IPv4 address that they hold.
            [0, 0, 0, 0, 0, 0xFFFF, high, low]
            | [0x64, 0xFF9B, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => {
                Self::of_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
            }
            // The metadata services of AWS and Google, and Teredo, which can hold any address.
            [0xFD00, 0xEC2, ..] | [0xFD20, 0xCE, ..] | [0x2001, 0, ..] => Self::Local,
            [0xFC00..=0xFDFF | 0xFEC0..=0xFEFF, ..] => Self::Private,
            // For protocols and documentation.
            [0x2001, 0..0x200 | 0xDB8, ..] | [0x3FFF, 0..0x1000, ..] => Self::Private,
            [0x2000..=0x3FFF, ..] => Self::Public,
            _ => Self::Local,
        }
    }
}
