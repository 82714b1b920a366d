#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ucp_fuzz::bodies::check(input));
