//! Replication ids with their ancestry, and the tokens that name a point in one.
//!
//! A server takes a new id whenever it starts as a primary or becomes one, so an id has only ever one writer, and an id
//! with an offset names one state of the data for good. The old id becomes an ancestor: the two share the stream up to
//! the fork.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Older ancestors are forgotten, and their tokens time out.
const MAX_ANCESTORS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplicationId([u8; 20]);

impl ReplicationId {
    pub fn random() -> Self {
        let mut bytes = [0; 20];
        getrandom::fill(&mut bytes).expect("the system has no randomness");
        Self(bytes)
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut bytes = [0; 20];
        hex::decode_to_slice(text, &mut bytes).ok().map(|()| Self(bytes))
    }
}

impl fmt::Display for ReplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Ancestor {
    id: ReplicationId,
    fork: u64,
    /// False if the real fork may lie later: a stock primary does not say where it took its id.
    is_exact: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct History {
    id: ReplicationId,
    /// Newest first, so forks never increase.
    ancestors: Vec<Ancestor>,
}

/// What a server can say of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Applied,
    NotYet,
    Diverged,
}

impl History {
    pub fn new(id: ReplicationId) -> Self {
        Self { id, ancestors: Vec::new() }
    }

    pub fn id(&self) -> ReplicationId {
        self.id
    }

    /// The previous id and where it was left.
    pub fn parent(&self) -> Option<(ReplicationId, u64)> {
        self.ancestors.first().map(|parent| (parent.id, parent.fork))
    }

    /// The history of a server that starts writing by itself at `offset`.
    pub fn fork(&self, offset: u64) -> Self {
        // A replica may have learnt of forks that it never reached.
        let mut history = self.descend(ReplicationId::random(), Ancestor { id: self.id, fork: offset, is_exact: true });
        for ancestor in history.ancestors.iter_mut().filter(|ancestor| ancestor.fork >= offset) {
            (ancestor.fork, ancestor.is_exact) = (offset, true);
        }
        history
    }

    /// The history of a replica at `offset` whose primary carries on under `id` and says no more than that.
    pub fn continued_as(&self, id: ReplicationId, offset: u64) -> Self {
        if id == self.id {
            return self.clone();
        }
        let mut history = self.descend(id, Ancestor { id: self.id, fork: offset, is_exact: false });
        for ancestor in history.ancestors.iter_mut().filter(|ancestor| ancestor.fork > offset) {
            (ancestor.fork, ancestor.is_exact) = (offset, false);
        }
        history
    }

    fn descend(&self, id: ReplicationId, parent: Ancestor) -> Self {
        let ancestors = [parent].into_iter().chain(self.ancestors.iter().copied()).take(MAX_ANCESTORS).collect();
        Self { id, ancestors }
    }

    /// Whether the stream of `id` up to `offset` is a beginning of ours.
    pub fn includes(&self, id: ReplicationId, offset: u64) -> bool {
        id == self.id || self.ancestors.iter().any(|ancestor| ancestor.id == id && offset <= ancestor.fork)
    }

    /// Whether `id` is an ancestor of `other`, both being of this history.
    pub fn is_older(&self, id: ReplicationId, other: ReplicationId) -> bool {
        let age = |id| self.ids().position(|it| it == id);
        age(other).is_some_and(|other| age(id) > Some(other))
    }

    /// Whether the two were ever one, as far as they remember.
    pub fn is_related_to(&self, other: &Self) -> bool {
        self.ids().any(|id| other.ids().any(|known| known == id))
    }

    /// Whether our stream up to `offset` is a beginning of the one that `other` has up to `other_offset`.
    pub fn is_within(&self, offset: u64, other: &Self, other_offset: u64) -> bool {
        offset <= other_offset && [self.id, self.token(offset).id].iter().any(|id| other.includes(*id, offset))
    }

    /// Newest first.
    fn ids(&self) -> impl Iterator<Item = ReplicationId> {
        [self.id].into_iter().chain(self.ancestors.iter().map(|ancestor| ancestor.id))
    }

    /// Names `offset` by the oldest id that reaches it, which is the one that most servers know.
    pub fn token(&self, offset: u64) -> Token {
        let oldest = self.ancestors.iter().rev().find(|ancestor| offset <= ancestor.fork);
        Token { id: oldest.map_or(self.id, |ancestor| ancestor.id), offset }
    }

    /// Judges a token for a server that has applied this history up to `applied`.
    pub fn judge(&self, token: Token, applied: u64) -> Verdict {
        if self.includes(token.id, token.offset) {
            if token.offset <= applied { Verdict::Applied } else { Verdict::NotYet }
        } else if self.ancestors.iter().any(|ancestor| ancestor.id == token.id && ancestor.is_exact) {
            Verdict::Diverged
        } else {
            Verdict::NotYet
        }
    }
}

/// The form kept on disk and sent to replicas: a version, the id, then `id=fork` (`id>fork` if inexact) per ancestor.
impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v1 {}", self.id)?;
        (self.ancestors.iter()).try_for_each(|Ancestor { id, fork, is_exact }| {
            write!(f, " {id}{}{fork}", if *is_exact { '=' } else { '>' })
        })
    }
}

impl From<History> for String {
    fn from(history: History) -> Self {
        history.to_string()
    }
}

impl TryFrom<String> for History {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(text.as_bytes()).ok_or("not a replication history")
    }
}

impl History {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(text).ok()?.strip_prefix("v1 ")?.split(' ');
        let id = ReplicationId::parse(words.next()?.as_bytes())?;
        let ancestors = words.take(MAX_ANCESTORS).map(|word| {
            let (id, fork) = id_and_offset(word.split_once(['=', '>'])?)?;
            Some(Ancestor { id, fork, is_exact: word.contains('=') })
        });
        Some(Self { id, ancestors: ancestors.collect::<Option<_>>()? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    id: ReplicationId,
    offset: u64,
}

impl Token {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (id, offset) = id_and_offset(str::from_utf8(text).ok()?.split_once(':')?)?;
        Some(Self { id, offset })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.id, self.offset)
    }
}

fn id_and_offset((id, offset): (&str, &str)) -> Option<(ReplicationId, u64)> {
    Some((ReplicationId::parse(id.as_bytes())?, crate::text::parse_integer(offset.as_bytes())?.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Applied, Diverged, NotYet};
    use super::*;

    fn fresh() -> History {
        History::new(ReplicationId::random())
    }

    #[test]
    fn a_token_survives_promotions_up_to_the_fork() {
        let first = fresh();
        let third = first.fork(100).fork(300);
        assert_eq!(first.judge(first.token(100), 99), NotYet);
        assert_eq!(third.judge(first.token(100), 500), Applied);
        assert_eq!(third.judge(first.token(101), 500), Diverged);
        assert_eq!(third.judge(fresh().token(1), 500), NotYet);
    }

    #[test]
    fn promoting_a_lagging_replica_moves_earlier_forks_back() {
        let first = fresh();
        let second = first.fork(200);
        assert_eq!(second.judge(first.token(150), 100), NotYet);
        assert_eq!(second.fork(100).judge(first.token(150), 900), Diverged);
    }

    #[test]
    fn a_token_from_before_a_fork_is_known_on_other_branches() {
        let first = fresh();
        assert_eq!(first.fork(150).judge(first.fork(200).token(120), 150), Applied);
    }

    #[test]
    fn a_guessed_fork_never_reports_a_loss() {
        let first = fresh();
        let second = first.continued_as(ReplicationId::random(), 100);
        assert_eq!(second.judge(first.token(100), 500), Applied);
        assert_eq!(second.judge(first.token(101), 500), NotYet);
    }

    #[test]
    fn text_forms_are_read_back_and_others_refused() {
        let history = (0..100).fold(fresh(), |history, at| history.fork(at)).continued_as(ReplicationId::random(), 200);
        assert_eq!(History::parse(history.to_string().as_bytes()).as_ref(), Some(&history));
        let token = history.token(u64::MAX / 2);
        assert_eq!(Token::parse(token.to_string().as_bytes()), Some(token));
        for offset in ["", ":", ":-1", ":+1", ":1 ", ":1:1", "0:1", ":99999999999999999999"] {
            assert_eq!(Token::parse(format!("{}{offset}", history.id).as_bytes()), None, "{offset}");
        }
    }
}
