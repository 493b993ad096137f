//! The directory in which each application's long-lived state is saved.

use std::path::PathBuf;
use std::{env, fs};

use etcetera::BaseStrategy;

use super::read_variable;

/// The directory may hold other programs' files, so only those with this suffix are touched.
const SUFFIX: &str = ".tidegate";

/// `None` if no variable names a directory and the user has no home.
fn find_directory() -> Option<PathBuf> {
    if let Some(directory) = read_variable("TIDEGATE_STATE_DIRECTORY") {
        return std::path::absolute(directory).ok();
    }
    // systemd joins several `StateDirectory=` values as it would a search path.
    let systemd_directories = read_variable("STATE_DIRECTORY");
    let parent = systemd_directories.and_then(|paths| env::split_paths(&paths).next());
    Some(parent.or_else(find_user_directory)?.join("tidegate"))
}

fn find_user_directory() -> Option<PathBuf> {
    let user = etcetera::choose_base_strategy().ok()?;
    // Windows has no state directory; its cache directory is `%LOCALAPPDATA%`.
    Some(user.state_dir().unwrap_or_else(|| user.cache_dir()))
}

/// The path of the state file of `identity`, which need not exist.
pub(super) fn get_state_file(identity: &str) -> Option<PathBuf> {
    Some(find_directory()?.join(format!("{identity}{SUFFIX}")))
}

/// The identity and the path of each state file.
pub(super) fn list_state_files() -> Vec<(String, PathBuf)> {
    let entries = find_directory().and_then(|directory| fs::read_dir(directory).ok());
    let parse_entry = |entry: fs::DirEntry| {
        let identity = entry.file_name().to_str()?.strip_suffix(SUFFIX)?.to_owned();
        Some((identity, entry.path()))
    };
    let entries = entries.into_iter().flatten().flatten();
    entries.filter_map(parse_entry).collect()
}
