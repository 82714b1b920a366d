#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| ucp_fuzz::wildcards::check(input));
