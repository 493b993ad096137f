//! Python modules that are imported only when first needed, so that `import tidegate` is fast.

use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

pub static ASYNCIO: LazyModule = LazyModule::new("tidegate._asyncio");
pub static GEVENT: LazyModule = LazyModule::new("tidegate._gevent");
pub static RECORDS: LazyModule = LazyModule::new("tidegate._records");
pub static ROLE: LazyModule = LazyModule::new("tidegate._role");
pub static TIME: LazyModule = LazyModule::new("time");
static SYS: LazyModule = LazyModule::new("sys");

pub struct LazyModule {
    name: &'static str,
    module: OnceLock<Py<PyModule>>,
}

impl LazyModule {
    const fn new(name: &'static str) -> Self {
        let module = OnceLock::new();
        Self { name, module }
    }

    pub fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyModule>> {
        if let Some(module) = self.module.get() {
            return Ok(module.bind(py));
        }
        // An import lets other threads run, or fork, so it must not happen inside the cell.
        let module = import(py, self.name)?.unbind();
        Ok(self.module.get_or_init(|| module).bind(py))
    }
}

/// Imports the module called `name`, while a fork in another thread waits.
pub fn import<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyModule>> {
    let module = py
        .import("tidegate._imports")?
        .call_method1("import_module", (name,))?;
    Ok(module.cast_into()?)
}

/// The module called `name`, if the application has imported it.
pub fn get_imported<'py>(name: &Bound<'py, PyString>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let py = name.py();
    let modules = SYS.get(py)?.getattr(pyo3::intern!(py, "modules"))?;
    modules.cast::<PyDict>()?.get_item(name)
}
