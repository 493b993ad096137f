use crate::deployments::SentinelDeployment;
use crate::server::{find_free_port, wait_until};
use crate::support::*;

#[test]
fn counts_survive_a_failover_while_the_old_primary_is_running() {
    let deployment = SentinelDeployment::new(REDIS, 1);
    let url = deployment
        .url()
        .replace("://", &format!("://127.0.0.1:{},", find_free_port()));
    let limiter = build_strict_limiter(&url, "10/hour");
    assert_eq!(count_admitted(&limiter, "key", 4), 4);
    wait_until("replication", || deployment.replica.keys().len() == 1);

    deployment.fail_over();
    deployment.wait_for_promotion();
    wait_until("calls to reach the new primary", || {
        limiter.peek("key").is_ok() && deployment.replica.count_script_calls() > 0
    });
    assert_eq!(count_admitted(&limiter, "key", 10), 6);
}

#[test]
fn sentinels_have_their_own_credentials_and_an_unknown_service_is_named() {
    let deployment = SentinelDeployment::new(VALKEY, 1);
    let error = build_fallback_limiter(&deployment.url().replace("limits", "other"), "1/s")
        .hit("key")
        .unwrap_err();
    assert!(
        error.to_string().contains("knows no service \"other\""),
        "{error}"
    );

    deployment.sentinels[0].run("ACL SETUSER default >watcher");
    assert_eq!(
        build_fallback_limiter(&deployment.url(), "1/s")
            .hit("key")
            .unwrap_err()
            .code(),
        "store_refused"
    );
    let limiter = build_strict_limiter(
        &format!("{}/3?sentinel_password=watcher", deployment.url()),
        "1/hour",
    );
    assert_eq!(count_admitted(&limiter, "key", 2), 1);
    assert_eq!(deployment.primary.get_info_value("db3:keys="), 1);
}
