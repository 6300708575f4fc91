//! Counts RESP2 replies as they stream by, without building them.

use anyhow::{Context, Result, bail};
use moonwake_resp::parse_integer;

#[derive(Default)]
pub struct ReplyCounter {
    /// Values still due in the reply that has begun.
    owed: usize,
    /// Bytes still due in the string that has begun.
    skip: usize,
}

impl ReplyCounter {
    /// Gives the replies completed and the bytes used: all but an unfinished line. An error at any depth fails.
    pub fn count(&mut self, bytes: &[u8]) -> Result<(usize, usize)> {
        let (mut replies, mut at) = (0, 0);
        loop {
            if self.skip > 0 {
                let taken = self.skip.min(bytes.len() - at);
                (at, self.skip) = (at + taken, self.skip - taken);
                if self.skip > 0 {
                    return Ok((replies, at));
                }
            } else {
                let Some(end) = bytes[at..].iter().position(|byte| *byte == b'\n') else { return Ok((replies, at)) };
                self.begin_value(&bytes[at..at + end])?;
                at += end + 1;
            }
            replies += usize::from(self.owed == 0 && self.skip == 0);
        }
    }

    fn begin_value(&mut self, line: &[u8]) -> Result<()> {
        self.owed = self.owed.saturating_sub(1);
        let length = |digits| parse_integer(digits).context("the server sent a bad length");
        match line {
            [b'+' | b':', ..] | b"$-1\r" | b"*-1\r" => {}
            [b'$', digits @ .., b'\r'] => self.skip = length(digits)? as usize + 2,
            [b'*', digits @ .., b'\r'] => self.owed += length(digits)? as usize,
            _ => bail!("the server replied {}", line.trim_ascii().escape_ascii()),
        }
        Ok(())
    }
}
