//! Steps the machine, and does what it decides: the memory is saved first, then replies are gated, then it is heard.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::machine::{Action, DataHeld, Duty, FromPrimary, FullReport, Local, Machine, RecordSwap, Time, ToPrimary};
use super::trouble::TroubleLog;
use super::{DriverEvent, ShardStatus, now, pulse, registry, roles};
use crate::cluster::ShardMember;
use crate::config::Address;
use crate::engine::{Conditions, Pause, PauseCause};
use crate::replication::Replication;
use crate::replication::follow::LinkStage;

/// A primary whose keyspace has been held for so many timeouts is stuck, and hands over.
const STUCK_TIMEOUTS: u32 = 30;
const STEPS_IN_TIMEOUT: u32 = 40;
/// While a hand-over waits for ACKs.
const HURRIED_STEP: Duration = Duration::from_millis(2);

struct Driver {
    replication: Arc<Replication>,
    machine: Machine,
    /// The data has loaded, and has been checked against the memory.
    has_data: bool,
    is_pausing: bool,
    is_leaving: bool,
    disk_failed_since: Option<Time>,
    trouble_log: TroubleLog,
    etcd: mpsc::Sender<Option<Box<RecordSwap>>>,
    report: watch::Sender<Option<FullReport>>,
    /// The pulse links of others, by node id. `maxclients` bounds them.
    pulses: HashMap<String, mpsc::Sender<FromPrimary>>,
    own_pulse: Option<(Address, mpsc::Sender<ToPrimary>, JoinHandle<()>)>,
}

pub async fn run(replication: Arc<Replication>, me: ShardMember) {
    let failover = replication.coordinated();
    let (Some(mut events), memory) = (failover.inbox.lock().take(), failover.memory.lock().memory().clone()) else {
        return;
    };
    let ((etcd, orders), (report, reports)) = (mpsc::channel(1), watch::channel(None));
    tokio::spawn(registry::serve(replication.clone(), orders));
    tokio::spawn(registry::keep_report(replication.clone(), reports));
    tokio::spawn(registry::relay_changes(replication.clone()));
    let run = getrandom::u64().expect("the system has no randomness");
    let mut driver = Driver {
        replication: replication.clone(),
        machine: Machine::new(me, run, failover.timeout, memory, now()),
        has_data: false,
        is_pausing: false,
        is_leaving: false,
        disk_failed_since: None,
        trouble_log: TroubleLog::default(),
        pulses: HashMap::new(),
        own_pulse: None,
        etcd,
        report,
    };
    loop {
        let pause = if driver.is_pausing { HURRIED_STEP } else { failover.timeout / STEPS_IN_TIMEOUT };
        let first = timeout(pause, events.recv()).await.ok().flatten();
        let local = driver.look();
        for event in first.into_iter().chain(std::iter::from_fn(|| events.try_recv().ok())) {
            driver.hear(event, local.as_ref());
        }
        driver.machine.step(now(), local.as_ref());
        driver.save_memory().await;
        driver.gate_replies();
        driver.arrange(local.as_ref());
        driver.speak();
        driver.show(local.as_ref());
    }
}

impl Driver {
    fn look(&mut self) -> Option<Local> {
        let Replication { engine, persistence, backlog, .. } = &*self.replication;
        let (failover, standing, now) = (self.replication.coordinated(), self.replication.standing.lock(), now());
        let roles = &failover.roles;
        let role = roles.taken.lock().clone().filter(|_| self.has_data || !engine.status.has(Conditions::LOADING))?;
        // Read first, so that the rest is from after the pause.
        let is_paused = self.is_pausing && roles.settled_pause.load(SeqCst) == roles.latest_pause.load(SeqCst);
        let (offset, upstream) = (engine.outbox.offset(), standing.upstream.as_ref());
        let holding = DataHeld {
            history: standing.history.clone(),
            offset,
            last_write: standing.primary.last_write(offset),
            is_empty: roles.is_empty.load(SeqCst),
            is_unplaced: upstream.is_some_and(|upstream| !upstream.can_resume),
        };
        if !std::mem::replace(&mut self.has_data, true) && !failover.memory.lock().vouches_for(&holding) {
            self.machine.distrust_data();
        }
        let has_disk_failed = persistence.commit.faults.of_log().is_some();
        self.disk_failed_since = has_disk_failed.then(|| self.disk_failed_since.unwrap_or(now));
        let has_lasted = |since: Option<Time>, timeouts| since.is_some_and(|it| now > it + failover.timeout * timeouts);
        Some(Local {
            holding,
            role,
            is_linked: upstream.is_some_and(|upstream| upstream.stage == LinkStage::Up),
            follows_outsider: upstream.is_some_and(|upstream| !upstream.is_coordinated),
            logged: backlog.end(),
            acks: standing.primary.acks().map(|(id, offset)| (id.to_owned(), offset)).collect(),
            is_paused,
            is_stuck: has_lasted(*roles.waiting_since.lock(), STUCK_TIMEOUTS) || has_lasted(self.disk_failed_since, 1),
            has_served_writes: failover.confirmations.has_served_writes.load(SeqCst),
            priority: if has_disk_failed { 0 } else { engine.config().replica_priority },
        })
    }

    fn hear(&mut self, event: DriverEvent, local: Option<&Local>) {
        let machine = &mut self.machine;
        match (event, local) {
            (DriverEvent::Read(outcome), _) => {
                // etcd has lost the report, or has an old one again.
                if outcome.as_ref().is_ok_and(|reading| !reading.reports.contains(machine.report())) {
                    self.report.send_modify(|_| ());
                }
                machine.hear_etcd(outcome, now());
            }
            (DriverEvent::EtcdChanged, _) => machine.want_reading(),
            (DriverEvent::FromPrimary(message), Some(local)) => machine.hear_primary(message, now(), local),
            (DriverEvent::FromReplica(message), Some(local)) => machine.hear_replica(message, local),
            (DriverEvent::PulseOpened(id, link), _) => {
                self.pulses.retain(|_, link| !link.is_closed());
                self.pulses.insert(id, link);
                machine.beat_soon();
            }
            (DriverEvent::Request(request), _) => machine.request(request),
            (DriverEvent::Leaving(is_leaving), _) => {
                self.is_leaving = is_leaving;
                machine.set_leaving(is_leaving);
            }
            (DriverEvent::Progress | DriverEvent::FromPrimary(_) | DriverEvent::FromReplica(_), _) => {}
        }
    }

    /// While that fails the server is silent, so the shard goes on without it.
    async fn save_memory(&mut self) {
        let (failover, mut has_warned) = (self.replication.coordinated(), false);
        if self.machine.licence().is_none() {
            self.gate_replies();
        }
        if !self.has_data {
            return;
        }
        loop {
            let is_logging = self.replication.persistence.commit.synced().is_some();
            let Err(error) = failover.memory.lock().save(self.machine.memory(), is_logging) else { return };
            if !std::mem::replace(&mut has_warned, true) {
                warn!("Taking no part in the shard until its record can be saved: {error}");
            }
            self.replication.engine.status.set(Conditions::NOT_SERVING, true);
            failover.confirmations.set_lease(Time::ZERO, Time::ZERO);
            sleep(failover.timeout / 10).await;
        }
    }

    fn gate_replies(&self) {
        let (replication, machine) = (&*self.replication, &self.machine);
        let (confirmations, standing) = (&replication.coordinated().confirmations, &mut *replication.standing.lock());
        let is_in_term = standing.primary.term.is_some_and(|term| *machine.role() == Duty::Primary(term));
        let (Some(licence), Some(known), true) = (machine.licence(), &machine.memory().known, is_in_term) else {
            replication.engine.status.set(Conditions::NOT_SERVING, self.has_data && machine.memory().led.is_some());
            return confirmations.set_lease(Time::ZERO, Time::ZERO);
        };
        // Writes that are one copy short must fail, so this comes before the set lets them through.
        if std::mem::replace(&mut standing.primary.in_sync, known.replicas.len()) != known.replicas.len() {
            replication.publish(standing);
        }
        if standing.primary.required.as_ref() != Some(&licence.required) {
            standing.primary.required = Some(licence.required.clone());
            confirmations.require_more();
            standing.primary.confirmed().into_iter().for_each(|offset| confirmations.confirm(offset));
        }
        confirmations.set_lease(licence.serves_until, licence.holds_until);
        replication.engine.status.set(Conditions::NOT_SERVING, now() >= licence.holds_until);
    }

    /// The role, the pause and the pulse link.
    fn arrange(&mut self, local: Option<&Local>) {
        let (engine, roles, role) =
            (&self.replication.engine, &self.replication.coordinated().roles, self.machine.role());
        roles.wanted.send_if_modified(|wanted| wanted != role && std::mem::replace(wanted, role.clone()) != *role);
        if self.machine.pauses_writes() && !std::mem::replace(&mut self.is_pausing, true) {
            engine.pause(PauseCause::Failover, Pause { all: false, until: None });
            roles.latest_pause.fetch_add(1, SeqCst);
            roles.look.notify_one();
        } else if self.is_pausing && !self.machine.pauses_writes() && local.is_some_and(|local| local.role == *role) {
            self.is_pausing = false;
            engine.unpause(PauseCause::Failover);
        }
        let target = self.machine.pulse_target().map(|node| roles::address_of(node, &engine.config()));
        if target.as_ref() != self.own_pulse.as_ref().map(|(address, ..)| address) {
            self.own_pulse.take().inspect(|(.., task)| task.abort());
            self.own_pulse = target.map(|address| {
                let (link, unsent) = mpsc::channel(pulse::MAX_UNSENT);
                (address.clone(), link, tokio::spawn(pulse::keep_link(self.replication.clone(), address, unsent)))
            });
        }
    }

    fn speak(&mut self) {
        for action in self.machine.take_actions() {
            match action {
                Action::Etcd(swap) => self.etcd.try_send(swap).expect("there is one order at a time"),
                Action::Broadcast(message) => self.pulses.values().for_each(|link| _ = link.try_send(message.clone())),
                Action::Tell(id, message) => _ = self.pulses.get(&id).map(|link| link.try_send(message)),
                Action::TellPrimary(message) => {
                    _ = self.own_pulse.as_ref().map(|(_, link, _)| link.try_send(message).is_ok())
                }
                Action::Refuse(cause) => _ = self.replication.coordinated().refusals.send_replace(cause),
            }
        }
        let report = Some(self.machine.report()).filter(|_| self.machine.may_report());
        if self.report.borrow().as_ref() != report {
            self.report.send_replace(report.cloned());
        }
    }

    fn show(&mut self, local: Option<&Local>) {
        let machine = &self.machine;
        let (record, report) = (machine.record(), &machine.report().public);
        let is_in_role = local.is_some_and(|local| local.role == *machine.role());
        let term = match machine.role() {
            Duty::Primary(term) | Duty::Replica(term, _) => Some(*term),
            Duty::Standby | Duty::Unassigned => None,
        };
        let status = ShardStatus {
            record: record.map(|record| record.shard.clone()),
            is_active: report.active_in.is_some() && is_in_role && term == record.map(|record| record.term()),
            trouble: report.trouble.clone(),
            etcd_error: machine.etcd_error().map(str::to_owned),
            has_left: self.is_leaving && machine.has_left(),
        };
        let failover = self.replication.coordinated();
        let trouble = report.trouble.as_deref().filter(|trouble| Some(*trouble) != machine.etcd_error());
        failover.status.send_if_modified(|shown| {
            log_changes(shown, &status);
            if let Some(trouble) = self.trouble_log.news(trouble, now(), failover.timeout) {
                info!("No primary: {trouble}");
            }
            std::mem::replace(shown, status) != *shown
        });
    }
}

fn log_changes(old: &ShardStatus, new: &ShardStatus) {
    match (&old.etcd_error, &new.etcd_error) {
        (None, Some(error)) => warn!("The coordinator is down, so there can be no failover: {error}"),
        (Some(_), None) => info!("The coordinator is back"),
        _ => {}
    }
    if let Some(record) = new.record.as_ref().filter(|_| new.record != old.record) {
        let (primary, in_sync) = (record.primary.address(), ShardMember::addresses(record.members(), ", "));
        info!("In epoch {} the primary is {primary}, and the in-sync set is {in_sync}", record.epoch);
    }
}
