//! Sets up a network namespace whose one working interface is loopback.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType};

use crate::error::{JailError, Step};
use crate::sys;

pub(crate) fn raise_loopback() -> Result<(), JailError> {
    let socket =
        rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None).step("open a socket")?;
    sys::raise_loopback(socket.as_fd()).step("raise the loopback interface")?;
    allow_low_ports();
    Ok(())
}

pub(crate) fn allow_low_ports() {
    // The setting is this namespace's own. It lets the entrypoint listen on ports such as 53 and
    // 443, and an entrypoint that needs them says so if it cannot.
    let _ = std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
}

/// Gives loopback one more address. That adds no route: it leads only to listeners in the jail.
pub(crate) fn add_address(address: IpAddr) -> io::Result<()> {
    const LOOPBACK_INDEX: u32 = 1;
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    // An `ifaddrmsg`, and one attribute.
    let body = [
        &[family as u8, octets.len() as u8 * 8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_HOST][..],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &(4 + octets.len() as u16).to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &octets,
    ]
    .concat();
    ask_kernel(libc::RTM_NEWADDR, libc::NLM_F_CREATE | libc::NLM_F_REPLACE, &body)
}

/// For a namespace that another has made. Each interface takes its routes down with it.
pub fn lower_all_but_loopback() -> Result<(), JailError> {
    let table = std::fs::read_to_string("/proc/net/dev").step("list the interfaces")?;
    let names = table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    for name in names.filter(|name| *name != "lo") {
        // An `ifinfomsg` that clears one flag, and one attribute, which names the interface.
        let body = [
            &[0; 12][..],
            &(libc::IFF_UP as u32).to_ne_bytes(),
            &(5 + name.len() as u16).to_ne_bytes(),
            &libc::IFLA_IFNAME.to_ne_bytes(),
            name.as_bytes(),
            &[0],
        ]
        .concat();
        ask_kernel(libc::RTM_SETLINK, 0, &body).step(format_args!("take {name} down"))?;
    }
    Ok(())
}

fn ask_kernel(request: u16, flags: i32, body: &[u8]) -> io::Result<()> {
    const HEADER: usize = 16;
    let flags = flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK;
    // An `nlmsghdr`, with no sequence number or port.
    let message = [
        &((HEADER + body.len()) as u32).to_ne_bytes()[..],
        &request.to_ne_bytes(),
        &(flags as u16).to_ne_bytes(),
        &[0; 8],
        body,
    ]
    .concat();

    let kernel = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    rustix::net::send(&kernel, &message, SendFlags::empty())?;
    let mut answer = [0; HEADER + 4];
    rustix::net::recv(&kernel, &mut answer, RecvFlags::empty())?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
