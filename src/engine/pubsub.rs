//! Channels and their subscribers. Messages and keyspace events go out when their transaction commits.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::Client;
use super::relay::{Relay, Spread};
use crate::config::Config;
use crate::protocol::{Reply, RespReply};
use crate::store::{Event, EventClasses};
use crate::text::glob_matches;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subscription {
    Channel,
    Pattern,
    Shard,
}

impl Subscription {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];

    /// What comes before `subscribe`, `unsubscribe` and `message` for this kind.
    pub(super) fn word(self, stem: &str) -> smallvec::SmallVec<[u8; 16]> {
        ["", "p", "s"][self as usize].bytes().chain(stem.bytes()).collect()
    }
}

/// One session's subscriptions.
#[derive(Default)]
pub struct Subscriptions([HashSet<Arc<[u8]>>; 3], ShardEndings);

/// Counts the times that subscriptions have been ended because their slots had left.
type ShardEndings = u64;

impl Subscriptions {
    #[inline]
    pub fn any(&self) -> bool {
        self.0.iter().any(|names| !names.is_empty())
    }

    pub fn of(&self, kind: Subscription) -> &HashSet<Arc<[u8]>> {
        &self.0[kind as usize]
    }

    pub(super) fn of_mut(&mut self, kind: Subscription) -> &mut HashSet<Arc<[u8]>> {
        &mut self.0[kind as usize]
    }

    /// Catches up with [`Channels::end_shard_channels`].
    pub(super) fn drop_ended(&mut self, channels: &Channels, client: &Client) {
        if std::mem::replace(&mut self.1, channels.1) != channels.1 {
            let lasts = |name: &Arc<[u8]>| {
                channels.of(Subscription::Shard).get(name).is_some_and(|it| it.contains_key(&client.id))
            };
            self.of_mut(Subscription::Shard)
                .extract_if(|name| !lasts(name))
                .for_each(|name| client.held_names.remove(&name));
        }
    }

    pub(super) fn take(&mut self) -> impl Iterator<Item = (Subscription, Arc<[u8]>)> {
        let sets = Subscription::ALL.into_iter().zip(std::mem::take(&mut self.0));
        sets.flat_map(|(kind, names)| names.into_iter().map(move |name| (kind, name)))
    }
}

type Subscribers = HashMap<u64, Arc<Client>>;

/// Every subscription.
#[derive(Clone, Default)]
pub struct Channels([HashMap<Arc<[u8]>, Subscribers>; 3], ShardEndings);

impl Channels {
    pub fn of(&self, kind: Subscription) -> &HashMap<Arc<[u8]>, Subscribers> {
        &self.0[kind as usize]
    }

    pub(super) fn add(&mut self, kind: Subscription, name: Arc<[u8]>, client: Arc<Client>) {
        self.0[kind as usize].entry(name).or_default().insert(client.id, client);
    }

    pub(super) fn remove(&mut self, kind: Subscription, name: &[u8], client: u64) {
        let names = &mut self.0[kind as usize];
        if names.get_mut(name).is_some_and(|clients| clients.remove(&client).is_some() && clients.is_empty()) {
            names.remove(name);
        }
    }

    /// Unsubscribes everybody from some shard channels, and tells them, so that they subscribe where those now are.
    pub(super) fn end_shard_channels(&mut self, has_left: impl Fn(&[u8]) -> bool, config: &Config, position: u64) {
        let names = &mut self.0[Subscription::Shard as usize];
        let ended: Vec<_> = names.extract_if(|name, _| has_left(name)).collect();
        if ended.is_empty() {
            return;
        }
        self.1 += 1;
        let mut counts = HashMap::<u64, usize>::new();
        for id in names.values().chain(ended.iter().map(|(_, clients)| clients)).flat_map(Subscribers::keys) {
            *counts.entry(*id).or_default() += 1;
        }
        for (name, client) in
            ended.iter().flat_map(|(name, clients)| clients.values().map(move |client| (name, client)))
        {
            let left = counts.entry(client.id).and_modify(|count| *count -= 1).or_default();
            client.send(&config.client_output_buffer_limit.pubsub, position, |mail| {
                mail.push(3);
                mail.bulk(&Subscription::Shard.word("unsubscribe"));
                mail.bulk(name);
                mail.count(*left);
            });
        }
    }

    /// Who would get a message, each group with the pattern that it matched by.
    pub(super) fn audience(
        &self,
        kind: Subscription,
        channel: &[u8],
    ) -> impl Iterator<Item = (Option<&[u8]>, &Subscribers)> {
        let patterns = self.of(Subscription::Pattern).iter().filter(move |_| kind == Subscription::Channel);
        let matching = patterns.filter(|(pattern, _)| glob_matches(pattern, channel));
        let direct = self.of(kind).get(channel).map(|clients| (None, clients));
        direct.into_iter().chain(matching.map(|(pattern, clients)| (Some(&**pattern), clients)))
    }
}

/// Delivers messages.
pub(super) struct Post<'a> {
    pub channels: &'a Channels,
    pub config: &'a Config,
    /// The outbox's position. A message must not be heard before the log has the writes that it may speak of.
    pub position: u64,
}

impl Post<'_> {
    pub fn announce(&self, event: &str, db: usize, key: &[u8]) {
        let (classes, event) = (self.config.notify_keyspace_events, event.as_bytes());
        for (class, family, subject, payload) in
            [(EventClasses::KEYSPACE, "keyspace", key, event), (EventClasses::KEYEVENT, "keyevent", event, key)]
        {
            if classes.contains(class) {
                let channel = [format!("__{family}@{db}__:").as_bytes(), subject].concat();
                self.broadcast(Subscription::Channel, &channel, payload);
            }
        }
    }

    fn announce_with_fields(&self, Event { name, db, key, fields }: &Event) {
        self.announce(name, *db, key);
        if fields.is_empty() {
            return;
        }
        let send = |class, family: &str, subject: &[&[u8]], payload: &[&[u8]]| {
            if self.config.notify_keyspace_events.contains(class) {
                let channel = [format!("__{family}@{db}__:").into_bytes(), subject.concat()].concat();
                self.broadcast(Subscription::Channel, &channel, &payload.concat());
            }
        };
        let counted = |text: &[u8]| [format!("{}:", text.len()).as_bytes(), text].concat();
        let (name, list) = (name.as_bytes(), fields.iter().map(|field| counted(field)).collect::<Vec<_>>().join(&b','));
        send(EventClasses::SUBKEYSPACE, "subkeyspace", &[key], &[name, b"|", &list]);
        send(EventClasses::SUBKEYEVENT, "subkeyevent", &[name], &[&counted(key), b"|", &list]);
        // A line end in the key would make the channel's name ambiguous.
        for field in fields.iter().filter(|_| !key.contains(&b'\n')) {
            send(EventClasses::SUBKEYSPACE_ITEM, "subkeyspaceitem", &[key, b"\n", field], &[name]);
        }
        send(EventClasses::SUBKEYSPACE_EVENT, "subkeyspaceevent", &[name, b"|", key], &[&list]);
    }

    pub fn broadcast(&self, kind: Subscription, channel: &[u8], payload: &[u8]) {
        for (pattern, clients) in self.channels.audience(kind, channel) {
            // Only the header differs between the protocols, so the rest is encoded once.
            let mut body = RespReply::default();
            body.bulk(&if pattern.is_some() { Subscription::Pattern } else { kind }.word("message"));
            pattern.into_iter().chain([channel, payload]).for_each(|part| body.bulk(part));
            for client in clients.values() {
                client.send(&self.config.client_output_buffer_limit.pubsub, self.position, |mail| {
                    mail.push(3 + usize::from(pattern.is_some()));
                    mail.bytes.extend_from_slice(&body.bytes);
                });
            }
        }
    }
}

/// The messages that wait for their transaction to commit.
#[derive(Default)]
pub(super) struct Messages(Vec<Message>);

struct Message {
    kind: Subscription,
    channel: Box<[u8]>,
    payload: Box<[u8]>,
    /// In a cluster, where else it goes.
    spread: Option<Spread>,
    /// How many keyspace events came before it.
    after_events: usize,
    /// The size of this message and those before it.
    held_so_far: usize,
}

impl Messages {
    #[inline]
    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.0.last().map_or(0, |message| message.held_so_far)
    }

    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    pub fn hold(
        &mut self,
        kind: Subscription,
        [channel, payload]: [&[u8]; 2],
        after_events: usize,
        spread: Option<Spread>,
    ) {
        let held_so_far = self.held_bytes() + size_of::<Message>() + channel.len() + payload.len();
        self.0.push(Message {
            kind,
            channel: channel.into(),
            payload: payload.into(),
            spread,
            after_events,
            held_so_far,
        });
    }

    /// Sends them and the transaction's events, in the order in which they arose.
    pub fn deliver(&mut self, events: &[Event], post: &Post, relay: &Relay) {
        let mut events = events.iter().enumerate().peekable();
        for message in std::mem::take(&mut self.0) {
            while let Some((_, event)) = events.next_if(|(index, _)| *index < message.after_events) {
                post.announce_with_fields(event);
            }
            post.broadcast(message.kind, &message.channel, &message.payload);
            message.spread.into_iter().for_each(|spread| relay.add(spread, &message.channel, &message.payload));
        }
        events.for_each(|(_, event)| post.announce_with_fields(event));
    }
}
