//! How long calls took, in four buckets for each doubling from 128 ns to about ten minutes.
//!
//! Each thread records in a [`Histogram`] of its own, and whoever reads them adds them up in a [`Distribution`].

use std::time::Duration;

use super::Counter;

const UNIT_BITS: u32 = 7;
const BUCKETS: usize = 128;
/// [`Distribution::doublings`] starts at this power of two of nanoseconds: about a microsecond.
pub(super) const FIRST_POWER: u32 = 10;

pub struct Histogram([Counter; BUCKETS]);

impl Default for Histogram {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Counter::default()))
    }
}

#[inline]
fn bucket_of(nanos: u64) -> usize {
    let units = nanos >> UNIT_BITS;
    let shift = (units | 4).ilog2() - 2;
    (4 * shift as usize + (units >> shift) as usize).min(BUCKETS - 1)
}

fn middle_of(bucket: usize) -> Duration {
    let shift = (bucket / 4).saturating_sub(1);
    let lowest = (bucket - 4 * shift) as u64;
    Duration::from_nanos((2 * lowest + 1) << (shift as u32 + UNIT_BITS - 1))
}

impl Histogram {
    #[inline]
    pub fn record(&self, nanos: u64) {
        self.0[bucket_of(nanos)].add(1);
    }

    pub fn reset(&self) {
        self.0.iter().for_each(Counter::reset);
    }
}

#[derive(Clone)]
pub struct Distribution([u64; BUCKETS]);

impl Default for Distribution {
    fn default() -> Self {
        Self([0; BUCKETS])
    }
}

impl Distribution {
    pub fn of<'h>(histograms: impl IntoIterator<Item = &'h Histogram>) -> Self {
        let mut sum = Self::default();
        histograms.into_iter().for_each(|histogram| sum.add_since(histogram, &Self([0; _])));
        sum
    }

    /// Adds the calls that `histogram` has recorded since it stood at `earlier`.
    pub fn add_since(&mut self, histogram: &Histogram, earlier: &Self) {
        for ((sum, now), then) in self.0.iter_mut().zip(&histogram.0).zip(&earlier.0) {
            *sum += now.get().saturating_sub(*then);
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Within an eighth of the true time, or 64 ns. Zero if there was no call.
    pub fn percentile(&self, percent: f64) -> Duration {
        let (rank, mut seen) = (((self.count() as f64 * percent / 100.0).ceil() as u64).max(1), 0);
        let reached = self.0.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        reached.map_or(Duration::ZERO, middle_of)
    }

    /// Powers of two of nanoseconds, each with the number of calls that took less.
    pub fn doublings(&self) -> impl Iterator<Item = (u64, u64)> {
        let (first, rest) = self.0.split_at(bucket_of(1 << FIRST_POWER));
        [first].into_iter().chain(rest.chunks(4)).zip(FIRST_POWER..).scan(0, |below, (buckets, power)| {
            *below += buckets.iter().sum::<u64>();
            Some((1 << power, *below))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_sorted_times() {
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..50 {
            let (histograms, longest) = (<[Histogram; 2]>::default(), 1 << random.u32(8..38));
            let edges = [1023, 1024, longest - 1];
            let mut times: Vec<u64> = (0..random.usize(..300)).map(|_| random.u64(..longest)).chain(edges).collect();
            times.iter().for_each(|nanos| histograms[random.usize(..2)].record(*nanos));
            times.sort_unstable();
            let distribution = Distribution::of(&histograms);
            for (bound, below) in distribution.doublings() {
                assert_eq!(below as usize, times.partition_point(|nanos| *nanos < bound), "below {bound}");
            }
            for percent in [0, 50, 99, 100] {
                let exact = times[(times.len() * percent).div_ceil(100).max(1) - 1];
                let found = distribution.percentile(percent as f64).as_nanos() as u64;
                assert!(found.abs_diff(exact) <= (exact / 8).max(64), "p{percent} is {exact}, not {found}");
            }
        }
        assert_eq!(Distribution::default().percentile(50.0), Duration::ZERO);
    }
}
