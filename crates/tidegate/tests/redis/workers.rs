//! The local fallback in a server's worker, where it is shared memory.
#![cfg(target_os = "linux")]

#[path = "../shm/role.rs"]
mod role;

use role::Application;

use crate::server::{Server, wait_until};
use crate::support::*;

#[test]
fn in_an_outage_limiters_share_only_what_they_share_in_redis() {
    let _application = Application::on_this_thread();
    let mut servers = [(); 2].map(|()| Server::new(REDIS));
    servers.iter_mut().for_each(Server::kill);
    let [url, other] = servers.each_ref().map(Server::url);
    let admits = |url: &str| count_admitted(&build_fallback_limiter(url, "3/hour"), "key", 5);
    for distinct_url in [
        &url,
        &other,
        &format!("{url}/1"),
        &format!("{url}?prefix=a"),
    ] {
        assert_eq!(admits(distinct_url), 3, "{distinct_url}");
    }
    assert_eq!(admits(&url.replace("//", "//user:password@")), 0);
}

#[test]
fn a_reset_in_redis_does_not_affect_an_auto_limiter_of_the_same_name() {
    let application = Application::on_this_thread();
    let (server, auto_limiter) = (Server::new(REDIS), build_fallback_limiter("auto", "3/hour"));
    assert_eq!(count_admitted(&auto_limiter, "key", 5), 3);
    assert!(application.segment().is_some());
    build_strict_limiter(&server.url(), "3/hour")
        .reset("key")
        .unwrap();
    assert_eq!(count_admitted(&auto_limiter, "key", 5), 0);
}

#[test]
fn a_worker_does_not_admit_what_another_has_yet_to_replay() {
    let _application = Application::on_this_thread();
    let server = Server::new(REDIS);
    server.run("ACL SETUSER isolated on >password ~* +@all");
    let isolated_url = server.url().replace("//", "//isolated:password@");
    let [isolated, connected] =
        [isolated_url, server.url()].map(|url| build_fallback_limiter(&url, "10/hour"));
    assert_eq!(count_admitted(&isolated, "key", 1), 1);
    assert_eq!(count_admitted(&connected, "key", 2), 2);
    server.run("ACL SETUSER isolated off");
    server.run("CLIENT KILL USER isolated");
    assert!((0..3).all(|_| isolated.peek("key").unwrap().is_degraded()));
    assert_eq!(count_admitted(&isolated, "key", 4), 4);
    // Longer than a mark lasts unless it is renewed.
    std::thread::sleep(std::time::Duration::from_millis(2_500));
    assert_eq!(count_admitted(&connected, "key", 10), 3);
    assert_eq!(count_admitted(&isolated, "key", 10), 0);
    server.run("ACL SETUSER isolated on");
    let observer = build_strict_limiter(&server.url(), "20/hour");
    wait_until("the replay", || {
        observer.peek("key").unwrap().remaining() == 10
    });
}
