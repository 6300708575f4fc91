use std::fs;
use std::time::Duration;

use proptest::prelude::*;

use super::*;

fn load(text: &str) -> Config {
    Config::from_text(text.as_bytes(), "test.conf").unwrap()
}

fn error_of(text: &str) -> String {
    Config::from_text(text.as_bytes(), "test.conf").err().expect("the text loaded").to_string()
}

fn value(config: &Config, name: &str) -> String {
    String::from_utf8(Setting::named(name.as_bytes()).unwrap().value(config)).unwrap()
}

fn changed(config: &Config, name: &str, value: &[u8]) -> Config {
    config.with_changes(&[[name.as_bytes(), value]], true).unwrap()
}

#[test]
fn every_default_is_valid_and_every_name_is_used_once() {
    let mut config = Config::default();
    for setting in Setting::all() {
        assert_eq!((setting.read)(&mut config, setting.default.as_bytes()), Ok(()), "{}", setting.name());
        let shown = setting.value(&config);
        assert_eq!(shown, setting.value(&Config::default()), "{}", setting.name());
        assert_eq!((setting.read)(&mut config, &shown), Ok(()), "{}", setting.name());
        for name in setting.names {
            assert!(std::ptr::eq(Setting::named(name.as_bytes()).unwrap(), setting), "{name}");
        }
    }
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let config =
        load("\u{feff}PORT 7000\r\n\r\n  # it's a comment\r\nMaxMemory 2GB\r\nrequirepass \"a b\"\r\nappendonly NO");
    assert_eq!((config.port, config.maxmemory, config.appendonly), (7000, 2 << 30, false));
    assert_eq!(config.requirepass.unwrap(), b"a b");
}

#[test]
fn a_comment_ends_at_a_lone_carriage_return() {
    assert_eq!(load("# Mine\rport 7000\r").port, 7000);
    assert!(error_of("# Mine\r\n\rport x").starts_with("test.conf:3:"));
}

#[test]
fn an_error_names_the_line_and_never_the_value() {
    assert_eq!(error_of("port 1\n\nprot 2"), "test.conf:3: unknown setting 'prot'");
    assert_eq!(error_of("port 65536"), "test.conf:1: 'port': argument must be between 0 and 65535 inclusive");
    assert_eq!(error_of("requirepass \"secret"), "test.conf:1: unbalanced quotes");
    assert!(!error_of("requirepass top secret").contains("secret"));
    assert!(error_of("maxmemory 99999999999999gb").ends_with("must be a memory value"));
    assert!(error_of("import-mode yes").contains("only \"no\" is supported"));
    assert!(error_of("p\0o\0r\0t\0").contains("UTF-16"));
}

#[test]
fn save_points_add_up_and_buffer_limits_merge() {
    assert_eq!(value(&load("save 900 1\nsave 60 5"), "save"), "900 1 60 5");
    assert_eq!(value(&load("save 900 1\nsave \"\"\nsave 60 5"), "save"), "60 5");
    let limits = load("client-output-buffer-limit normal 1k 2kb 3").client_output_buffer_limit;
    assert_eq!(limits.normal, BufferLimit { hard: 1000, soft: 2048, soft_time: Duration::from_secs(3) });
    assert_eq!(limits.pubsub.hard, 32 << 20);
}

#[test]
fn the_command_line_takes_every_form_that_redis_server_does() {
    let args = ["--port 7000", "--save", "--replicaof", "db 1", "--requirepass", "--odd", "--bind", "::1", "-10.0.0.1"];
    let config = Config::from_args(args).unwrap();
    assert_eq!((config.port, config.save.len()), (7000, 0));
    assert_eq!(value(&config, "slaveof"), "db 1");
    assert_eq!(value(&config, "requirepass"), "--odd");
    assert_eq!(value(&config, "bind"), "::1 -10.0.0.1");
}

#[test]
fn includes_are_read_in_place_and_may_not_loop() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("1.conf", "port 1\nhz 1"), ("2.conf", "port 2\ntimeout 2"), ("loop", "include loop")] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let config = load(&format!("dir {:?}\ninclude *.conf\ntimeout 3", folder.path()));
    assert_eq!(["port", "hz", "timeout"].map(|name| value(&config, name)), ["2", "1", "3"]);
    assert!(error_of(&format!("dir {:?}\ninclude loop", folder.path())).ends_with("loop includes itself"));
}

#[test]
fn rewriting_touches_only_what_changed() {
    let old = "# Memory\nmaxmemory 1gb\nlua-time-limit 1\n\n# Again\nbusy-reply-threshold 2";
    let config = changed(&changed(&load(old), "lua-time-limit", b"9"), "masterauth", b"a\nport 1");
    let new = config.rewritten(old.as_bytes(), "test.conf").unwrap();
    let expected = "# Memory\nmaxmemory 1gb\nbusy-reply-threshold 9\n\n# Again\n\
                    # Written by CONFIG REWRITE\nmasterauth \"a\\nport 1\"\n";
    assert_eq!(String::from_utf8_lossy(&new), expected);
    assert_eq!(config.rewritten(&new, "test.conf").unwrap(), new);
}

#[test]
fn rewriting_overrides_an_included_file() {
    let included = tempfile::NamedTempFile::new().unwrap();
    fs::write(&included, "timeout 5\nsave 1 1").unwrap();
    let old = format!("timeout 4\ninclude {:?}\n", included.path());
    let config = changed(&changed(&load(&old), "timeout", b"0"), "save", b"2 2");
    let reloaded = Config::from_text(&config.rewritten(old.as_bytes(), "test.conf").unwrap(), "test.conf").unwrap();
    assert_eq!(["timeout", "save"].map(|name| value(&reloaded, name)), ["0", "2 2"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

    #[test]
    fn any_value_survives_a_rewrite(bytes in prop::collection::vec(any::<u8>(), 0..24)) {
        let config = changed(&changed(&Config::default(), "masterauth", &bytes), "ignore-warnings", &bytes);
        let reloaded = Config::from_text(&config.rewritten(b"", "test.conf").unwrap(), "test.conf").unwrap();
        prop_assert_eq!(reloaded.matching(&[b"*"]), config.matching(&[b"*"]));
    }
}
