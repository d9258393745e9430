//! How a topic's keys are distributed.

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    /// This many keys, all equally likely.
    Uniform(u32),
    /// This many keys, of which the nth is 1/n as likely as the first.
    Zipf(u32),
}

impl Keys {
    pub fn count(self) -> u32 {
        let (Self::Uniform(count) | Self::Zipf(count)) = self;
        count
    }

    pub fn picker(self) -> KeyPicker {
        let mut total = 0.0;
        let add_weight = |rank| {
            total += match self {
                Self::Uniform(_) => 1.0,
                Self::Zipf(_) => 1.0 / f64::from(rank),
            };
            total
        };
        KeyPicker { running_weights: (1..=self.count()).map(add_weight).collect() }
    }
}

pub struct KeyPicker {
    running_weights: Vec<f64>,
}

impl KeyPicker {
    /// A key's number, from 0.
    pub fn pick(&self, rng: &mut Rng) -> u32 {
        let point = rng.f64() * self.running_weights.last().expect("there is a key");
        self.running_weights.partition_point(|&weight| weight < point) as u32
    }
}
