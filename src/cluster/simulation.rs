//! Shards and a pretend etcd, taking the server's steps in a random order, with faults between any two.

use fastrand::Rng;

use super::*;

/// Only the first few slots move, and stand for all.
const WATCHED: u16 = 6;

#[derive(Clone, Default)]
struct Shard {
    name: String,
    holding: Option<Holding>,
    /// How many writes to each slot it has, and has in its incoming copy.
    data: [u32; WATCHED as usize],
    copy: [u32; WATCHED as usize],
    /// What is lost in a crash: the move that it drives, and the map that it has read and not yet acted on.
    task: Option<(Transfer, Task)>,
    read: Option<(Option<SlotMap>, Option<Holding>)>,
}

#[derive(Clone)]
enum Task {
    Copying,
    Frozen,
    Ready(Box<Holding>),
    /// It is taking up a move that another task has left, and the target has said this.
    Resuming(Box<Holding>),
}

#[derive(Default)]
struct World {
    map: Option<SlotMap>,
    backups: Vec<Option<SlotMap>>,
    /// Swaps that are on their way to etcd.
    in_flight: Vec<(Option<SlotMap>, SlotMap)>,
    shards: Vec<Shard>,
    acknowledged: [u32; WATCHED as usize],
    requests: usize,
    moves: usize,
    /// A planted fault: a source that restarts frozen simply thaws.
    thaws_unasked: bool,
}

impl World {
    fn new(shards: usize) -> Self {
        let shards = (0..shards).map(|index| Shard { name: index.to_string(), ..Shard::default() }).collect();
        let mut world = Self { shards, ..Self::default() };
        (0..world.shards.len()).for_each(|index| (0..4).for_each(|_| world.reconcile(index)));
        world
    }

    fn holding(&self, index: usize) -> &Holding {
        self.shards[index].holding.as_ref().unwrap()
    }

    fn correction(&self, index: usize, map: Option<&SlotMap>) -> Correction {
        let Shard { name, holding, .. } = &self.shards[index];
        reconcile(
            map,
            holding.as_ref(),
            &Circumstances {
                shard: name,
                has_keys: false,
                wanted: None,
                may_found: true,
                has_been_member: true,
                now: 1,
            },
        )
    }

    /// As the store does.
    fn record(&mut self, index: usize, new: Holding) {
        let shard = &mut self.shards[index];
        let old = shard.holding.replace(new.clone());
        for slot in 0..WATCHED {
            let had = old.as_ref().is_some_and(|old| old.slots.contains(slot));
            let awaited = old.as_ref().and_then(Holding::incoming).is_some_and(|it| it.slots.contains(slot));
            match (had, new.slots.contains(slot)) {
                (false, true) if awaited => shard.data[usize::from(slot)] = shard.copy[usize::from(slot)],
                (true, false) => shard.data[usize::from(slot)] = 0,
                _ => {}
            }
        }
    }

    fn swap(&mut self, old: Option<SlotMap>, new: SlotMap) -> bool {
        self.requests += 1;
        (self.map == old).then(|| self.map = Some(new)).is_some()
    }

    /// Reads the map if it looks wrong, or acts on what it has read.
    fn reconcile(&mut self, index: usize) {
        match self.shards[index].read.take() {
            None if self.correction(index, self.map.as_ref()) == Correction::None => {}
            None => {
                self.requests += 1;
                self.shards[index].read = Some((self.map.clone(), self.shards[index].holding.clone()));
            }
            Some((_, held)) if held != self.shards[index].holding => {}
            Some((map, _)) => match self.correction(index, map.as_ref()) {
                Correction::Publish(new) => _ = self.swap(map, new),
                Correction::Record(record) => self.record(index, record.0),
                _ => {}
            },
        }
    }

    fn begin(&mut self, source: usize, target: usize, slots: SlotSet) {
        let is_free = |index: usize| self.holding(index).transfer.is_none() && self.shards[index].task.is_none();
        if source != target && is_free(source) && is_free(target) && !slots.is_empty() {
            self.moves += 1;
            let transfer = |peer: usize, stage| Transfer {
                id: self.moves.to_string(),
                peer: peer.to_string(),
                slots: slots.clone(),
                stage,
            };
            let (incoming, outgoing) = (transfer(source, Stage::Receiving), transfer(target, Stage::Frozen));
            self.record(target, self.holding(target).with_transfer(Some(incoming)));
            self.shards[target].copy = Default::default();
            self.shards[source].task = Some((outgoing, Task::Copying));
        }
    }

    /// One step of a shard's part in a move. With `is_faulty`, its request or the answer is lost.
    fn work(&mut self, index: usize, is_faulty: bool) {
        let own = self.holding(index).clone();
        let task = self.shards[index].task.take();
        let Some(transfer) = task.as_ref().map(|(transfer, _)| transfer).or(own.transfer.as_ref()).cloned() else {
            return;
        };
        let peer: usize = transfer.peer.parse().unwrap();
        let other = self.holding(peer).clone();
        let theirs = other.transfer.clone().filter(|it| it.id == transfer.id);
        let stage = own.transfer.as_ref().map(|it| it.stage);
        let agrees = self.correction(index, self.map.as_ref()) == Correction::None;
        let next = match (task.map(|(_, task)| task), stage) {
            (Some(Task::Copying), _) if is_faulty => None,
            (Some(Task::Copying), _) => {
                self.record(index, own.with_transfer(Some(transfer.clone())));
                Some(Task::Frozen)
            }
            (Some(Task::Frozen), _) => {
                if let Some(theirs) = &theirs {
                    self.shards[peer].copy = self.shards[index].data;
                    self.record(peer, other.with_transfer(Some(Transfer { stage: Stage::Ready, ..theirs.clone() })));
                }
                if is_faulty || theirs.is_none() {
                    return self.record(index, own.with_transfer(None));
                }
                Some(Task::Ready(self.holding(peer).clone().into()))
            }
            (Some(Task::Ready(target)), Some(Stage::Frozen)) => match commit(self.map.as_ref(), &own, &target) {
                CommitPoint::Swap(map) if is_faulty => return self.in_flight.push((self.map.clone(), map)),
                CommitPoint::Swap(map) => {
                    self.record(index, own.after_commit(map.epoch));
                    self.swap(self.map.clone(), map);
                    None
                }
                CommitPoint::Overtaken => None,
            },
            (Some(Task::Resuming(target)), Some(Stage::Frozen)) if agrees => {
                match recover(&own.shard, &transfer.id, &target) {
                    Resolution::Commit => Some(Task::Ready(target)),
                    Resolution::Committed(epoch) => return self.record(index, own.after_commit(epoch)),
                    Resolution::Thaw => return self.record(index, own.with_transfer(None)),
                }
            }
            (None, Some(Stage::Frozen)) if self.thaws_unasked => return self.record(index, own.with_transfer(None)),
            (None, Some(Stage::Frozen)) => {
                if theirs.is_some_and(|it| it.stage == Stage::Receiving) {
                    self.record(peer, other.with_transfer(None));
                }
                Some(Task::Resuming(self.holding(peer).clone().into()))
            }
            (None, Some(Stage::Given)) => {
                theirs.inspect(|_| self.record(peer, other.after_commit(own.epoch)));
                (!is_faulty).then(|| self.record(index, own.with_transfer(None)));
                None
            }
            (None, Some(stage)) => {
                let is_pending =
                    theirs.is_some() || self.shards[peer].task.as_ref().is_some_and(|it| it.0.id == transfer.id);
                if stage == Stage::Receiving && (is_faulty || !is_pending) || !is_pending && agrees {
                    self.record(index, own.with_transfer(None));
                }
                None
            }
            _ => None,
        };
        self.shards[index].task = next.map(|task| (transfer, task));
    }

    /// Writes to every slot that has a writer, which must be the only one and have every earlier write.
    fn write(&mut self) -> Result<usize, String> {
        let open: Vec<_> = (0..self.shards.len()).map(|index| self.holding(index).open_slots()).collect();
        let mut served = 0;
        for slot in 0..usize::from(WATCHED) {
            match (0..open.len()).filter(|index| open[*index].contains(slot as u16)).collect::<Vec<_>>()[..] {
                [] => {}
                [writer] if self.shards[writer].data[slot] == self.acknowledged[slot] => {
                    self.acknowledged[slot] += 1;
                    (self.shards[writer].data[slot], served) = (self.acknowledged[slot], served + 1);
                }
                ref writers => return Err(format!("the slot {slot} has lost writes, or has two writers: {writers:?}")),
            }
        }
        Ok(served)
    }

    /// Every shard takes a step at once. Returns whether any had something to do.
    fn round(&mut self) -> bool {
        let is_settled = |world: &Self, index: usize| {
            let is_idle = world.holding(index).transfer.is_none() && world.shards[index].task.is_none();
            is_idle && world.correction(index, world.map.as_ref()) == Correction::None
        };
        let was_settled = (0..self.shards.len()).all(|index| is_settled(self, index));
        for index in 0..self.shards.len() {
            self.reconcile(index);
            self.work(index, false);
        }
        !was_settled
    }
}

fn run_schedule(seed: u64, thaws_unasked: bool) -> Result<(), String> {
    let (mut random, mut world) = (Rng::with_seed(seed), World { thaws_unasked, ..World::new(3) });
    for _ in 0..150 {
        let index = random.usize(..3);
        match random.u8(..100) {
            0..20 => {
                let slots =
                    (0..WATCHED).filter(|slot| world.holding(index).slots.contains(*slot) && random.bool()).collect();
                world.begin(index, random.usize(..3), slots);
            }
            20..65 => world.work(index, random.u8(..5) == 0),
            65..85 => world.reconcile(index),
            85..89 => (world.shards[index].task, world.shards[index].read) = (None, None),
            89..94 if !world.in_flight.is_empty() => {
                let (old, new) = world.in_flight.swap_remove(random.usize(..world.in_flight.len()));
                world.swap(old, new);
            }
            94..97 => world.backups.push(world.map.clone()),
            97..99 if !world.backups.is_empty() => {
                world.map = world.backups[random.usize(..world.backups.len())].clone()
            }
            99 => world.map = None,
            _ => {}
        }
        world.write()?;
    }
    (0..40).find(|_| !world.round()).ok_or("it does not settle")?;
    let is_whole = world.write()? == usize::from(WATCHED) && world.map.as_ref().unwrap().assigned() == SlotSet::ALL;
    is_whole.then_some(()).ok_or("a slot is left without an owner".into())
}

/// `SCHEDULES=100000` makes it long.
#[test]
fn no_schedule_of_faults_loses_a_write_or_gives_a_slot_two_writers() {
    let schedules = std::env::var("SCHEDULES").map_or(60, |count| count.parse().unwrap());
    (0..schedules).for_each(|seed| assert_eq!(run_schedule(seed, false), Ok(()), "seed {seed}"));
}

#[test]
fn a_source_that_thaws_without_asking_is_caught() {
    assert!((0..1000).any(|seed| run_schedule(seed, true).is_err_and(|fault| fault.contains("two writers"))));
}

#[test]
fn a_hundred_shards_ask_etcd_nothing_when_idle_and_little_for_a_move() {
    let mut world = World::new(100);
    world.requests = 0;
    assert!((0..3).all(|_| !world.round()) && world.requests == 0);
    world.begin(0, 57, (0..100).collect());
    // Each round is at most one exchange with etcd or a shard, so these take some milliseconds.
    let rounds = (0..).take_while(|_| world.round()).count();
    assert!(rounds <= 5 && world.requests <= 3, "{rounds} rounds and {} requests", world.requests);
    assert_eq!(world.map.unwrap().slots_of("57").to_string(), "0-99");
}

#[test]
fn a_shard_joins_with_what_it_may_have() {
    let wanted: SlotSet = "100-299".parse().unwrap();
    let map = SlotMap::new(5).joined_by("a", &"0-199".parse().unwrap());
    let join = |map, holding, has_keys, wanted| match reconcile(
        map,
        holding,
        &Circumstances { shard: "b", has_keys, wanted, may_found: true, has_been_member: false, now: 9 },
    ) {
        Correction::Publish(map) => format!("{} {:?}", map.cluster, map.slots_of("b")),
        other => format!("{other:?}"),
    };
    assert_eq!(join(None, None, true, None), "9 [0-16383]");
    assert_eq!(join(Some(&map), None, false, None), "5 []");
    assert_eq!(join(Some(&map), None, true, None), "Stray");
    assert_eq!(join(Some(&map), None, true, Some(&wanted)), "5 [200-299]");
    let held = |cluster, shard: &str| Holding {
        cluster,
        shard: shard.into(),
        epoch: 7,
        slots: wanted.clone(),
        transfer: None,
        adopted: [].into(),
    };
    let (copied, newer, older) = (held(5, "a"), held(6, "b"), held(4, "b"));
    assert_eq!(join(Some(&map), Some(&copied), true, None), "Stray");
    assert_eq!(join(Some(&map), Some(&newer), true, None), "Stray");
    assert_eq!(join(Some(&map), Some(&older), true, None), "4 [100-299]");
    let long_after = Circumstances {
        shard: "b",
        has_keys: true,
        wanted: None,
        may_found: true,
        has_been_member: false,
        now: 60_000,
    };
    assert_eq!(reconcile(Some(&map), Some(&older), &long_after), Correction::Stray);
    let grown = map.clone().joined_by("c", &SlotSet::NONE).with_move(&"0".parse().unwrap(), "a", "c");
    assert_eq!(join(Some(&grown), Some(&older), true, None), "Stray");
}
