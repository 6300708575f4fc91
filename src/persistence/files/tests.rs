//! The files' promises, on a simulated disk. The data is a set of keys, and each transaction adds two.

use std::collections::BTreeMap;
use std::sync::Arc;

use moonwake_resp::write_request;

use super::simulated::SimulatedDisk;
use super::*;
use crate::config::{Config, RdbDialect};
use crate::effects::Encoded;
use crate::engine::Engine;
use crate::rdb::Image;
use crate::store::{Moment, Record, Store, Str, Tracking, Type};

thread_local! {
    static ENGINE: Engine = Engine::new(Config::default(), std::iter::empty());
}

/// The keys that a transaction adds, and their value. Applying it twice would show.
fn writes(number: usize) -> [[Vec<u8>; 2]; 2] {
    ["a", "b"].map(|half| [format!("{half}{number}").into(), vec![b'x'; 1 + number * 37 % 700]])
}

fn transaction(number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_request(&mut bytes, &[b"MULTI"]);
    writes(number).iter().for_each(|[key, value]| write_request(&mut bytes, &[b"APPEND", key, value]));
    write_request(&mut bytes, &[b"EXEC"]);
    bytes
}

/// The data after so many transactions.
fn data_after(count: usize) -> Store {
    let (mut store, moment) = (Store::new(16), Moment::loading(0, Tracking::Recency));
    (0..count).flat_map(writes).for_each(|[key, value]| drop(store.load(0, Record::string(&key, &value), &moment)));
    store
}

/// A server's use of the files, one step at a time.
struct Owner {
    disk: Arc<dyn Disk>,
    log: Arc<Log>,
    directory: DataDirectory,
    /// Transactions so far: all, and those that are promised through a crash, and through a power cut.
    count: usize,
    logged: usize,
    synced: usize,
}

type Step = Result<(), Box<dyn std::error::Error>>;

impl Owner {
    fn start(disk: &SimulatedDisk, appendonly: bool) -> Result<Self> {
        let (disk, log, mut config) = (disk.shared(), Arc::default(), Config::default());
        config.appendonly = appendonly;
        let (recovered, data) = ENGINE.with(|engine| {
            Dataset(engine).replace_keys(Store::new(16));
            let recovered = recover(FileLoader::new(&disk, &config, Dataset(engine), &LoadProgress::default()), &log);
            (recovered, Dataset(engine).with_state(|state| Store::from(state.store.snapshot())))
        });
        let ((directory, bookmark), count) = (recovered?, key_count(&data) / 2);
        let values = |store: &Store| -> BTreeMap<_, _> {
            store.databases()[0]
                .table()
                .iter()
                .map(|record| (record.key().to_vec(), Str::view(record, 0).len()))
                .collect()
        };
        assert_eq!(values(&data), values(&data_after(count)), "the data is whole transactions, with none left out");
        assert!([0, count as u64].contains(&bookmark.offset), "the offset belongs to the data");
        Ok(Self { disk, log, directory, count, logged: count, synced: count })
    }

    fn write(&mut self, transactions: usize) -> Step {
        for _ in 0..transactions {
            let effects = Encoded { bytes: transaction(self.count), ..Encoded::default() };
            self.count += 1;
            self.log.append(&effects, Reach { position: self.count as u64, offset: self.count as u64 })?;
            if self.directory.has_log() && !self.log.is_detached() {
                self.logged = self.count;
            }
        }
        Ok(())
    }

    fn sync(&mut self) -> Step {
        self.synced = self.log.sync()?.map_or(self.synced, |synced| self.synced.max(synced.position as usize));
        Ok(())
    }

    fn snapshot(&self, count: usize) -> Result<Temporary> {
        let image = Image { databases: data_after(count).snapshot(), libraries: Vec::new(), aux: Vec::new() };
        Temporary::of_image(&self.disk, image, RdbDialect::Redis, &|| false)
    }

    fn compact(&mut self) -> Step {
        let segment = self.directory.prepare_segment()?;
        self.write(2)?;
        self.log.roll_over(segment, 0)?;
        let count = self.count;
        self.write(2)?;
        let base = self.snapshot(count)?;
        self.write(1)?;
        self.directory.finish_base(base)?;
        self.sync()
    }

    fn take_full_sync(&mut self) -> Step {
        let (base, segment) = (self.snapshot(self.count + 10)?, self.directory.prepare_first_segment()?);
        self.count += 10;
        self.log.restart(Some(segment), &Bookmark { offset: self.count as u64, ..Bookmark::default() })?;
        self.write(2)?;
        self.directory.finish_base(base)?;
        self.sync()
    }

    fn switch_off(&mut self) -> Step {
        self.directory.keep_snapshot(self.snapshot(self.count)?, "dump.rdb")?;
        self.synced = self.count;
        Ok(self.directory.retire_log()?)
    }

    fn live_a_full_life(&mut self) -> Step {
        self.write(3)?;
        self.sync()?;
        self.log.mark();
        self.compact()?;
        self.directory.keep_snapshot(self.snapshot(self.count)?, "dump.rdb")?;
        // A compaction that is given up leaves a second segment.
        self.write(1)?;
        self.log.roll_over(self.directory.prepare_segment()?, 0)?;
        self.write(3)?;
        self.sync()?;
        self.compact()?;
        self.take_full_sync()?;
        self.write(2)?;
        self.switch_off()?;
        self.write(2)?;
        self.compact()?;
        self.write(4)?;
        Ok(self.log.close()?)
    }
}

#[test]
fn a_crash_or_a_power_cut_at_any_step_keeps_what_was_promised() {
    for step in 0.. {
        let disk = SimulatedDisk::default();
        disk.set(|troubles| troubles.changes_left = Some(step));
        let (mut logged, mut synced, mut has_finished) = (0, 0, false);
        if let Ok(mut owner) = Owner::start(&disk, true) {
            has_finished = owner.live_a_full_life().is_ok();
            (logged, synced) = (owner.logged, owner.synced);
        }
        let cuts = (0..5).map(|attempt| (disk.after_power_cut(attempt * (step as u64 + 1)), synced));
        for (at, (disk, promised)) in cuts.chain([(disk.after_crash(), logged)]).enumerate() {
            let mut next =
                Owner::start(&disk, at != 4).unwrap_or_else(|error| panic!("step {step}, case {at}: {error}"));
            assert!(next.count >= promised, "step {step}, case {at}: {} of {promised} are left", next.count);
            // What a restarted server shows must outlast a power cut, as must its next write.
            if at != 4 {
                next.write(1).and_then(|()| next.sync()).unwrap();
            }
            assert_eq!(
                Owner::start(&disk.after_power_cut(0), true).unwrap().count,
                next.count,
                "step {step}, case {at}"
            );
        }
        if has_finished {
            return assert!(step > 100);
        }
    }
}

#[test]
fn a_crash_at_any_step_of_start_up_loses_nothing() {
    let original = SimulatedDisk::default();
    let mut owner = Owner::start(&original, true).unwrap();
    owner.directory.keep_snapshot(owner.snapshot(0).unwrap(), "dump.rdb").unwrap();
    owner.write(5).and_then(|()| owner.sync()).unwrap();
    let with_log = original.files();
    owner.switch_off().unwrap();
    let imported = BTreeMap::from([("appendonly.aof".into(), (0..5).flat_map(transaction).collect())]);
    for (files, appendonly) in
        [(with_log, false), (original.files(), true), (imported.clone(), true), (imported, false)]
    {
        for step in 0.. {
            let disk = SimulatedDisk::holding(files.clone());
            disk.set(|troubles| troubles.changes_left = Some(step));
            let has_finished = Owner::start(&disk, appendonly).is_ok();
            for (seed, appendonly) in [(0, true), (1, false), (step as u64, true)] {
                assert_eq!(Owner::start(&disk.after_power_cut(seed), appendonly).unwrap().count, 5, "step {step}");
            }
            if has_finished {
                break;
            }
        }
    }
}

#[test]
fn short_writes_change_nothing() {
    let disk = SimulatedDisk::default();
    disk.set(|troubles| troubles.longest_write = Some(7));
    let mut owner = Owner::start(&disk, true).unwrap();
    owner.live_a_full_life().unwrap();
    assert_eq!(Owner::start(&disk.after_power_cut(0), true).unwrap().count, owner.count);
}

const SEGMENT: &str = "moonwake-1.wal";

/// A directory whose log has five transactions, and the log's size after each.
fn five_transactions(closes: bool) -> (BTreeMap<String, Vec<u8>>, Vec<usize>) {
    let disk = SimulatedDisk::default();
    let mut owner = Owner::start(&disk, true).unwrap();
    let sizes = (0..5).map(|_| owner.write(1).map(|()| disk.files()[SEGMENT].len()).unwrap()).collect();
    if closes {
        owner.log.close().unwrap();
    }
    (disk.files(), sizes)
}

fn changed(files: &BTreeMap<String, Vec<u8>>, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> SimulatedDisk {
    let mut files = files.clone();
    change(files.get_mut(name).unwrap());
    SimulatedDisk::holding(files)
}

#[test]
fn a_torn_tail_is_cut_at_the_last_whole_transaction() {
    let (files, sizes) = five_transactions(false);
    for size in sizes[2]..=sizes[4] {
        let count = Owner::start(&changed(&files, SEGMENT, |log| log.truncate(size)), true).unwrap().count;
        assert_eq!(count, sizes.iter().filter(|end| **end <= size).count());
    }
    for tail in [&[0; 4096][..], b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100\r\nnot a frame at all"] {
        assert_eq!(Owner::start(&changed(&files, SEGMENT, |log| log.extend(tail)), true).unwrap().count, 5);
    }
}

#[test]
fn damage_to_any_byte_stops_start_up_and_changes_nothing() {
    let (files, sizes) = five_transactions(true);
    for (name, bytes) in &files {
        for at in 0..if name == SEGMENT { sizes[4] } else { bytes.len() } {
            let disk = changed(&files, name, |bytes| bytes[at] ^= 0x10);
            let before = disk.files();
            let error = Owner::start(&disk, true).err().unwrap_or_else(|| panic!("byte {at} of {name} went unnoticed"));
            assert_eq!((&error.file, disk.files()), (name, before));
        }
    }
}

#[test]
fn damage_is_told_from_a_tear_before_anything_is_synced() {
    let (files, sizes) = five_transactions(false);
    for at in [sizes[1] + 3, sizes[1] + 50, sizes[3] + 50] {
        let error = Owner::start(&changed(&files, SEGMENT, |log| log[at] ^= 1), true).err().unwrap();
        assert_eq!(error.offset, sizes.iter().rfind(|start| **start <= at).map(|start| *start as u64));
    }
}

#[test]
fn zeros_are_a_tear_only_where_the_log_had_not_been_synced() {
    let wipe = |closes| changed(&five_transactions(closes).0, SEGMENT, |log| log[512..1024].fill(0));
    assert_eq!(Owner::start(&wipe(false), true).unwrap().count, 2);
    assert!(Owner::start(&wipe(true), true).is_err_and(|error| error.is_damage));
}

#[test]
fn a_missing_file_stops_start_up() {
    let disk = SimulatedDisk::default();
    let mut owner = Owner::start(&disk, true).unwrap();
    owner.log.roll_over(owner.directory.prepare_segment().unwrap(), 0).unwrap();
    assert_eq!(disk.files().len(), 4);
    for name in disk.files().keys() {
        let mut files = disk.files();
        files.remove(name);
        assert_eq!(&Owner::start(&SimulatedDisk::holding(files), true).err().unwrap().file, name);
    }
}

#[test]
fn a_newer_format_is_refused_by_name_and_never_repaired() {
    let (files, _) = five_transactions(true);
    for (name, at, version) in [(SEGMENT, 8, 2), ("manifest.cbor", 19, 2), ("moonwake-1.base", 7, b'9')] {
        let disk = changed(&files, name, |bytes| bytes[at] = version);
        let (before, error) = (disk.files(), Owner::start(&disk, true).err().unwrap());
        assert!(error.file == name && error.cause.contains("format version"), "{error}");
        let _ = repair(&disk.shared(), &Config::default(), &mut |_| {});
        assert_eq!(disk.files(), before);
    }
}

#[test]
fn a_member_of_a_shard_becomes_a_new_node_only_if_repair_drops_data() {
    let (files, sizes) = five_transactions(true);
    for damage in [0, 1] {
        let disk = changed(&files, SEGMENT, |log| log[sizes[1] + 40] ^= damage);
        [super::standing::NODE, super::standing::SHARD].iter().for_each(|it| it.write(&disk.shared(), &0).unwrap());
        repair(&disk.shared(), &Config::default(), &mut |_| {}).unwrap();
        assert_eq!(disk.files().contains_key("node.cbor"), damage == 0);
    }
}

#[test]
fn repair_keeps_a_copy_and_what_comes_before_the_damage() {
    let (files, sizes) = five_transactions(true);
    let (disk, mut said) = (changed(&files, SEGMENT, |log| log[sizes[1] + 40] ^= 1), String::new());
    let damaged = disk.files()[SEGMENT].clone();
    disk.shared().remove("manifest.cbor").unwrap();
    repair(&disk.shared(), &Config::default(), &mut |line| said += &line).unwrap();
    let dropped = format!("{} bytes from offset {} of {SEGMENT} on", damaged.len() - sizes[1], sizes[1]);
    assert!(said.contains(&dropped) && said.contains("2 sound transactions"), "{said}");
    assert_eq!(disk.files()["moonwake-1.wal.before-repair-1"], damaged);
    assert!(check(&disk.shared(), &Config::default()).iter().all(Result::is_ok));
    assert_eq!(Owner::start(&disk, true).unwrap().count, 2);
}

#[test]
fn repair_gets_past_any_damage_and_keeps_every_file_that_it_changes() {
    let disk = SimulatedDisk::default();
    let mut owner = Owner::start(&disk, true).unwrap();
    owner.write(3).and_then(|()| owner.compact()).unwrap();
    let without_snapshot = disk.files();
    owner.directory.keep_snapshot(owner.snapshot(owner.count).unwrap(), "dump.rdb").unwrap();
    for files in [without_snapshot, disk.files()] {
        for (name, bytes) in &files {
            let mut fewer = files.clone();
            fewer.remove(name);
            let flipped = (21..bytes.len()).step_by(61).map(|at| changed(&files, name, |bytes| bytes[at] ^= 0x10));
            let cut = [0, 12, bytes.len() / 2].map(|len| changed(&files, name, |bytes| bytes.truncate(len)));
            for disk in flipped.chain(cut).chain([SimulatedDisk::holding(fewer)]) {
                let (before, config) = (disk.files(), Config::default());
                repair(&disk.shared(), &config, &mut |_| {}).unwrap();
                check(&disk.shared(), &config).into_iter().for_each(|finding| drop(finding.unwrap()));
                let after = disk.files();
                assert!(before.values().all(|bytes| after.values().any(|kept| kept == bytes)), "after harm to {name}");
            }
        }
    }
}
