//! Whether a test runner started this process, directly or not.

use std::env;
use std::ffi::OsStr;
use std::path::Path;

use once_cell::race::OnceBool;

use super::procfs;

/// Set by pytest, Jest, Vitest, `node --test`, Mocha's parallel mode and cargo-nextest.
const RUNNER_VARIABLES: [&str; 7] = [
    "PYTEST_VERSION",
    "PYTEST_CURRENT_TEST",
    "JEST_WORKER_ID",
    "VITEST",
    "NODE_TEST_CONTEXT",
    "MOCHA_WORKER_ID",
    "NEXTEST",
];

/// `TIDEGATE_TESTING` if it is set; else `is_reported` by the binding, or what the environment and
/// the command lines show.
pub(super) fn is_under_test(is_reported: bool) -> bool {
    static HAS_RUNNER_COMMAND: OnceBool = OnceBool::new();
    let has_runner_command = || {
        let own_command = env::args_os().map(|word| word.to_string_lossy().into_owned());
        let mut commands =
            std::iter::once(own_command.collect()).chain(procfs::iter_ancestor_commands());
        commands.any(|command: Vec<_>| is_runner_command(&command))
    };
    if let Some(value) = super::read_variable("TIDEGATE_TESTING") {
        return !matches!(&*value.to_ascii_lowercase(), "0" | "false" | "no" | "off");
    }
    is_reported
        || (RUNNER_VARIABLES.iter()).any(|name| env::var_os(name).is_some())
        || env::var_os("NODE_ENV").is_some_and(|value| value == "test")
        || HAS_RUNNER_COMMAND.get_or_init(has_runner_command)
}

/// Recognises the runners that set no variable: `cargo test`, unittest, Django's, and Mocha.
fn is_runner_command(command: &[String]) -> bool {
    let Some((executable, arguments)) = command.split_first() else {
        return false;
    };
    let directory = Path::new(executable).parent().and_then(Path::to_str);
    let directory = get_stem(directory.unwrap_or_default());
    if directory == "deps" || directory.starts_with("rustdoctest") {
        return true;
    }
    // `python -m unittest` rewrites only `sys.argv`, so the interpreter's arguments are intact.
    let mut operands = arguments.iter().filter(|word| !word.starts_with('-'));
    let (script, subcommand) = (operands.next(), operands.next());
    let interpreter = get_stem(executable).to_ascii_lowercase();
    match script.map(|script| get_stem(script)) {
        Some("mocha" | "_mocha") => interpreter.starts_with("node"),
        Some("unittest") => interpreter.starts_with("python"),
        Some("manage" | "django" | "django-admin") => subcommand.is_some_and(|word| word == "test"),
        _ => false,
    }
}

fn get_stem(path: &str) -> &str {
    let stem = Path::new(path).file_stem();
    stem.and_then(OsStr::to_str).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::is_runner_command;

    #[test]
    fn only_a_test_runners_command_is_recognised() {
        for (command, expected) in [
            ("/app/target/debug/deps/shop-0123456789abcdef --quiet", true),
            ("python3.11 -u -m unittest discover", true),
            ("python manage.py test orders", true),
            ("python -m django test", true),
            ("node /app/node_modules/.bin/mocha", true),
            ("node /app/node_modules/mocha/bin/mocha.js test", true),
            ("/app/target/release/shop", false),
            ("python manage.py runserver", false),
            ("python manage.py send_report test", false),
            ("node app.js mocha", false),
            ("tmux -L mocha", false),
            ("", false),
        ] {
            let words: Vec<_> = command.split_whitespace().map(str::to_owned).collect();
            assert_eq!(is_runner_command(&words), expected, "{command}");
        }
    }
}
