#![no_main]

libfuzzer_sys::fuzz_target!(|input: (u8, [&[u8]; 4], &[u8])| ucp_fuzz::replies::check(input));
