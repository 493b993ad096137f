//! What `/proc` shows about a process. On a system without it, nothing is found.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::listener::Listener;
use crate::fork::PerProcess;

/// An open socket can start to listen, so a [`Scan`] expires.
const MAX_SCAN_AGE: Duration = Duration::from_secs(1);

/// The fields of proc_pid_stat(5) from the third, which is the state.
pub(super) fn read_stat_fields(pid: u32) -> io::Result<Vec<String>> {
    let stat = fs::read(format!("/proc/{pid}/stat"))?;
    let stat = String::from_utf8_lossy(&stat);
    // The second field is the name, in parentheses, and may contain any character.
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    Ok(after_name.split_whitespace().map(str::to_owned).collect())
}

/// The command lines of this process's ancestors, from its parent.
pub(super) fn iter_ancestor_commands() -> impl Iterator<Item = Vec<String>> {
    let get_parent = |&pid: &u32| read_stat_fields(pid).ok()?.get(1)?.parse().ok();
    let ancestors = std::iter::successors(get_parent(&std::process::id()), get_parent);
    ancestors.filter_map(|pid| {
        let command = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let command = String::from_utf8_lossy(&command);
        Some(command.split_terminator('\0').map(str::to_owned).collect())
    })
}

/// The ports that the kernel assigns to a socket bound to port 0.
pub(super) fn read_ephemeral_ports() -> Option<RangeInclusive<u16>> {
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let mut bounds = range.split_whitespace().flat_map(str::parse);
    Some(bounds.next()?..=bounds.next()?)
}

/// The listening TCP sockets of process `pid` or, if it has none, its listening Unix sockets.
pub(super) fn find_listeners(pid: u32) -> Vec<Listener> {
    let inodes = read_socket_inodes(pid);
    if inodes.is_empty() {
        return Vec::new();
    }
    static LAST_SCAN: PerProcess<Mutex<Option<Scan>>> = PerProcess::new();
    let mut last_scan = LAST_SCAN.get_or_default().lock();
    last_scan.take_if(|scan| scan.inodes != inodes || scan.time.elapsed() > MAX_SCAN_AGE);
    let scan = last_scan.get_or_insert_with(|| Scan {
        listeners: read_listeners(pid, &inodes),
        inodes,
        time: Instant::now(),
    });
    scan.listeners.clone()
}

/// Reading the socket tables takes milliseconds, so the result is reused for the same sockets.
struct Scan {
    inodes: HashSet<String>,
    listeners: Vec<Listener>,
    time: Instant,
}

fn read_listeners(pid: u32, inodes: &HashSet<String>) -> Vec<Listener> {
    const TCP_LISTEN: &str = "0A";
    const UNIX_ACCEPTS_CONNECTIONS: &str = "00010000";
    // The kernel lists listening sockets first, so the connections of a busy host are never read.
    let read_tcp = |table| {
        read_table(pid, table).take_while(|row| row.get(3).is_some_and(|state| state == TCP_LISTEN))
    };
    let tcp_listeners: Vec<_> = (read_tcp("tcp").chain(read_tcp("tcp6")))
        .filter(|row| row.get(9).is_some_and(|inode| inodes.contains(inode)))
        .filter_map(|row| parse_tcp_address(&row[1]))
        .collect();
    if !tcp_listeners.is_empty() {
        return tcp_listeners;
    }
    read_table(pid, "unix")
        .filter(|row| row.len() > 7 && row[3] == UNIX_ACCEPTS_CONNECTIONS)
        .filter(|row| inodes.contains(&row[6]))
        .map(|row| Listener::Other(row[7..].join(" ")))
        .collect()
}

fn read_socket_inodes(pid: u32) -> HashSet<String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten();
    let read_inode = |descriptor: fs::DirEntry| {
        let target = fs::read_link(descriptor.path()).ok()?;
        let inode = target.to_str()?.strip_prefix("socket:[")?;
        Some(inode.strip_suffix(']')?.to_owned())
    };
    descriptors.flatten().filter_map(read_inode).collect()
}

/// The rows of a socket table of proc_net(5), split into columns.
fn read_table(pid: u32, table: &str) -> impl Iterator<Item = Vec<String>> + use<> {
    let file = File::open(format!("/proc/{pid}/net/{table}")).into_iter();
    let lines = file.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.skip(1).map(|line| {
        let line = String::from_utf8_lossy(&line);
        line.split_whitespace().map(str::to_owned).collect()
    })
}

/// Parses `HOST:PORT` in hexadecimal, where `HOST` is 32-bit words in the host's byte order.
fn parse_tcp_address(address: &str) -> Option<Listener> {
    let (host, port) = address.split_once(':')?;
    let mut octets = hex::decode(host).ok()?;
    if cfg!(target_endian = "little") {
        octets.chunks_mut(4).for_each(<[u8]>::reverse);
    }
    let ip = match <[u8; 4]>::try_from(&*octets) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?),
    };
    let port = u16::from_str_radix(port, 16).ok()?;
    Some(Listener::from_host(&ip.to_string(), port))
}
