//! `INFO clients`

use crate::engine::{CountedAs, Transaction};
use crate::figures::Report;
use crate::server::Server;

pub fn report(server: &Server, tx: &Transaction, report: &mut Report) {
    tx.publish_activity();
    let (totals, buffers) = (&tx.engine.clients.totals, server.admin.samples.lock().buffers());
    report.field("connected_clients", totals.count(CountedAs::Connected));
    report.field("maxclients", tx.config().maxclients);
    report.field("client_recent_max_input_buffer", buffers.largest_input);
    report.field("client_recent_max_output_buffer", buffers.largest_output);
    report.field("tracking_clients", tx.engine.invalidation.client_count());
    report.field("pubsub_clients", totals.count(CountedAs::Subscribed));
    report.field("watching_clients", totals.count(CountedAs::Watching));
    let Ok(state) = tx.state() else { return };
    report.field("blocked_clients", state.blocked.client_count() + totals.count(CountedAs::Suspended));
    report.field("clients_in_timeout_table", state.blocked.timed_client_count());
    report.field("total_watched_keys", state.store.interests().watched_count());
    report.field("total_blocking_keys", state.blocked.key_count());
    report.field("total_blocking_keys_on_nokey", state.blocked.keys_waking_on_loss());
}
