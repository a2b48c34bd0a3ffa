//! The names of result codes.

use super::{Api, tables};

/// `ncclInProgress`. Back ends copy out-parameters after this result, as they do after 0.
pub const IN_PROGRESS: i32 = 7;
/// The result of an OpenCL call that returned a null handle, and was not asked why. OpenCL's own errors are negative.
pub const NULL_HANDLE: i32 = 1;

/// Every result code of `api` with its name, in ascending order.
pub fn results(api: Api) -> &'static [(i32, &'static str)] {
    tables::of(api).results
}

/// What the API's header calls the result `code`.
pub fn result_name(api: Api, code: i32) -> Option<&'static str> {
    let results = results(api);
    results.binary_search_by_key(&code, |&(code, _)| code).ok().map(|index| results[index].1)
}
