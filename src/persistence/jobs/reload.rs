//! `DEBUG RELOAD`: the snapshot file in place of the data.

use std::sync::Arc;

use anyhow::{Context, bail};
use tokio::task::JoinHandle;

use super::Jobs;
use crate::engine::Exclusive;
use crate::persistence::files::{merged, read_snapshot_file};
use crate::scripting::Libraries;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Reload: u8 {
        const NOSAVE = 1;
        const NOFLUSH = 1 << 1;
        const MERGE = 1 << 2;
    }
}

impl Jobs {
    pub fn reload(self: &Arc<Self>, options: Reload) -> JoinHandle<anyhow::Result<()>> {
        self.spawn(move |jobs| {
            jobs.with_directory(|directory| {
                let mut turn = jobs.turn();
                if !options.contains(Reload::NOSAVE) {
                    jobs.save_now(directory, &mut turn.begin())?;
                }
                jobs.load_snapshot(&mut turn.begin(), options).context("Error trying to load the RDB dump")?;
                drop(turn);
                // The data may no longer be what the log says.
                let may_differ = options.contains(Reload::NOSAVE) && directory.has_log();
                if may_differ { jobs.write_base(directory) } else { Ok(()) }
            })
        })
    }

    fn load_snapshot(&self, sole: &mut Exclusive, options: Reload) -> anyhow::Result<()> {
        let (config, moment) = (self.engine.config(), *sole.moment());
        let mut loaded = read_snapshot_file(&self.disk, &config.dbfilename, &config)?;
        let (mut libraries, state) = (Libraries::from_sources(&loaded.libraries)?, &mut *sole.state);
        if options.contains(Reload::NOFLUSH) {
            for (db, database) in state.store.databases().iter().enumerate() {
                for record in database.table().iter() {
                    if loaded.store.databases()[db].table().get(record.key()).is_none() {
                        loaded.store.load(db, record.clone(), &moment);
                    } else if !options.contains(Reload::MERGE) {
                        bail!("the snapshot has the key \"{}\" too", record.key().escape_ascii());
                    }
                }
            }
            let known = &state.catalogue.libraries;
            if let Some(twin) =
                known.iter().find(|old| libraries.contains(&old.name) && !options.contains(Reload::MERGE))
            {
                bail!("Library '{}' already exists", twin.name);
            }
            libraries = merged(known, libraries)?;
        }
        state.store.replace_data(loaded.store, moment.now);
        state.catalogue.libraries = libraries;
        sole.commit();
        Ok(())
    }
}
