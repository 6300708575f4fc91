#![no_main]

use moonwake::config::Config;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    // An include would read the machine's own files. An escape could spell the word.
    let names_a_file = |line: &[u8]| {
        let name = line.trim_ascii_start().split(u8::is_ascii_whitespace).next().unwrap_or_default();
        name.contains(&b'"') || name.contains(&b'\'') || line.windows(7).any(|it| it.eq_ignore_ascii_case(b"include"))
    };
    if text.split(|byte| *byte == b'\n').any(names_a_file) {
        return;
    }
    let Ok(config) = Config::from_text(text, "fuzz") else { return };
    for (settings, old) in [(&config, &b""[..]), (&Config::default(), text)] {
        let rewritten = settings.rewritten(old, "fuzz").expect("a file that loads can be rewritten");
        let reloaded = Config::from_text(&rewritten, "fuzz").expect("a rewritten file loads");
        assert_eq!(reloaded.matching(&[b"*"]), settings.matching(&[b"*"]));
    }
});
