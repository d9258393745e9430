//! How many requests may be out at once. It starts low, doubles with each round of successes, and halves when the
//! endpoint asks for less. After that it grows by one in each round, as TCP's window does.
//!
//! Latency plays no part. Slow keys and slow days would both read as overload.

/// A service that has just started is cold, and its first requests are slow.
const FIRST_LIMIT: u32 = 8;

pub struct Pace {
    ceiling: f64,
    limit: f64,
    is_starting: bool,
    /// The number of the newest request.
    sent: u64,
    /// Requests up to this one went out under an older limit. Their failures are one and the same overload.
    lowered_after: u64,
}

impl Pace {
    pub fn new(ceiling: u32) -> Self {
        let limit = FIRST_LIMIT.min(ceiling).into();
        Self { ceiling: ceiling.into(), limit, is_starting: true, sent: 0, lowered_after: 0 }
    }

    pub fn start_again(&mut self) {
        *self = Self { sent: self.sent, lowered_after: self.sent, ..Self::new(self.ceiling as u32) };
    }

    pub fn limit(&self) -> usize {
        self.limit as usize
    }

    /// Numbers a request that goes out now.
    pub fn send(&mut self) -> u64 {
        self.sent += 1;
        self.sent
    }

    pub fn succeeded(&mut self) {
        self.limit = (self.limit + if self.is_starting { 1.0 } else { 1.0 / self.limit }).min(self.ceiling);
    }

    pub fn overloaded(&mut self, request: u64) {
        if request > self.lowered_after {
            (self.limit, self.is_starting, self.lowered_after) = ((self.limit / 2.0).max(1.0), false, self.sent);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits_of_rounds(pace: &mut Pace, rounds: usize) -> Vec<usize> {
        let round = |_| {
            let limit = pace.limit();
            (0..limit).for_each(|_| pace.succeeded());
            limit
        };
        (0..rounds).map(round).collect()
    }

    #[test]
    fn it_doubles_to_the_ceiling_and_halves_once_for_each_overload() {
        let mut pace = Pace::new(100);
        assert_eq!(limits_of_rounds(&mut pace, 6), [8, 16, 32, 64, 100, 100]);

        let requests: Vec<_> = (0..100).map(|_| pace.send()).collect();
        requests.into_iter().for_each(|request| pace.overloaded(request));
        assert_eq!(limits_of_rounds(&mut pace, 4), [50, 50, 51, 52]);

        for _ in 0..20 {
            let request = pace.send();
            pace.overloaded(request);
        }
        assert_eq!(pace.limit(), 1);
    }
}
