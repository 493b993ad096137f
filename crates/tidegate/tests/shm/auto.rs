//! `auto` in a server's worker.

use std::fs;
use std::os::unix::fs::OpenOptionsExt;

use tidegate::StoreKind;

use crate::role::Application;
use crate::support::builder;

#[test]
fn other_containers_segments_stay_when_room_is_not_what_is_lacking() {
    let application = Application::on_this_thread();
    let chosen = || builder("auto", "a", "1/s").build().unwrap().stats().store;
    assert_eq!(chosen(), StoreKind::SharedMemory);
    let own = application.segment().unwrap();
    fs::write(&own, "damaged").unwrap();

    let (start, _) = own.to_str().unwrap().split_once('@').unwrap();
    let foreign = format!("{start}@1.1.1.{:x}", fastrand::u64(..));
    let mut options = fs::File::options();
    options.write(true).create_new(true).mode(0o600);
    options.open(&foreign).unwrap();
    let kind = chosen();
    let has_stayed = fs::remove_file(foreign).is_ok();
    assert_eq!((kind, has_stayed), (StoreKind::Memory, true));
}

#[test]
fn closing_leaves_it_working_in_a_worker_as_it_does_elsewhere() {
    let kind_after_closing = || {
        let limiter = builder("auto", "a", "1/hour").build().unwrap();
        assert!(limiter.hit("key").unwrap().is_allowed());
        limiter.close();
        assert!(!limiter.hit("key").unwrap().is_allowed());
        limiter.stats().store
    };
    assert_eq!(kind_after_closing(), StoreKind::Memory);
    let _application = Application::on_this_thread();
    assert_eq!(kind_after_closing(), StoreKind::SharedMemory);
}
