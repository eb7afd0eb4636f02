//! A guest's memory as the host sees it. Every pointer that a guest gives is checked here.

use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};

use crate::actor::address::{Address, Target};
use crate::actor::endpoint::canonical;
use crate::actor::envelope::Payload;
use crate::actor::failure::{Exit, Outcome, Reason};

/// The longest text that the host takes from a guest.
const TEXT_BYTES: usize = 4096;

pub struct View<'a>(pub &'a mut [u8]);

#[cold]
fn outside(start: u64, len: usize) -> Exit {
    Reason::Trapped.because(format!("it gave the host {len} bytes at {start:#x}, which is outside its memory"))
}

impl View<'_> {
    #[inline]
    pub fn bytes(&self, start: u32, len: u32) -> Result<&[u8], Exit> {
        let (from, len) = (start as usize, len as usize);
        self.0.get(from..from + len).ok_or_else(|| outside(start.into(), len))
    }

    #[inline]
    pub fn bytes_mut(&mut self, start: u32, len: usize) -> Result<&mut [u8], Exit> {
        self.0.get_mut(start as usize..start as usize + len).ok_or_else(|| outside(start.into(), len))
    }

    #[inline]
    pub fn write(&mut self, start: u32, bytes: &[u8]) -> Result<(), Exit> {
        self.bytes_mut(start, bytes.len()).map(|target| target.copy_from_slice(bytes))
    }

    pub fn endpoint(&self, start: u32) -> Result<SocketAddr, Exit> {
        let (words, _) = self.bytes(start, 24)?.as_chunks::<4>();
        let ip = Ipv6Addr::from(words[..4].iter().fold(0, |ip, &word| ip << 32 | u128::from(u32::from_be_bytes(word))));
        let [port, scope] = [words[4], words[5]].map(u32::from_le_bytes);
        Ok(canonical(SocketAddrV6::new(ip, port as u16, 0, scope).into()))
    }

    /// Writes the address, if there is one.
    pub fn put_endpoint<T>(&mut self, start: u32, found: Outcome<(T, SocketAddr)>) -> Result<Outcome<T>, Exit> {
        if let Ok((_, address)) = found {
            let (ip, scope) = match address {
                SocketAddr::V4(address) => (address.ip().to_ipv6_mapped(), 0),
                SocketAddr::V6(address) => (*address.ip(), address.scope_id()),
            };
            self.write(
                start,
                &[&ip.octets()[..], &u32::from(address.port()).to_le_bytes(), &scope.to_le_bytes()].concat(),
            )?;
        }
        Ok(found.map(|(value, _)| value))
    }

    #[inline]
    pub fn payload(&self, format: u32, start: u32, len: u32) -> Result<Payload<'_>, Exit> {
        self.bytes(start, len).map(|body| Payload { format, body })
    }

    /// Reads a `list<tuple<string, string>>`.
    pub fn text_pairs(&self, start: u32, count: u32) -> Result<Vec<(&str, &str)>, Exit> {
        let (words, _) = self.bytes(start, count.saturating_mul(16))?.as_chunks();
        let pair = |words: &[[u8; 4]; 4]| {
            let [first, first_len, second, second_len] = words.map(u32::from_le_bytes);
            Ok((self.text(first, first_len)?, self.text(second, second_len)?))
        };
        words.as_chunks().0.iter().map(pair).collect()
    }

    /// Reads text, or only its first [`TEXT_BYTES`] if it is longer. That is still longer than any name.
    pub fn text(&self, start: u32, len: u32) -> Result<&str, Exit> {
        let bytes = self.bytes(start, len)?;
        let is_boundary = |&end: &usize| bytes.get(end).is_none_or(|byte| byte & 0xc0 != 0x80);
        let end = (TEXT_BYTES - 3..=TEXT_BYTES).rfind(is_boundary).unwrap_or(TEXT_BYTES).min(bytes.len());
        str::from_utf8(&bytes[..end]).map_err(|_| Reason::Trapped.because("it gave the host text that is not UTF-8"))
    }

    #[inline(always)]
    pub fn target(&self, case: u32, value: u64, len: u32) -> Result<Target<'_>, Exit> {
        match case {
            0 => Ok(Target::Address(Address(value))),
            1 => self.text(u32::try_from(value).map_err(|_| outside(value, len as usize))?, len).map(Target::Name),
            _ => Err(Reason::Trapped.because("it gave the host a target that is neither an address nor a name")),
        }
    }

    /// Reads a `list<tuple<u32, u64>>`.
    pub fn settings(&self, start: u32, count: u32) -> Result<Vec<(u32, u64)>, Exit> {
        const MAX: u32 = 256;
        if count > MAX {
            return Err(Reason::Trapped.because(format!("it gave the host more than {MAX} settings")));
        }
        let (settings, _) = self.bytes(start, count * 16)?.as_chunks();
        Ok(settings
            .iter()
            .map(|&bytes| u128::from_le_bytes(bytes))
            .map(|both| (both as u32, (both >> 64) as u64))
            .collect())
    }
}
