#![no_main]

use moonwake::rdb::payload::{dump_value, read_libraries, read_value};
use moonwake::rdb::{Reader, read_snapshot};
use moonwake::store::{Moment, Tracking};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = read_snapshot(&mut Reader::of_slice(input), 16, &Moment::loading(0, Tracking::Recency));
    // A checksum of zero is not checked, which lets changed payloads reach the decoders.
    let payload = [input, &[0; 8]].concat();
    let _ = read_libraries(&payload);
    if let Ok(record) = read_value(&payload, b"key") {
        assert_eq!(read_value(&dump_value(&record, moonwake::rdb::Dialect::Redis), b"key").expect("our own payload loads").kind(), record.kind());
    }
});
