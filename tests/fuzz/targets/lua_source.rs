#![no_main]

libfuzzer_sys::fuzz_target!(|source: &[u8]| {
    let line_ends = |text: &[u8]| text.iter().copied().filter(|byte| b"\r\n".contains(byte)).collect::<Vec<_>>();
    assert_eq!(line_ends(&moonwake::scripting::translate(source, &|| true)), line_ends(source));
    // This runs the patched parser.
    moonwake::scripting::Extension::first_in(source);
});
