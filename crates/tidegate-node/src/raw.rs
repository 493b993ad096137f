//! The only raw Node-API calls: the conversions and entry points that every request uses.
//!
//! `napi`'s `External` locks a process-wide registry on each access, its `String` allocates, and its
//! function wrapper tracks borrows in thread-local storage. The wrapper alone adds about 60% to `check`.

#![allow(unsafe_code, reason = "Node-API is a C interface")]

use std::any::TypeId;
use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::rc::Rc;
use std::slice;

use napi::bindgen_prelude::{Float64Array, FromNapiValue, ToNapiValue, Uint8Array, panic_to_error};
use napi::{Env, Error, JsError, Result, check_status, sys};

use crate::context::AddonContext;
use crate::options::encode_wtf8;

/// A value that moves into a JavaScript external, and is dropped when that is garbage-collected.
#[repr(C)]
pub struct NewHandle<T> {
    /// The first field, so that it can be read before `T` is known.
    type_id: TypeId,
    context: Rc<AddonContext>,
    size_hint: i64,
    value: T,
}

impl<T: 'static> NewHandle<T> {
    /// `size_hint` is the number of native bytes reported to the garbage collector.
    pub fn new(context: &Rc<AddonContext>, value: T, size_hint: i64) -> Self {
        Self {
            type_id: TypeId::of::<T>(),
            context: Rc::clone(context),
            size_hint,
            value,
        }
    }
}

unsafe extern "C" fn finalize_handle<T>(env: sys::napi_env, data: *mut c_void, _: *mut c_void) {
    // SAFETY: `data` is the box from `to_napi_value`, and Node finalizes it once.
    let handle = unsafe { Box::from_raw(data.cast::<NewHandle<T>>()) };
    // A finalizer has no caller to throw to, and the panic hook has printed the cause.
    let _ = Env::from_raw(env).adjust_external_memory(-handle.size_hint);
    let _ = catch_unwind(AssertUnwindSafe(|| drop(handle)));
}

impl<T> ToNapiValue for NewHandle<T> {
    unsafe fn to_napi_value(env: sys::napi_env, handle: Self) -> Result<sys::napi_value> {
        Env::from_raw(env).adjust_external_memory(handle.size_hint)?;
        let (data, mut external) = (Box::into_raw(Box::new(handle)).cast(), null_mut());
        let finalize = finalize_handle::<T>;
        // SAFETY: `finalize` matches the type of `data`.
        let status = unsafe {
            sys::napi_create_external(env, data, Some(finalize), null_mut(), &mut external)
        };
        check_status!(status).map(|()| external)
    }
}

/// An argument that borrows the value of a [`NewHandle`] for the duration of the call.
pub struct Handle<'call, T>(&'call NewHandle<T>, Env);

impl<T: 'static> FromNapiValue for Handle<'_, T> {
    unsafe fn from_napi_value(env: sys::napi_env, external: sys::napi_value) -> Result<Self> {
        Arguments(env, &[external], &mut []).get(0)
    }
}

impl<T> Handle<'_, T> {
    pub fn context(&self) -> &Rc<AddonContext> {
        &self.0.context
    }

    /// Calls `body` with the handle's context, and converts a core error to the package's classes.
    #[inline]
    pub fn run<R>(&self, body: impl FnOnce(&Rc<AddonContext>) -> tidegate::Result<R>) -> Result<R> {
        body(&self.0.context).map_err(|error| self.0.context.convert_error(&self.1, &error))
    }
}

impl<T> Deref for Handle<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

/// A string argument. An unpaired surrogate becomes U+FFFD.
pub struct Utf8<'call>(pub Cow<'call, str>);

/// A key argument: bytes, or a string as WTF-8, so that distinct strings are distinct keys, and
/// equal Python's.
pub struct Wtf8<'call>(pub Cow<'call, [u8]>);

impl FromNapiValue for Utf8<'_> {
    unsafe fn from_napi_value(env: sys::napi_env, string: sys::napi_value) -> Result<Self> {
        // SAFETY: the conversion has the caller's preconditions.
        unsafe { String::from_napi_value(env, string) }.map(|text| Self(text.into()))
    }
}

impl FromNapiValue for Wtf8<'_> {
    unsafe fn from_napi_value(env: sys::napi_env, string: sys::napi_value) -> Result<Self> {
        let (mut buffer, values) = ([MaybeUninit::uninit(); BUFFER_BYTES], [string]);
        let key: Wtf8 = Arguments(env, &values, &mut buffer).get(0)?;
        Ok(Self(key.0.into_owned().into()))
    }
}

/// Views `array` as cells, which JavaScript may write between native calls.
#[inline]
pub fn get_cells(array: &Float64Array) -> &[Cell<f64>] {
    // SAFETY: `array` keeps its buffer alive. The buffer is private to the package, so it is never
    // detached, and only this thread accesses it.
    unsafe { std::slice::from_raw_parts(array.as_ptr().cast(), array.len()) }
}

/// The size of the stack buffer that holds a call's strings.
const BUFFER_BYTES: usize = 512;

/// The arguments of a running call, and the unused part of its string buffer.
pub struct Arguments<'call>(
    sys::napi_env,
    &'call [sys::napi_value],
    &'call mut [MaybeUninit<u8>],
);

/// A type that [`Arguments`] converts without allocating. A value of another type gives `None`.
pub trait FromArgument<'call>: Sized {
    fn read(args: &mut Arguments<'call>, index: usize) -> Option<Self>;
}

impl<'call> Arguments<'call> {
    #[inline(always)]
    pub fn get<T: FromArgument<'call>>(&mut self, index: usize) -> Result<T> {
        T::read(self, index)
            .ok_or_else(|| Error::from_reason(format!("argument {index} has the wrong type")))
    }

    #[inline(always)]
    fn read_with<T>(
        &self,
        index: usize,
        mut output: T,
        get: unsafe fn(sys::napi_env, sys::napi_value, *mut T) -> sys::napi_status,
    ) -> Option<T> {
        // SAFETY: the value belongs to the running call, and `get` writes one `T`.
        let status = unsafe { get(self.0, *self.1.get(index)?, &mut output) };
        (status == sys::Status::napi_ok).then_some(output)
    }

    /// Converts through `napi`, for the rare strings that the buffer cannot represent.
    #[cold]
    fn convert<T: FromNapiValue>(&self, index: usize) -> Option<T> {
        // SAFETY: the value belongs to the running call.
        unsafe { T::from_napi_value(self.0, self.1[index]) }.ok()
    }
}

impl FromArgument<'_> for f64 {
    #[inline(always)]
    fn read(args: &mut Arguments, index: usize) -> Option<Self> {
        args.read_with(index, 0.0, sys::napi_get_value_double)
    }
}

impl FromArgument<'_> for bool {
    #[inline(always)]
    fn read(args: &mut Arguments, index: usize) -> Option<Self> {
        args.read_with(index, false, sys::napi_get_value_bool)
    }
}

impl<T: 'static> FromArgument<'_> for Handle<'_, T> {
    #[inline(always)]
    fn read(args: &mut Arguments, index: usize) -> Option<Self> {
        let data = args.read_with(index, null_mut(), sys::napi_get_value_external)?;
        // SAFETY: the package passes only its own externals, which all start with a `TypeId`, and
        // an argument is not collected during its call.
        unsafe {
            let has_type = *data.cast::<TypeId>() == TypeId::of::<T>();
            has_type.then(|| Self(&*data.cast(), Env::from_raw(args.0)))
        }
    }
}

impl<'call> FromArgument<'call> for Utf8<'call> {
    #[inline(always)]
    fn read(args: &mut Arguments<'call>, index: usize) -> Option<Self> {
        let (string, start, capacity) = (*args.1.get(index)?, args.2.as_mut_ptr(), args.2.len());
        let mut length = 0;
        // SAFETY: Node writes at most `capacity` bytes, of which `length` precede the NUL.
        let status = unsafe {
            sys::napi_get_value_string_utf8(args.0, string, start.cast(), capacity, &mut length)
        };
        if status != sys::Status::napi_ok {
            return None;
        }
        // Unless another 4-byte character and the NUL would have fitted, it may be truncated.
        if length + 5 > capacity {
            return args.convert(index);
        }
        let bytes = args.2.split_off_mut(..length)?;
        // SAFETY: Node has written `bytes`, as whole characters with no unpaired surrogate.
        let text = unsafe {
            str::from_utf8_unchecked(slice::from_raw_parts(bytes.as_ptr().cast(), length))
        };
        Some(Self(text.into()))
    }
}

impl<'call> FromArgument<'call> for Wtf8<'call> {
    #[inline(always)]
    fn read(args: &mut Arguments<'call>, index: usize) -> Option<Self> {
        let Some(Utf8(text)) = Utf8::read(args, index) else {
            let is_array = args.read_with(index, false, sys::napi_is_typedarray)?;
            let bytes: Uint8Array = is_array.then(|| args.convert(index))??;
            return Some(Self(bytes.to_vec().into()));
        };
        if !text.is_ascii() && text.contains(char::REPLACEMENT_CHARACTER) {
            return encode_wtf8(args.convert(index)?)
                .ok()
                .map(|bytes| Self(bytes.into()));
        }
        Some(Self(match text {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        }))
    }
}

/// Runs `body` on up to `N` arguments, and throws its error or panic.
///
/// # Safety
///
/// `env` and `info` must be those of the running native function.
#[inline(always)]
pub unsafe fn enter<const N: usize>(
    env: sys::napi_env,
    info: sys::napi_callback_info,
    body: impl FnOnce(&mut Arguments) -> Result<()>,
) -> sys::napi_value {
    let (mut values, mut count) = ([null_mut(); N], N);
    // SAFETY: Node writes at most `count` values, and then the number of arguments to `count`.
    unsafe {
        sys::napi_get_cb_info(
            env,
            info,
            &mut count,
            values.as_mut_ptr(),
            null_mut(),
            null_mut(),
        );
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let mut arguments = Arguments(env, &values[..count.min(N)], &mut buffer);
        let result = catch_unwind(AssertUnwindSafe(|| body(&mut arguments)));
        if let Err(error) = result.unwrap_or_else(|panic| Err(panic_to_error(panic))) {
            JsError::from(error).throw_into(env);
        }
    }
    null_mut()
}

/// Creates a JavaScript function that calls `$function` with the arguments at the `$required` indexes,
/// and then those at the `$optional` ones.
macro_rules! entry_point {
    ($env:expr, $function:ident($($required:literal),+; $($optional:literal),+)) => {{
        const COUNT: usize = [$($required,)+ $($optional),+].len();
        #[allow(unsafe_code, reason = "Node calls it through a C interface")]
        unsafe extern "C" fn callback(
            env: napi::sys::napi_env,
            info: napi::sys::napi_callback_info,
        ) -> napi::sys::napi_value {
            let body = |args: &mut $crate::raw::Arguments| {
                $function($(args.get($required)?,)+ $($crate::raw::FromArgument::read(args, $optional)),+)
            };
            // SAFETY: only Node calls this, with the running function's `env` and `info`.
            unsafe { $crate::raw::enter::<COUNT>(env, info, body) }
        }
        $env.create_function::<(), ()>(stringify!($function), callback)
    }};
}
pub(crate) use entry_point;
