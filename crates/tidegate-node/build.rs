//! Sets the linker options of a Node addon, and where `napi-derive` writes its type definitions.

use std::env;
use std::path::PathBuf;

fn main() {
    napi_build::setup();
    // `OUT_DIR` is `PROFILE/build/PACKAGE/out`. `node/declare.mjs` reads the type definitions from
    // `PROFILE`, beside the library.
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let profile_directory = output_directory.join("../../..");
    println!(
        "cargo::rustc-env=NAPI_TYPE_DEF_TMP_FOLDER={}",
        profile_directory.display()
    );
}
