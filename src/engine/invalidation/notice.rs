//! Getting an invalidation to the connection that is to hear it, in the form that it understands.

use std::sync::Arc;

use super::prefixes::Change;
use super::{CacheOptions, Scope};
use crate::config::Config;
use crate::engine::{Client, Engine, Signals};
use crate::protocol::{Protocol, Reply, RespReply};

pub struct Notifier<'a> {
    pub engine: &'a Engine,
    pub config: &'a Config,
}

fn options_of(client: &Client) -> Option<CacheOptions> {
    client.details.lock().cache
}

impl CacheOptions {
    fn hears_of(self, client: &Client, author: u64) -> bool {
        !self.skips_own_writes || author != client.id
    }
}

impl Notifier<'_> {
    /// Whether a client is still there, and wants to hear of the keys that it has read.
    pub fn is_reader(&self, id: u64) -> bool {
        self.engine
            .clients
            .get(id)
            .and_then(|client| options_of(&client))
            .is_some_and(|it| it.scope != Scope::Broadcast)
    }

    pub fn key_changed(&self, reader: u64, key: &[u8], author: u64) {
        if let Some(client) = self.engine.clients.get(reader)
            && let Some(options) = options_of(&client)
            && options.scope != Scope::Broadcast
            && options.hears_of(&client, author)
        {
            self.send(&client, options, Some(&[key]));
        }
    }

    /// The client has not read these keys, so it learns the names only of those that it may read.
    pub fn keys_changed(&self, client: &Client, changes: &[Change]) {
        let Some(options) = options_of(client) else { return };
        let user = client.details.lock().user.clone();
        let heard = changes.iter().filter(|(key, author)| options.hears_of(client, *author) && user.may_inspect(key));
        let mut keys: Vec<_> = heard.map(|(key, _)| *key).collect();
        keys.dedup();
        if !keys.is_empty() {
            self.send(client, options, Some(&keys));
        }
    }

    pub fn all_keys_changed(&self, client: &Client) {
        if let Some(options) = options_of(client) {
            self.send(client, options, None);
        }
    }

    /// `None` stands for all keys.
    fn send(&self, client: &Client, options: CacheOptions, keys: Option<&[&[u8]]>) {
        let is_listening = |target: &Arc<Client>| !target.signals().intersects(Signals::KILL | Signals::LEAVING);
        let target = options.redirect.map(|id| self.engine.clients.get(id).filter(is_listening).ok_or(id));
        let target = match target.transpose() {
            Ok(target) => target,
            Err(gone) => return self.report_broken_redirect(client, gone),
        };
        let is_subscriber = target.as_ref().is_some_and(|target| target.details.lock().activity.is_subscribed());
        self.mail(target.as_deref().unwrap_or(client), |mail| {
            let head: &[_] = match mail.protocol() {
                Protocol::Resp3 => &["invalidate"],
                Protocol::Resp2 if is_subscriber => &["message", "__redis__:invalidate"],
                Protocol::Resp2 => return,
            };
            mail.push(head.len() + 1);
            mail.texts(head);
            let Some(keys) = keys else { return mail.null() };
            mail.array(keys.len());
            keys.iter().for_each(|key| mail.bulk(key));
        });
    }

    fn report_broken_redirect(&self, client: &Client, gone: u64) {
        client.details.lock().cache.iter_mut().for_each(|options| options.is_redirect_broken = true);
        self.mail(client, |mail| {
            if mail.protocol() == Protocol::Resp3 {
                mail.push(2);
                mail.bulk(b"tracking-redir-broken");
                mail.integer(gone as i64);
            }
        });
    }

    fn mail(&self, client: &Client, write: impl FnOnce(&mut RespReply)) {
        client.send(&self.config.client_output_buffer_limit.pubsub, self.engine.outbox.position(), write);
    }
}
