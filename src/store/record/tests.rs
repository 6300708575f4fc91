use super::*;

/// On both sides of each change of layout.
fn length(random: &mut fastrand::Rng) -> usize {
    let near = if random.u8(..100) == 0 { 65_500 } else { [0, 0, 0, 230, 480][random.usize(..5)] };
    near + random.usize(..60)
}

#[test]
fn the_word_and_the_value_change_without_disturbing_the_rest() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2_000 {
        let (key, mut value, mut word) = (vec![b'k'; length(&mut random)], vec![7; length(&mut random)], 0);
        let mut record = Record::packed(Kind::List, &key, &value, 3);
        for _ in 0..8 {
            let before = random.bool().then(|| (record.clone(), value.clone(), word));
            if random.bool() {
                word = [0, 1, (1 << 48) - 1, 1 << 48, u64::MAX][random.usize(..5)];
                record.set_word(word);
            } else {
                let (start, len, byte) = (random.usize(..=value.len()), length(&mut random), random.u8(..));
                let range = start..random.usize(start..=value.len());
                record.resize(range.clone(), len, 3).fill(byte);
                value.splice(range, vec![byte; len]);
            }
            assert_eq!((record.key(), record.value(), record.word()), (&key[..], &value[..], word));
            assert_eq!((record.kind(), record.count()), (Kind::List, 3));
            before.inspect(|(clone, value, word)| assert_eq!((clone.value(), clone.word()), (&value[..], *word)));
        }
    }
}
