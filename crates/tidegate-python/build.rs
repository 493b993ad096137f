//! Passes the linker arguments that a Python extension module needs.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
