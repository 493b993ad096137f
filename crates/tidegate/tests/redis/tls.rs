//! Certificate verification, and the TLS options of a URL.

use std::process::Command;

use tempfile::TempDir;

use crate::deployments::Cluster;
use crate::server::{Server, find_free_port};
use crate::support::*;

/// The authorities `ca` and `other-ca`, and certificates for localhost: `signed` by `ca`, `unnamed`
/// (the same with no subjectAltName), `self-signed`, and `self-signed-unnamed`.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn create() -> Self {
        let directory = TempDir::new().unwrap();
        let name = "-addext subjectAltName=DNS:localhost";
        let issuer = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        for (file, arguments) in [
            ("ca", "-subj /CN=authority".into()),
            ("other-ca", "-subj /CN=other".into()),
            ("signed", format!("-subj /CN=localhost {issuer} {name}")),
            ("unnamed", format!("-subj /CN=localhost {issuer}")),
            ("self-signed", format!("-subj /CN=localhost {name}")),
            ("self-signed-unnamed", "-subj /CN=localhost".into()),
        ] {
            let arguments = format!(
                "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                 -keyout {file}.key -out {file}.pem {arguments}"
            );
            let mut command = Command::new("openssl");
            let output = command
                .args(arguments.split(' '))
                .current_dir(&directory)
                .output();
            assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        }
        Self(directory)
    }

    pub fn get_path(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.0.path().display())
    }

    fn format_settings(&self, name: &str, tls_port: u16) -> String {
        let (certificate, authority) = (self.get_path(name), self.get_path("ca"));
        let key = certificate.replace(".pem", ".key");
        format!(
            "tls-port {tls_port}\ntls-cert-file {certificate}\ntls-key-file {key}\n\
             tls-ca-cert-file {authority}\ntls-auth-clients no"
        )
    }

    /// A server that presents the certificate `name`, and its TLS port.
    pub fn start_server(&self, name: &str, settings: &str) -> (Server, u16) {
        let tls_port = find_free_port();
        let tls_settings = self.format_settings(name, tls_port);
        let server = Server::with(REDIS, |_, _| {
            format!("{settings}\n{tls_settings}").trim().into()
        });
        (server, tls_port)
    }
}

#[track_caller]
fn assert_connects(url: &str) {
    let key = fastrand::u64(..).to_string();
    assert_eq!(
        count_admitted(&build_strict_limiter(url, "2/hour"), &key, 3),
        2
    );
}

#[track_caller]
fn get_refusal(url: &str) -> String {
    let error = build_fallback_limiter(url, "1/s")
        .hit("key")
        .expect_err(url);
    assert_eq!(error.code(), "store_refused");
    error.to_string()
}

#[test]
fn the_authority_and_the_host_are_verified_and_no_error_advises_a_given_option() {
    let certificates = Certificates::create();
    let (_server, port) = certificates.start_server("signed", "");
    let [authority, other] = ["ca", "other-ca"].map(|name| certificates.get_path(name));
    let pem = std::fs::read_to_string(&authority)
        .unwrap()
        .replace('\n', "%0A");
    let directory = certificates.0.path().display();
    for url in [
        format!("rediss://localhost:{port}?ca_file={authority}"),
        format!("rediss://localhost:{port}?ssl_ca_certs={authority}&ssl_cert_reqs=CERT_REQUIRED"),
        format!("rediss://localhost:{port}?ssl_ca_path={directory}&ssl_min_version=772"),
        format!("redis://localhost:{port}?ssl_ca_data={pem}&ssl=true"),
        format!("rediss://127.0.0.1:{port}?ca_file={authority}&ssl_check_hostname=false"),
    ] {
        assert_connects(&url);
    }
    assert!(get_refusal(&format!("rediss://localhost:{port}")).contains("add ?ca_file="));
    for (url, cause) in [
        (
            format!("127.0.0.1:{port}?ca_file={authority}"),
            "one of its names",
        ),
        (format!("localhost:{port}?ca_file={other}"), "issued it"),
        (
            format!("localhost:{port}?ca_file={other}&ssl_check_hostname=false"),
            "issued it",
        ),
    ] {
        let message = get_refusal(&format!("rediss://{url}"));
        assert!(
            message.contains(cause) && !message.contains("ca_file"),
            "{message}"
        );
    }
    let (_server, port) = certificates.start_server("unnamed", "");
    let message = get_refusal(&format!("rediss://localhost:{port}?ca_file={authority}"));
    assert!(message.contains("subjectAltName"), "{message}");
}

#[test]
fn a_self_signed_certificate_is_accepted_only_as_its_own_ca_file() {
    let certificates = Certificates::create();
    for (name, other) in [
        ("self-signed", "self-signed-unnamed"),
        ("self-signed-unnamed", "self-signed"),
    ] {
        let (_server, port) = certificates.start_server(name, "");
        let format_url = |host, name| {
            format!(
                "rediss://{host}:{port}?ca_file={}",
                certificates.get_path(name)
            )
        };
        assert_connects(&format_url("localhost", name));
        assert!(get_refusal(&format_url("localhost", other)).contains("invalid peer certificate"));
        assert!(get_refusal(&format!("rediss://localhost:{port}")).contains("add ?ca_file="));
        if name == "self-signed" {
            assert!(get_refusal(&format_url("127.0.0.1", name)).contains("not valid for name"));
        }
    }
}

#[test]
fn ssl_cert_reqs_none_accepts_any_certificate_with_one_warning() {
    record_log();
    let certificates = Certificates::create();
    let (_server, port) = certificates.start_server("self-signed", "");
    let url = format!("rediss://127.0.0.1:{port}?ssl_cert_reqs=none");
    let limiters = [(); 2].map(|()| build_strict_limiter(&url, "3/hour"));
    assert_eq!(
        limiters.each_ref().map(|it| count_admitted(it, "key", 2)),
        [2, 1]
    );
    assert_eq!(
        count_log_lines(&format!(":{port} has ssl_cert_reqs=none")),
        1
    );
}

#[test]
fn a_client_certificate_is_presented() {
    let certificates = Certificates::create();
    let (server, port) = certificates.start_server("signed", "");
    server.run("CONFIG SET tls-auth-clients yes");
    let url = format!(
        "rediss://localhost:{port}?ca_file={}",
        certificates.get_path("ca")
    );
    assert!(build_strict_limiter(&url, "3/hour").hit("key").is_err());
    let certificate = certificates.get_path("signed");
    let key = certificate.replace(".pem", ".key");
    assert_connects(&format!("{url}&cert_file={certificate}&key_file={key}"));
}

#[test]
fn nodes_that_announce_an_ip_address_are_verified_against_the_urls_host() {
    let certificates = Certificates::create();
    let option = format!("?ca_file={}", certificates.get_path("ca"));
    let port = find_free_port();
    let settings = certificates.format_settings("signed", port);
    let settings = format!("{settings}\ntls-cluster yes\ncluster-announce-ip 127.0.0.1");
    let _cluster = Cluster::with_one_node(VALKEY, &settings);
    assert_connects(&format!("rediss+cluster://localhost:{port}{option}"));
    let message = get_refusal(&format!("rediss+cluster://127.0.0.1:{port}{option}"));
    assert!(message.contains("not valid for name"), "{message}");

    for (name, is_valid) in [("signed", true), ("unnamed", false)] {
        let (_primary, port) = certificates.start_server(name, "");
        let settings = format!("sentinel monitor limits 127.0.0.1 {port} 1\ntls-replication yes");
        let (_sentinel, port) = certificates.start_server("signed", &settings);
        let url = format!("rediss+sentinel://localhost:{port}/limits{option}");
        match is_valid {
            true => assert_connects(&url),
            false => assert!(get_refusal(&url).contains("not valid for name")),
        }
    }
}
