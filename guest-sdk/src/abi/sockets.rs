//! The socket imports through which the host writes to the guest's memory.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

use super::{check, raw};
use crate::Result;

/// An `endpoint` of `wit/`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Endpoint {
    ip: [u8; 16],
    port: u32,
    scope: u32,
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        let (ip, scope) = match address {
            SocketAddr::V4(address) => (address.ip().to_ipv6_mapped(), 0),
            SocketAddr::V6(address) => (*address.ip(), address.scope_id()),
        };
        Self { ip: ip.octets(), port: address.port().into(), scope }
    }
}

impl From<Endpoint> for SocketAddr {
    fn from(Endpoint { ip, port, scope }: Endpoint) -> Self {
        match Ipv6Addr::from(ip).to_canonical() {
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port as u16, 0, scope).into(),
            ip => Self::new(ip, port as u16),
        }
    }
}

pub fn read(socket: u64, buf: &mut [u8]) -> i64 {
    // SAFETY: the host writes only within `buf`.
    unsafe { raw::read(socket, buf.as_mut_ptr(), buf.len()) }
}

/// Appends at most `most` bytes to `buffer`, and leaves the rest of its spare capacity untouched.
pub fn read_more(socket: u64, buffer: &mut Vec<u8>, most: usize) -> i64 {
    buffer.reserve(most);
    // SAFETY: the host writes only within the capacity that has just been reserved.
    let result = unsafe { raw::read(socket, buffer.spare_capacity_mut().as_mut_ptr().cast(), most) };
    if let Some(count) = usize::try_from(result).ok().filter(|&count| count <= most) {
        // SAFETY: a count that fits is the number of bytes that the host wrote.
        unsafe { buffer.set_len(buffer.len() + count) };
    }
    result
}

pub fn receive_from(socket: u64, buf: &mut [u8], sender: &mut Endpoint) -> i64 {
    // SAFETY: the host writes only within `buf` and `sender`, and any bytes are an endpoint.
    unsafe { raw::receive_from(socket, buf.as_mut_ptr(), buf.len(), sender) }
}

pub fn address(socket: u64, of_peer: bool) -> Result<SocketAddr> {
    let mut address = Endpoint::default();
    // SAFETY: the host writes only to `address`, and any bytes are an endpoint.
    check(unsafe { raw::address(socket, of_peer.into(), &raw mut address) }).map(|()| address.into())
}
