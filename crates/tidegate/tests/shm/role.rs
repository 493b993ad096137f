//! A test's thread as the worker of a server under test, so that `auto` chooses shared memory there.

use std::cell::RefCell;
use std::path::PathBuf;

use tidegate::binding::{Master, Role, detect_role_with};

thread_local!(static ROLE: RefCell<Role> = RefCell::default());

/// An application of one test's own. Its segment is removed when the test ends.
pub struct Application(String);

impl Application {
    pub fn on_this_thread() -> Self {
        let application = fastrand::u64(..).to_string();
        detect_role_with(|| Some(ROLE.with_borrow(Role::clone)));
        ROLE.set(Role {
            master: Some(Master {
                server: "test".into(),
                pid: std::process::id(),
                application: application.clone(),
            }),
            ..Role::default()
        });
        Self(application)
    }

    /// `None` until a store has made it.
    pub fn segment(&self) -> Option<PathBuf> {
        let ending = format!(".{}", &tidegate::key_id(&self.0)[..16]);
        let files = std::fs::read_dir("/dev/shm").unwrap().flatten();
        files
            .map(|file| file.path())
            .find(|path| path.to_string_lossy().ends_with(&ending))
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        ROLE.take();
        let _ = self.segment().map(std::fs::remove_file);
    }
}
