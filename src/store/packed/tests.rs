use fastrand::Rng;

use super::*;
use crate::store::Kind;
use crate::text::parse_integer;

/// A text in or near one of the forms, which the same seed gives again.
pub fn text_of(seed: usize) -> Vec<u8> {
    let random = &mut Rng::with_seed(seed as u64);
    let draw =
        |random: &mut Rng, letters: &[u8], len| Vec::from_iter((0..len).map(|_| *random.choice(letters).unwrap()));
    let len = random.usize(..45);
    let mut text = match random.u8(..8) {
        0 | 1 => (random.i64(..) >> random.u8(..64)).to_string().into(),
        2 => random.i8(..).to_string().into(),
        3 => draw(random, b"0123456789:;<-./", len),
        4 => draw(random, b"0123456789abcdef", len & !3),
        5 => [8, 4, 4, 4, 12].map(|len| draw(random, b"0123456789abcdef", len)).join(&b'-'),
        6 => draw(random, b"az_09\0\xff", len),
        _ => random.u16(..).to_string().into(),
    };
    if !text.is_empty() && random.u8(..8) == 0 {
        let at = random.usize(..text.len());
        text[at] = random.u8(..);
    }
    let labels = ["", "", "", "user:", "user:", "f", "-", "twenty-one-characters", "a/rather/long/path/to/"];
    [random.choice(labels).unwrap().as_bytes(), &text].concat()
}

#[test]
fn every_text_reads_back_and_is_found_under_every_label() {
    let long = [63, 64, 255, 256, 65_535, 65_536].map(|len| vec![b'7'; len]);
    for start in (0..40_000).step_by(20) {
        let mut texts = Vec::from_iter((start..start + 20).map(text_of));
        texts.insert(9, long[start / 20 % long.len()].clone());
        let mut builder = SmallBuilder::default();
        builder.begin(PackingFlags::empty(), &[&texts[0]]);
        texts.iter().for_each(|text| builder.push_text(text, 0));
        let record = builder.finish(Kind::List, b"key", 1).unwrap();
        let rows = Small::rows(Some(&record), 1);
        assert!(rows.names().rev().map(|item| item.text().to_vec()).eq(texts.iter().rev().cloned()));
        for (item, text) in rows.names().zip(&texts) {
            assert_eq!((&item.with(<[u8]>::to_vec), item.integer()), (text, parse_integer(text)));
            let mut near = text.clone();
            near.get_mut(start % text.len().max(1)).into_iter().for_each(|byte| *byte ^= 1);
            for wanted in [text, &near] {
                let found = rows.find(&rows.code(wanted, 0)).map(|row| rows.index(row));
                assert_eq!(found, texts.iter().position(|other| other == wanted), "{}", wanted.escape_ascii());
            }
        }
    }
}

#[test]
fn numbers_and_ids_take_less_than_their_text() {
    for (text, size) in [
        ("7", 0),
        ("-300", 2),
        ("1800000000000", 6),
        ("21.375", 3),
        ("1800000000000-17", 8),
        ("507f1f77bcf86cd799439011", 12),
        ("f81d4fae-7dec-11d0-a765-00a0c91e6bf6", 16),
        ("user:1000", 2),
        ("user:000042", 3),
        ("user:ada", 3),
        ("plain", 5),
    ] {
        assert_eq!(Coded::new(text.as_bytes(), label_of(text.as_bytes())).size(), size, "{text}");
    }
}
