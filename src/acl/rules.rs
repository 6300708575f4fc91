//! Everything that is known about one user, built up rule by rule.

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::{Catalog, Denial, Selector};
use crate::commands::Spec;
use crate::protocol::{Args, Error};

type PasswordHash = [u8; 32];

#[derive(Debug)]
pub struct RuleError {
    pub rule: Vec<u8>,
    /// `None` for a selector that is never closed.
    pub problem: Option<&'static str>,
}

impl From<RuleError> for Error {
    fn from(RuleError { rule, problem }: RuleError) -> Self {
        match problem {
            Some(problem) => Self::quoting("ERR Error in ACL SETUSER modifier '", &rule, &format!("': {problem}")),
            None => Self::quoting("ERR Unmatched parenthesis in acl selector starting at '", &rule, "'."),
        }
    }
}

#[derive(Clone)]
pub struct Rules {
    enabled: bool,
    needs_no_password: bool,
    /// Only for display: every payload is checked.
    skips_sanitizing: bool,
    passwords: Vec<PasswordHash>,
    /// The user's own permissions, then those given in parentheses.
    selectors: Vec<Selector>,
}

impl Rules {
    /// A user who is off and may do nothing.
    pub(super) fn new(all_channels: bool) -> Self {
        let selectors = vec![Selector::new(all_channels)];
        Self { enabled: false, needs_no_password: false, skips_sanitizing: false, passwords: Vec::new(), selectors }
    }

    /// `all_channels` is what a reset user or a new selector starts with.
    pub(super) fn with(mut self, rules: Args, catalog: &Catalog, all_channels: bool) -> Result<Self, RuleError> {
        let mut words = rules.iter();
        while let Some(first) = words.next() {
            let mut rule = first.to_vec();
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                rule.push(b' ');
                rule.extend(*words.next().ok_or_else(|| RuleError { rule: first.to_vec(), problem: None })?);
            }
            if let Err(problem) = self.apply(&rule, catalog, all_channels) {
                return Err(RuleError { rule, problem: Some(problem) });
            }
        }
        Ok(self)
    }

    fn apply(&mut self, rule: &[u8], catalog: &Catalog, all_channels: bool) -> Result<(), &'static str> {
        match &rule.to_ascii_lowercase()[..] {
            b"" => {}
            b"on" => self.enabled = true,
            b"off" => self.enabled = false,
            b"nopass" => self.set_password(None),
            b"resetpass" => (self.needs_no_password, self.passwords) = (false, Vec::new()),
            b"sanitize-payload" => self.skips_sanitizing = false,
            b"skip-sanitize-payload" => self.skips_sanitizing = true,
            b"clearselectors" => self.selectors.truncate(1),
            b"reset" => *self = Self::new(all_channels),
            [b'>' | b'#', ..] => {
                let hash = hash_in(rule)?;
                if !self.passwords.contains(&hash) {
                    self.passwords.push(hash);
                }
                self.needs_no_password = false;
            }
            [b'<' | b'!', ..] => {
                let hash = hash_in(rule)?;
                let known = self.passwords.iter().position(|known| *known == hash);
                self.passwords
                    .remove(known.ok_or("The password you are trying to remove from the user does not exist")?);
            }
            [b'(', .., b')'] => {
                let mut selector = Selector::new(all_channels);
                let words = rule[1..rule.len() - 1].split(u8::is_ascii_whitespace);
                words.filter(|word| !word.is_empty()).try_for_each(|word| selector.apply(word, catalog))?;
                // Saved without quoting, such a pattern would seem to end the selector.
                if selector.rules().iter().any(|word| word.ends_with(b")")) {
                    return Err("A pattern inside a selector cannot end with a parenthesis: write it as [)]");
                }
                self.selectors.push(selector);
            }
            _ => self.selectors[0].apply(rule, catalog)?,
        }
        Ok(())
    }

    /// Makes this the only password; with `None`, any will do.
    pub(super) fn set_password(&mut self, password: Option<&[u8]>) {
        self.needs_no_password = password.is_none();
        self.passwords = password.map(|password| Sha256::digest(password).into()).into_iter().collect();
    }

    pub fn needs_no_password(&self) -> bool {
        self.needs_no_password
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub(super) fn accepts(&self, password: &[u8]) -> bool {
        let given = Sha256::digest(password);
        let matched = self.passwords.iter().fold(Choice::from(0), |any, known| any | known[..].ct_eq(&given[..]));
        self.enabled && (self.needs_no_password || matched.into())
    }

    pub(super) fn allows_everything(&self) -> bool {
        self.selectors.iter().any(Selector::allows_everything)
    }

    pub(super) fn check(&self, id: usize, spec: &Spec, args: Args, db: Option<usize>) -> Result<(), Denial> {
        let mut most_telling = None;
        for selector in &self.selectors {
            let Err(denial) = selector.check(id, spec, args, db) else { return Ok(()) };
            most_telling = most_telling.max(Some(denial));
        }
        most_telling.map_or(Ok(()), Err)
    }

    pub fn allows_channel(&self, channel: &[u8], is_pattern: bool) -> bool {
        self.selectors.iter().any(|selector| selector.allows_channel(channel, is_pattern))
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let mut flags = vec![if self.enabled { "on" } else { "off" }];
        flags.extend(self.needs_no_password.then_some("nopass"));
        flags.push(if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" });
        flags
    }

    pub fn password_hashes(&self) -> Vec<String> {
        self.passwords.iter().map(hex::encode).collect()
    }

    /// Never empty: the first holds the user's own permissions.
    pub fn selectors(&self) -> &[Selector] {
        &self.selectors
    }

    /// The rules that would build this user.
    pub fn rules(&self) -> Vec<Vec<u8>> {
        let mut rules: Vec<Vec<u8>> = self.flags().into_iter().map(Into::into).collect();
        rules.extend(self.password_hashes().into_iter().map(|hash| format!("#{hash}").into()));
        rules.extend(self.selectors[0].rules());
        rules.extend(self.selectors[1..].iter().map(|it| [b"(", &it.rules().join(&b' ')[..], b")"].concat()));
        rules
    }
}

/// The password that a rule gives, as itself or as its hash.
fn hash_in(rule: &[u8]) -> Result<PasswordHash, &'static str> {
    let (mut hash, text) = ([0; 32], &rule[1..]);
    if matches!(rule[0], b'>' | b'<') {
        hash = Sha256::digest(text).into();
    } else if text.iter().any(u8::is_ascii_uppercase) || hex::decode_to_slice(text, &mut hash).is_err() {
        return Err(
            "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters",
        );
    }
    Ok(hash)
}
