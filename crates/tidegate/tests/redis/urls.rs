use crate::server::Server;
use crate::support::*;

fn get_error_message(url: &str) -> String {
    let error = builder(url, "1/s").build().expect_err(url);
    assert_eq!(error.code(), "invalid_store", "{url}");
    error.to_string()
}

#[test]
fn every_spelling_of_a_server_reaches_the_same_count() {
    let server = Server::with(REDIS, |_, directory| {
        format!("unixsocket {directory}/redis.sock")
    });
    server.run("ACL SETUSER app on >secret ~* +@all");
    let (port, directory) = (server.port, server.directory.path().display());
    let urls = [
        format!("redis://127.0.0.1:{port}/2"),
        format!("  REDIS://LocalHost:{port}/2/\n"),
        format!("valkey://default:@127.0.0.1:{port}?DB=2&clock=Server&"),
        format!("redis://127.0.0.1:{port}/2?clock=client&prefix=tidegate%3A"),
        format!("redis+unix://{directory}/redis.sock?db=2"),
        format!("valkey+unix://{directory}/redis%2Esock?db=2"),
        // redis-py, django-redis, limits and ioredis.
        format!("unix://{directory}/redis.sock?db=2&socket_timeout=5&max_connections=50"),
        format!("unix://app@{directory}/redis.sock?db=2&password=secret"),
        format!("redis://localhost:{port}/2?health_check_interval=30&protocol=3&ssl=False"),
        format!("async+redis://localhost:{port}/2?stream_timeout=1"),
        format!("async+redis+unix://{directory}/redis.sock?db=2"),
        format!("redis://localhost:{port}/2?family=0&connectTimeout=1000&maxRetriesPerRequest=3"),
        format!("redis://localhost:{port}/2?family=4&prefix=gate:&keyPrefix=tide"),
    ];
    let remaining = urls.map(|url| {
        build_strict_limiter(&url, "13/hour")
            .hit("key")
            .unwrap()
            .remaining()
    });
    assert!(remaining.into_iter().eq((0..13).rev()), "{remaining:?}");
    assert_eq!(server.get_info_value("db2:keys="), 1);

    let ipv6_only = build_strict_limiter(&format!("{}?family=6", server.url()), "1/s");
    assert_eq!(
        ipv6_only.hit("key").unwrap_err().code(),
        "store_unavailable"
    );
}

#[test]
fn a_bad_url_is_refused_with_the_fix() {
    for (url, fix) in [
        ("redis://", "write redis://localhost"),
        ("redis+socket://host", "redis+unix://"),
        ("rediss+unix:///redis.sock", "unknown scheme"),
        ("redis+unix://redis.sock", "redis+unix:///path"),
        ("redis://host:65536", "HOST:PORT"),
        ("redis://one,two", "redis+cluster://"),
        ("redis://host/first", "db is \"first\""),
        ("redis://host/-1", "such as 0"),
        ("redis+cluster://host/1", "?prefix="),
        ("redis+sentinel://one,two", "name the service"),
        ("redis://host?timeuot=1", "unknown option \"timeuot\""),
        ("rediss://host?ssl_cert=x", "unknown option \"ssl_cert\""),
        ("redis://host?family=5", "write 4, 6"),
        ("rediss://host?ssl=false", "contradicts"),
        ("unix:///redis.sock?ssl=true", "has no TLS"),
        ("redis://host?ssl_cert_reqs=none", "write rediss://"),
        ("rediss://host?ssl_cert_reqs=", "\"required\" or \"none\""),
        (
            "rediss://host?ssl_check_hostname=never",
            "\"true\" or \"false\"",
        ),
        ("rediss://host?ssl_validate_ocsp=true", "not supported"),
        ("rediss://host?ssl_ca_data=text", "no PEM certificate"),
        ("redis://host?clock=wall", "\"server\" or \"client\""),
        ("redis://host?prefix=a%0Ab", "control character"),
        ("redis://host?ca_file=ca.pem", "write rediss://"),
        ("redis://host?sentinel_password=x", "redis+sentinel://"),
        (
            "rediss://host?ca_file=/no/such.pem",
            "\"/no/such.pem\" cannot be read",
        ),
        ("rediss://host?key_file=key.pem", "needs cert_file"),
    ] {
        let message = get_error_message(url);
        assert!(message.contains(fix), "{url}: {message}");
    }
}

#[test]
fn a_mistyped_password_is_never_shown() {
    for url in [
        "redis://hunter2@host",
        "redis://:hunter2",
        "redis://user:hunter2",
        "redis://user:12/hunter2@host",
        "redis://user:12?hunter2@host",
        "redis://user:12#hunter2@host",
        "redis://user:hunter2%ff@host",
        "redis://:hunter2@host/first",
        "redis://host?password=a&hunter2",
        "redis+sentinel://user:12/hunter2@host/limits",
        "redis+tls://:hunter2@host",
        "rediss://host?ssl_password=hunter2",
        "unix://hunter2@/redis.sock",
    ] {
        assert!(!get_error_message(url).contains("hunter2"), "{url}");
    }
}

#[test]
fn no_url_makes_the_parser_panic() {
    let schemes = [
        "redis",
        "valkey+unix",
        "redis+sentinel",
        "redis+cluster",
        "redis+",
    ];
    let pieces = [
        ":", "@", "/", "?", "#", "&", "=", ",", "%", "[", "]", "::1", "é", "\0", " ", "h", "7",
        "db", "prefix",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..3_000 {
        let rest: String = (0..rng.u8(..7))
            .map(|_| rng.choice(pieces).unwrap())
            .collect();
        let url = format!("{}://{rest}", rng.choice(schemes).unwrap());
        match builder(&url, "1/s").build() {
            Ok(_) => accepted += 1,
            Err(error) => assert_eq!(error.code(), "invalid_store"),
        }
    }
    assert!(accepted > 0);
}
