//! What goes wrong, and when. Nothing destroys the last in-sync copy of a write.

use std::time::Duration;

use super::Planted;
use super::etcd::DataHeld;
use super::node::{Data, Node};
use super::world::World;
use crate::replication::failover::machine::{Duty, FullRecord, OperatorRequest, Time};

impl World {
    /// Mostly about as long as the machine's own time limits, where the races are.
    fn span(&mut self) -> Time {
        let longest = [300, 1500, 3000, 8000][self.random.usize(..4)];
        self.now + Duration::from_millis(self.random.u64(..longest))
    }

    fn victim(&mut self) -> usize {
        let leads = |node: &Node| node.process.as_ref().is_some_and(|it| matches!(it.role, Duty::Primary(_)));
        let primary = self.nodes.iter().position(leads).filter(|_| self.random.bool());
        primary.unwrap_or_else(|| self.random.usize(..self.nodes.len()))
    }

    /// Whether another member, whom no swap under way could drop, has every acknowledged write.
    fn can_spare(&self, victim: usize) -> bool {
        let records = || self.etcd.truth.iter().chain(self.etcd.in_flight.iter().map(|(_, swap)| &swap.new));
        let is_member = |node: &Node| self.etcd.truth.is_some() && records().all(|it: &FullRecord| it.has(&node.me.id));
        let mut others = self.nodes.iter().enumerate().filter(|(index, _)| *index != victim);
        others.any(|(_, node)| is_member(node) && node.data.log.starts_with(&self.acknowledged) && node.data.is_placed)
    }

    fn crash(&mut self, victim: usize) {
        (self.nodes[victim].process, self.nodes[victim].restarts_at) = (None, self.span());
    }

    fn reboot(&mut self, victim: usize) {
        let loses_tail = self.can_spare(victim);
        self.crash(victim);
        let node = &mut self.nodes[victim];
        if loses_tail {
            node.data = node.synced.clone();
        }
        node.has_rebooted |= self.planted != Some(Planted::OverlooksReboot);
        self.has_rebooted = true;
    }

    fn request(&mut self, victim: usize, request: OperatorRequest) {
        self.nodes[victim].process.iter_mut().for_each(|process| process.machine.request(request.clone()));
    }

    pub fn inject_fault(&mut self) {
        let (victim, until, count) = (self.victim(), self.span(), self.nodes.len());
        let all_remember = self.nodes.iter().all(|node| node.memory.known.is_some());
        let fault = match self.random.u32(..17) {
            0 | 1 => {
                self.crash(victim);
                "crash"
            }
            2 => {
                self.reboot(victim);
                "reboot"
            }
            3 => {
                (0..count).for_each(|victim| self.reboot(victim));
                "power cut"
            }
            4 if self.wipes_disks && self.can_spare(victim) => {
                self.nodes[victim] = Node::new(victim, self.random.u32(..), self.nodes[victim].pace);
                self.crash(victim);
                self.has_wiped = true;
                "wipe"
            }
            5 | 6 => {
                self.nodes[victim].frozen_until = until;
                "freeze"
            }
            7 | 8 => {
                // The last index is etcd's.
                let cuts_etcd = self.random.bool();
                for other in 0..count + usize::from(cuts_etcd) {
                    (self.cut_until[victim][other], self.cut_until[other][victim]) = (until, until);
                }
                "isolation"
            }
            9 | 10 => {
                self.cut_until[victim][self.random.usize(..=count)] = until;
                self.cut_until[self.random.usize(..=count)][self.random.usize(..=count)] = self.span();
                "one-way partitions"
            }
            11 => {
                self.etcd_down_until = until;
                "etcd down"
            }
            12 | 13 if all_remember => {
                // A wiped node that finds etcd empty, and the others down, cannot but found a new shard.
                let is_wiped = !self.wipes_disks && self.random.bool();
                let Some(contents) = (if is_wiped { Some(DataHeld::default()) } else { self.etcd.backup.clone() })
                else {
                    return;
                };
                self.etcd.lose_writes(contents, self.now);
                self.has_lost_etcd = true;
                if self.random.bool() {
                    self.crash(victim);
                }
                if is_wiped { "etcd emptied" } else { "etcd restored" }
            }
            14 => {
                let target = self.random.bool().then(|| self.nodes[self.random.usize(..count)].me.id.clone());
                self.request(victim, OperatorRequest::HandOver(target));
                "hand-over"
            }
            15 => {
                if let Some(process) = &mut self.nodes[victim].process {
                    process.is_leaving = true;
                    process.machine.set_leaving(true);
                }
                self.nodes[victim].restarts_at = until;
                "shutdown"
            }
            _ => {
                self.slow_until[victim] = until;
                "slow network"
            }
        };
        self.faults += 1;
        self.diary.push(format!("{:?}: {fault}, node {victim}, until {until:?}", self.now));
    }

    /// Some shards start from the data of one server, or of a primary and its replica.
    pub fn seed_data(&mut self) {
        let log: Vec<_> = (1..=20).collect();
        let data = Data { log: log.clone(), is_placed: true, ..Data::blank() };
        let behind = Data { log: log[..self.random.usize(10..=20)].into(), ..data.clone() };
        for (node, data) in self.nodes.iter_mut().zip([data, behind]).take(self.random.usize(1..=2)) {
            (node.synced, node.data) = (data.clone(), data);
            node.restarts_at = Duration::from_millis(self.random.u64(..4000));
        }
        self.acknowledged = log;
    }

    /// What an operator does when, and only when, the shard is right to wait for one.
    pub fn force_if_justified(&mut self) {
        let troubles = self.nodes.iter().filter_map(|it| it.process.as_ref()?.machine.report().public.trouble.as_ref());
        let is_justified = |trouble: &String| {
            self.has_wiped && self.has_lost_etcd && trouble.contains("--force")
                || self.has_rebooted && trouble.contains("has more")
        };
        let has_all = |node: &Node| node.data.log.starts_with(&self.acknowledged) && node.data.is_placed;
        if let (true, Some(heir)) = (troubles.into_iter().any(is_justified), self.nodes.iter().position(has_all)) {
            self.diary.push(format!("{:?}: force, node {heir}", self.now));
            self.request(heir, OperatorRequest::Force { unused_epoch: 1000 + self.now.as_secs() });
        }
    }
}
