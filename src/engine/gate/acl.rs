//! Logging in, and holding each call to its user's rules.

use std::sync::Arc;

use super::Gate;
use crate::acl::{CallSite, Denial, LogEntry, Reason, User};
use crate::engine::{Client, Entry, Session};
use crate::protocol::{Args, Error, Outcome};

impl Gate<'_> {
    #[inline]
    pub(super) fn authorize(&self, session: &Session, place: CallSite, entry: &Entry, args: Args) -> Outcome {
        let is_queued = place == CallSite::TopLevel && session.multi.is_open();
        session.user.check(entry.id, &entry.spec, args, (!is_queued).then_some(session.db)).map_err(|denial| {
            session.publish_activity(self.worker.moment.now);
            let place = if is_queued { CallSite::Multi } else { place };
            self.deny(&session.client, &session.user, denial, args, place)
        })
    }

    pub(super) fn authorize_waiter(
        &self,
        client: &Client,
        user: &User,
        db: usize,
        entry: &Entry,
        args: Args,
    ) -> Outcome {
        user.check(entry.id, &entry.spec, args, Some(db))
            .map_err(|denial| self.deny(client, user, denial, args, CallSite::TopLevel))
    }

    /// `command` is `AUTH` or `HELLO`, for the log.
    pub(in crate::engine) fn authenticate(
        &self,
        session: &Session,
        place: CallSite,
        [command, name, password]: [&[u8]; 3],
    ) -> Result<Arc<User>, Error> {
        self.engine.users.authenticate(name, password).ok_or_else(|| {
            session.publish_activity(self.worker.moment.now);
            self.log_denial(&session.client, Reason::Auth, place, command, name);
            Error::fixed("WRONGPASS invalid username-password pair or user is disabled.")
        })
    }

    #[cold]
    fn deny(&self, client: &Client, user: &User, denial: Denial, args: Args, place: CallSite) -> Error {
        self.log_denial(client, denial.reason, place, denial.object(args), user.name());
        denial.error(user.name(), args, place)
    }

    fn log_denial(&self, client: &Client, reason: Reason, place: CallSite, object: &[u8], user: &[u8]) {
        let entry = LogEntry::new(reason, place, object, user, client.describe(), self.worker.moment.now);
        self.engine.denials.lock().add(entry, self.worker.config.acllog_max_len);
    }
}
