//! An authenticated, multiplexed connection to one server. It never reconnects or resends.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo, Value};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::error::{RedisError, format_server_error};
use super::target::{Address, Credentials, Target};
#[cfg(feature = "tls")]
use super::tls::Tls;
use crate::error::Result;

/// Shorter than the idle timeouts of common firewalls and load balancers.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// Long enough for the system resolver to try a second name server.
const DNS_TIMEOUT: Duration = Duration::from_secs(15);
/// A connection that is lost at this age or less, before any batch succeeded, was rejected.
const REJECTION_WINDOW: Duration = Duration::from_secs(1);

/// Opens connections to `target`. It holds no lock or socket, so it is valid after a fork.
pub struct Connector {
    pub target: Target,
    /// Whether a script call has ever succeeded with these settings.
    pub has_succeeded: AtomicBool,
    /// Whether a script's keys must share a slot: on a Cluster, or after a `CROSSSLOT` reply.
    pub enforces_slots: AtomicBool,
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
}

impl Connector {
    pub fn new(target: &Target) -> Result<Self> {
        #[cfg(not(feature = "tls"))]
        if target.tls.is_some() {
            return Err(super::target::invalid_url_error(
                "this build of tidegate has no TLS; enable its \"tls\" feature",
            ));
        }
        Ok(Self {
            target: target.clone(),
            has_succeeded: AtomicBool::new(false),
            enforces_slots: target.is_cluster().into(),
            #[cfg(feature = "tls")]
            tls: (target.tls.as_ref())
                .map(|options| Tls::load(options, &target.addresses))
                .transpose()?,
        })
    }

    /// `step_timeout` applies separately to TCP, to TLS and to authentication.
    pub(super) async fn connect(
        &self,
        address: &Address,
        credentials: &Credentials,
        step_timeout: Duration,
    ) -> Result<Connection, RedisError> {
        let connection = match address {
            Address::Tcp(host, port) => {
                let stream = connect_tcp(host, *port, self.target.ip_version, step_timeout).await?;
                timeout(step_timeout, self.wrap_tcp(host, stream)).await??
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                let stream = timeout(step_timeout, tokio::net::UnixStream::connect(path));
                Connection::new(stream.await??).await?
            }
            #[cfg(not(unix))]
            Address::Unix(_) => {
                let cause = "this platform has no Unix sockets; write redis://HOST";
                return Err(RedisError::Misconfigured(cause.into()));
            }
        };
        timeout(step_timeout, connection.authenticate(credentials)).await??;
        Ok(connection)
    }

    async fn wrap_tcp(&self, _host: &str, stream: TcpStream) -> Result<Connection, RedisError> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return Connection::new(tls.connect(_host, stream).await?).await;
        }
        Connection::new(stream).await
    }
}

pub(super) struct Connection {
    multiplexer: MultiplexedConnection,
    /// Owns the socket.
    driver: JoinHandle<()>,
    opened_at: Instant,
    pub has_sent_source: AtomicBool,
    pub has_replied: AtomicBool,
}

impl Connection {
    async fn new(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Self, RedisError> {
        // `CLIENT SETINFO` would cost a round trip, and is outside the minimal ACL.
        let info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (multiplexer, driver) =
            MultiplexedConnection::new_with_config(&info, stream, config).await?;
        Ok(Self {
            multiplexer,
            driver: tokio::spawn(driver),
            opened_at: Instant::now(),
            has_sent_source: false.into(),
            has_replied: false.into(),
        })
    }

    /// The `redis` crate's own handshake discards the replies that tell a wrong password from an
    /// outage.
    async fn authenticate(&self, credentials: &Credentials) -> Result<(), RedisError> {
        let mut pipeline = Pipeline::new();
        let sends_auth = credentials.username.is_some() || credentials.password.is_some();
        if sends_auth {
            let password = credentials.password.as_deref().unwrap_or_default();
            pipeline
                .cmd("AUTH")
                .arg(&credentials.username)
                .arg(password);
        }
        if credentials.database != 0 {
            pipeline.cmd("SELECT").arg(credentials.database);
        }
        // Without a password that it requires, a server drops the connection at a long command.
        let sends_ping = pipeline.is_empty();
        if sends_ping {
            pipeline.cmd("PING");
        }
        for (index, reply) in self.send(&pipeline).await?.iter().enumerate() {
            match reply {
                Value::ServerError(error) if sends_auth && index == 0 => {
                    return Err(RedisError::from_auth_error(error));
                }
                // `PING` is outside the minimal ACL, and a proxy may not have it.
                Value::ServerError(error)
                    if sends_ping
                        && (error.code() == "NOPERM"
                            || format_server_error(error).contains("unknown command")) => {}
                Value::ServerError(error) => return Err(RedisError::from_server_error(error)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns one reply for each command of `pipeline`, error replies among them.
    pub async fn send(&self, pipeline: &Pipeline) -> Result<Vec<Value>, RedisError> {
        let mut multiplexer = self.multiplexer.clone();
        let replies = multiplexer.send_packed_commands(pipeline, 0, pipeline.len());
        Ok(replies.await?)
    }

    pub async fn query(&self, command: &Cmd, reply_timeout: Duration) -> Result<Value, RedisError> {
        let mut multiplexer = self.multiplexer.clone();
        match timeout(reply_timeout, multiplexer.send_packed_command(command)).await?? {
            Value::ServerError(error) => Err(RedisError::from_server_error(&error)),
            reply => Ok(reply),
        }
    }

    /// As of the runtime's last poll for I/O.
    pub fn is_closed(&self) -> bool {
        self.driver.is_finished()
    }

    /// Whether losing this connection now means that the server accepts none.
    pub fn is_unproven(&self) -> bool {
        !self.has_replied.load(Relaxed) && self.opened_at.elapsed() < REJECTION_WINDOW
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

async fn connect_tcp(
    host: &str,
    port: u16,
    ip_version: Option<u8>,
    step_timeout: Duration,
) -> io::Result<TcpStream> {
    // In a task of its own, because the lookup panics if no thread can be started for it.
    let lookup = tokio::spawn(lookup_host((host.to_owned(), port)));
    let mut addresses: Vec<SocketAddr> = timeout(DNS_TIMEOUT, lookup).await???.collect();
    addresses
        .retain(|address| ip_version.is_none_or(|version| address.is_ipv4() == (version == 4)));
    let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in &addresses {
        // An unresponsive address must not consume the whole timeout.
        let attempt_timeout = step_timeout / addresses.len().min(4) as u32;
        let attempt = timeout(attempt_timeout, TcpStream::connect(address)).await;
        result = attempt.unwrap_or_else(|elapsed| Err(elapsed.into()));
        if let Ok(stream) = &result {
            stream.set_nodelay(true)?;
            SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
            break;
        }
    }
    result
}
