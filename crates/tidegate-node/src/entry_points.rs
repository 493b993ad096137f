//! Raw entry points for the functions that every request calls. Each has the signature and the
//! body of the `#[napi]` function of the same name, which provides its declaration.

use napi::bindgen_prelude::Object;
use napi::{Env, Result};
use napi_derive::napi;

use crate::http::stage::{check_stage, set_input};
use crate::limiter::{check, hit, peek, settle};
use crate::raw::entry_point;

#[napi(
    catch_unwind,
    ts_return_type = "Pick<typeof import('./addon.js'), 'check' | 'hit' | 'peek' | 'settle' | 'setInput' | 'checkStage'>"
)]
pub fn create_entry_points(env: &Env) -> Result<Object<'_>> {
    let mut functions = Object::new(env)?;
    functions.set("peek", entry_point!(env, peek(0, 1; 2, 3, 4))?)?;
    functions.set("settle", entry_point!(env, settle(0, 1; 2, 3, 4))?)?;
    functions.set("check", entry_point!(env, check(0, 1; 2, 3, 4))?)?;
    functions.set("hit", entry_point!(env, hit(0, 1; 2, 3, 4))?)?;
    functions.set("setInput", entry_point!(env, set_input(0, 1, 2; 3, 4, 5))?)?;
    functions.set(
        "checkStage",
        entry_point!(env, check_stage(0; 1, 2, 3, 4, 5, 6))?,
    )?;
    Ok(functions)
}
