use tidegate::binding::http::{LimitOptions, Request};

use crate::support::*;

fn covers(pattern: &str, request: &Request) -> bool {
    let stage = stage([LimitOptions {
        paths: texts(&[pattern]),
        ..limit("1/hour")
    }]);
    send(&stage, request, &[]).decision().is_some()
}

#[track_caller]
fn assert_covers(pattern: &str, inside: &[&str], outside: &[&str]) {
    for path in inside {
        assert!(
            covers(pattern, &to(path)),
            "{pattern} should cover {path:?}"
        );
    }
    for path in outside {
        assert!(
            !covers(pattern, &to(path)),
            "{pattern} should not cover {path:?}"
        );
    }
}

#[test]
fn a_path_covers_every_spelling() {
    let spellings = [
        "/login",
        "/LOGIN",
        "/login/",
        "//login",
        "/login//",
        "/%6cogin",
        "/%4Cogin",
        "/login%2f",
        "/login?next=/a",
        "/login#a",
        "/login;a=b",
        "/./login",
        "/a/../login",
        "/a/%2e%2e/login",
        "/login%0A",
        "/login\n",
        "/login\\#",
        "http://example.com/login",
        "login",
    ];
    for pattern in ["/login", "login", " /Login/ "] {
        assert_covers(
            pattern,
            &spellings,
            &["/", "", "/logins", "/login/a", "/a/login", "/?/login/a"],
        );
    }
}

#[test]
fn a_final_star_covers_all_below_it() {
    let inside = [
        "/api",
        "/api/",
        "/API/a/b",
        "//api//a",
        "/%61pi/a",
        "/api/../a",
        "/api/%ff",
    ];
    for pattern in [
        "/api/*",
        "/api/**",
        "/api/*rest",
        "/api/{*rest}",
        "/api/<path:p>",
        "/api/{p:path}",
    ] {
        assert_covers(pattern, &inside, &["/", "/apis", "/a/api/b"]);
    }
    assert_covers("/api*", &["/api", "/apis/a"], &["/ap", "/apé"]);
    assert_covers("*", &["/", "/a/b", "*"], &[]);
}

#[test]
fn the_root_covers_only_itself() {
    assert_covers("/", &["/", "", "//", "/?a=b"], &["/a"]);
}

#[test]
fn a_parameter_covers_one_segment_however_it_is_written() {
    let inside = [
        "/users/7/posts",
        "/users/a%2Fb/posts",
        "/users//posts",
        "/users/a?b/posts",
    ];
    for parameter in ["*", ":id", "<int:id>", "{id}"] {
        let outside = ["/users/posts", "/users/7", "/users/7/8/posts"];
        assert_covers(&format!("/users/{parameter}/posts"), &inside, &outside);
    }
}

#[test]
fn letters_beyond_ascii_match_encoded_or_not() {
    assert_covers("/café", &["/café", "/CAFÉ", "/caf%C3%A9"], &["/cafe"]);
}

#[test]
fn a_pattern_may_name_the_mount_prefix_or_not() {
    for pattern in ["/login", "/v1/login"] {
        for path in ["/login", "/v1/login"] {
            assert!(
                covers(
                    pattern,
                    &Request {
                        mount: "/v1",
                        ..to(path)
                    }
                ),
                "{pattern} {path}"
            );
        }
    }
    assert!(!covers(
        "/v2/login",
        &Request {
            mount: "/v1",
            ..to("/login")
        }
    ));
}

#[test]
fn get_covers_head_in_any_letter_case() {
    let stage = stage([LimitOptions {
        methods: texts(&["get, Put"]),
        ..limit("9/hour")
    }]);
    let covered = |method| {
        send(&stage, &Request { method, ..to("/") }, &[])
            .decision()
            .is_some()
    };
    assert_eq!(
        ["GET", "HEAD", "put", "POST"].map(covered),
        [true, true, true, false]
    );
}

#[test]
fn a_limit_is_one_budget_over_all_its_paths() {
    let stage = stage([LimitOptions {
        paths: texts(&["/a/*", "/b"]),
        ..limit("3/hour")
    }]);
    assert_eq!(admitted(&stage, &to("/a/1"), &[]), 3);
    assert_eq!(admitted(&stage, &to("/a/2"), &[]), 0);
    assert_eq!(admitted(&stage, &to("/b"), &[]), 0);
}

#[test]
fn a_very_deep_path_is_read_to_its_end() {
    let down_and_up = format!("{}{}/login", "/a".repeat(9000), "/..".repeat(9000));
    let slashes = format!("{}login", "/".repeat(9000));
    assert_covers(
        "/login",
        &[&down_and_up, &slashes],
        &[&"/login/%20a".repeat(9000)],
    );
    let deepest = "/%61".repeat(32);
    assert_covers(&deepest, &[&deepest], &[&"/%61".repeat(33)]);
}

#[test]
fn no_mix_of_odd_characters_panics_or_escapes_a_prefix() {
    let pieces = [
        "/", "%", "%2f", "%ff", ".", "..", "\\", "?", "#", ";", "://", "é", "İ", "\n", "a",
    ];
    let stage = stage([LimitOptions {
        paths: texts(&["/é*", "/api/*"]),
        ..limit("1/hour")
    }]);
    let mut random = fastrand::Rng::with_seed(7);
    let mut noise =
        || String::from_iter((0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]));
    for _ in 0..2000 {
        let (mount, path) = (noise(), format!("/api/{}", noise()));
        send(&stage, &to(&mount), &[]);
        assert!(
            send(
                &stage,
                &Request {
                    mount: &mount,
                    ..to(&path)
                },
                &[]
            )
            .decision()
            .is_some(),
            "{path:?}"
        );
    }
}

#[test]
fn a_pattern_may_start_at_any_of_several_nested_mounts() {
    for path in ["/orders", "/%6Frders", "/eu/shop/api/orders"] {
        let request = Request {
            mount: "/eu/shop/api",
            ..to(path)
        };
        for pattern in [
            "/orders",
            "/api/orders",
            "/shop/api/*",
            "/eu/shop/api/orders",
        ] {
            assert!(covers(pattern, &request), "{pattern} {path}");
        }
        assert!(!covers("/shop/orders", &request));
    }
}
