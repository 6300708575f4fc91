//! Logging in, and holding each call to its user's rules.

use std::sync::Arc;

use super::{Caller, Client, Entry, Transaction};
use crate::acl::{Denial, LogEntry, Place, Reason, User};
use crate::protocol::{Args, Error, Outcome};

impl Transaction<'_> {
    /// Refuses a call that the session's user may not make.
    #[inline]
    pub fn authorize(&self, entry: &Entry, args: Args, place: Place) -> Outcome {
        let user = &self.session.user;
        user.check(entry.id, &entry.spec, args)
            .map_err(|denial| self.deny(&self.session.client, user, denial, args, place))
    }

    #[cold]
    pub(super) fn deny(&self, client: &Client, user: &User, denial: Denial, args: Args, place: Place) -> Error {
        let place = if place == Place::TopLevel && self.session.multi.is_open() { Place::Multi } else { place };
        self.log_denial(client, denial.reason, place, denial.object(args), user.name());
        denial.error(user.name(), args, place)
    }

    fn log_denial(&self, client: &Client, reason: Reason, place: Place, object: &[u8], user: &[u8]) {
        self.publish_activity();
        let entry = LogEntry::new(reason, place, object, user, client.describe(), self.moment.now);
        self.engine.denials.lock().add(entry, self.config().acllog_max_len);
    }

    /// A client stops needing a login once the default user has no password.
    pub(super) fn still_needs_login(&mut self) -> bool {
        self.session.needs_login = self.session.needs_login && !self.engine.users.is_open();
        self.session.needs_login
    }

    /// `command` is `AUTH` or `HELLO`, for the log.
    pub(super) fn log_in(&mut self, command: &[u8], name: &[u8], password: &[u8]) -> Outcome {
        let Some(user) = self.engine.users.authenticate(name, password) else {
            let place = if self.caller == Caller::Exec { Place::Exec } else { Place::TopLevel };
            self.log_denial(&self.session.client, Reason::Auth, place, command, name);
            return Err(Error::fixed("WRONGPASS invalid username-password pair or user is disabled."));
        };
        self.session.client.details.lock().user = Arc::clone(&user);
        (self.session.user, self.session.needs_login) = (user, false);
        Ok(())
    }
}
