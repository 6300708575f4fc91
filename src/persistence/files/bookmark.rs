//! Where the data stands in the replication stream.

use crate::rdb::Aux;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bookmark {
    /// Replication's own description of whose stream this is. Empty if there has been none.
    pub history: Vec<u8>,
    pub offset: u64,
    /// The database that the stream has selected.
    pub stream_db: usize,
}

const HISTORY: &[u8] = b"moonwake-history";
const ID: &[u8] = b"repl-id";
const OFFSET: &[u8] = b"repl-offset";
const STREAM_DB: &[u8] = b"repl-stream-db";

impl Bookmark {
    /// Reads a snapshot's aux fields. In one from Redis or Valkey, the history is just the replication id.
    pub(super) fn of_aux(aux: &Aux, databases: usize) -> Option<Self> {
        let field = |name| aux.iter().find(|(field, _)| field == name).map(|(_, value)| value);
        let number = |name| str::from_utf8(field(name)?).ok()?.parse::<u64>().ok();
        let stream_db = usize::try_from(number(STREAM_DB)?).ok().filter(|db| *db < databases)?;
        Some(Self { history: field(HISTORY).or_else(|| field(ID))?.clone(), offset: number(OFFSET)?, stream_db })
    }

    pub fn to_aux(&self) -> Aux {
        let (offset, stream_db) = (self.offset.to_string().into(), self.stream_db.to_string().into());
        vec![(HISTORY.into(), self.history.clone()), (OFFSET.into(), offset), (STREAM_DB.into(), stream_db)]
    }
}
