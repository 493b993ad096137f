//! Passwords, ACLs and TLS.

use futures_util::future::join_all;
use tidegate::Call;
use tidegate::binding::Mode;

use crate::deployments::Cluster;
use crate::server::{Server, wait_until};
use crate::support::*;

const MANUAL: &str = include_str!("../../../../docs/redis.md");

fn read_documented_acl() -> &'static str {
    let line = MANUAL.lines().find_map(|line| line.strip_prefix("user "));
    line.unwrap()
}

fn add_credentials(url: &str, credentials: &str) -> String {
    url.replace("://", &format!("://{credentials}@"))
}

/// Calls every limiter method, on a log that creates pages and then deletes them.
fn call_every_method(url: &str, key: &str) -> tidegate::Result<()> {
    let limiter = build_strict_limiter(url, "100/minute; 5/s burst 100");
    let mut decision = limiter.hit(key)?;
    limiter.settle(key, &mut decision, 0)?;
    for now in (0..70).chain([3600 * SECOND]) {
        let _ = limiter.hit_with(key, at(4_000_000_000 * SECOND + now))?;
    }
    let _ = limiter.peek(key)?;
    limiter.reset(key)
}

#[test]
fn the_documented_acl_is_sufficient_and_minimal() {
    // Deployed ACLs were copied from this line, so no command can be added to it.
    assert!(
        read_documented_acl()
            .ends_with(" +eval +evalsha +time +hget +hset +hdel +del +pttl +pexpire")
    );
    for program in list_programs() {
        let server = Server::new(program);
        let url = add_credentials(&server.url(), "tidegate:PASSWORD");
        server.run(&format!("ACL SETUSER {}", read_documented_acl()));
        call_every_method(&url, "key").unwrap();

        // Without `TIME`, the store uses the client's clock.
        let commands = read_documented_acl().split(" +").skip(1);
        for command in commands.filter(|command| *command != "time") {
            server.run(&format!("ACL SETUSER {} -{command}", read_documented_acl()));
            server.run("SCRIPT FLUSH");
            let error = call_every_method(&url, command).expect_err(command);
            assert!(error.to_string().contains("ACL"), "{error}");
        }
        assert!(
            server
                .keys()
                .iter()
                .all(|key| server.query::<i64>(&format!("TTL {key}")) > 0)
        );
    }
}

#[test]
fn the_documented_additions_allow_a_database_clear_and_a_cluster() {
    let additions = ["+select", "+scan", "+cluster|slots +asking"];
    assert!(
        additions
            .iter()
            .all(|addition| MANUAL.contains(&addition.replace('|', "\\|")))
    );
    let server = Server::new(REDIS);
    server.run(&format!(
        "ACL SETUSER {} {} {}",
        read_documented_acl(),
        additions[0],
        additions[1]
    ));
    let store = open_store(&add_credentials(
        &format!("{}/1", server.url()),
        "tidegate:PASSWORD",
    ));
    let limit = Limit::with_defaults(&store, "test", "1/hour");
    store
        .decide(Mode::Hit, &[limit.check("key", 1)], None)
        .unwrap();
    store.clear(&limit.0).unwrap();
    assert_eq!(server.get_info_value("db1:keys="), 0);

    let cluster = Cluster::new(REDIS);
    for node in &cluster.nodes {
        node.run(&format!(
            "ACL SETUSER {} {}",
            read_documented_acl(),
            additions[2]
        ));
    }
    let (url, key) = (
        add_credentials(&cluster.url(), "tidegate:PASSWORD"),
        cluster.find_key_on_node(0),
    );
    cluster.move_slot(cluster.locate_key(&key).0, 0, 2, || {
        call_every_method(&url, &key).unwrap()
    });
}

#[test]
fn a_server_that_rejects_time_gets_the_clients_clock_and_one_warning() {
    record_log();
    for program in list_programs() {
        let server = Server::new(program);
        server.run("ACL SETUSER default -time");
        let count_warnings = || count_log_lines(&format!(":{} rejects TIME", server.port));
        let limiter = build_strict_limiter(&format!("{}?clock=client", server.url()), "3/hour");
        assert_eq!(
            (count_admitted(&limiter, "key", 1), count_warnings()),
            (1, 0)
        );
        let limiter = build_strict_limiter(&server.url(), "3/hour");
        let hits = block_on(join_all(
            (0..5).map(|_| limiter.hit_async("key", Call::new())),
        ));
        let admitted = hits
            .into_iter()
            .filter(|hit| hit.as_ref().unwrap().is_allowed());
        assert_eq!((admitted.count(), count_warnings()), (2, 1), "{program}");
    }
}

#[test]
fn wrong_credentials_raise_under_the_default_policy_and_are_never_shown() {
    record_log();
    list_programs()
        .into_iter()
        .for_each(assert_wrong_credentials_raise);
}

fn assert_wrong_credentials_raise(program: &str) {
    let server = Server::new(program);
    let get_error_message = |url: &str| {
        let limiter = build_fallback_limiter(url, "1/s");
        let errors = [
            limiter.hit("key"),
            block_on(limiter.hit_async("key", Call::new())),
        ]
        .map(Result::unwrap_err);
        assert_eq!(
            errors.each_ref().map(|error| error.code()),
            ["store_refused"; 2]
        );
        assert!(!format!("{errors:?} {limiter:?}").contains("hunter2"));
        errors[0].to_string()
    };
    assert!(get_error_message(&format!("{}/99", server.url())).contains("out of range"));
    assert!(
        get_error_message(&server.url().replace("redis:", "redis+cluster:"))
            .contains("cluster support disabled")
    );
    assert!(
        get_error_message(&add_credentials(&server.url(), ":hunter2")).contains("has no password")
    );
    server.run("CONFIG SET requirepass p@ss/w,rd+");
    assert!(
        get_error_message(&add_credentials(&server.url(), ":hunter2")).contains("user or password")
    );
    assert!(get_error_message(&server.url()).contains("NOAUTH"));
    assert_eq!(count_log_lines("hunter2"), 0);

    for url in [
        add_credentials(&server.url(), ":p@ss%2Fw,rd+"),
        format!("{}?password=p@ss/w,rd+", server.url()),
    ] {
        assert!(
            build_strict_limiter(&url, "5/s")
                .hit("key")
                .unwrap()
                .is_allowed()
        );
    }
}

#[test]
fn a_password_that_stops_working_is_an_outage() {
    let server = Server::new(REDIS);
    server.run("ACL SETUSER app on >first ~* +@all");
    let limiter = build_fallback_limiter(&add_credentials(&server.url(), "app:first"), "100/hour");
    assert!(!limiter.hit("key").unwrap().is_degraded());
    server.run("ACL SETUSER app resetpass >second");
    server.run("CLIENT KILL USER app");
    assert!(limiter.hit("key").unwrap().is_degraded());
    server.run("ACL SETUSER app >first");
    wait_until("recovery", || !limiter.peek("key").unwrap().is_degraded());
}
