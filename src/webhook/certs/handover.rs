//! Changing to a new certificate without failing a call.
//!
//! A new authority is first only offered, beside the old one. Its certificate is served once the webhook
//! configurations have trusted it for a moment. The old authority stays on offer for a while, for slower replicas.

use std::time::{Duration, Instant};

use super::pair::Pair;

/// Time for every API server to see a changed configuration.
const SPREAD: Duration = Duration::from_secs(5);
/// Time for every replica to follow. The kubelet can take minutes to update a mounted Secret.
const OVERLAP: Duration = Duration::from_mins(15);
const MAX_RETIRED: usize = 4;

/// Which of the two certificates the registered `caBundle` trusts.
#[derive(Clone, Copy, Debug)]
pub struct Trust {
    pub served: bool,
    pub next: bool,
}

pub struct Handover {
    pub served: Pair,
    pub next: Option<Pair>,
    next_trusted_since: Option<Instant>,
    /// Old authorities in PEM, newest first, and until when each stays in the bundle.
    retired: Vec<(String, Instant)>,
}

impl Handover {
    pub fn new(served: Pair) -> Self {
        Self {
            served,
            next: None,
            next_trusted_since: None,
            retired: Vec::new(),
        }
    }

    /// Takes note of what the source holds now.
    pub fn offer(&mut self, pair: Pair) {
        if self.next.as_ref().is_none_or(|next| next.pems != pair.pems) {
            self.next = if pair.pems == self.served.pems {
                None
            } else {
                Some(pair)
            };
            self.next_trusted_since = None;
        }
    }

    /// Starts to serve the next certificate if that is safe, or if the served one does not work either.
    pub fn advance(&mut self, trust: Trust, now: Instant) {
        self.next_trusted_since = if trust.next {
            self.next_trusted_since.or(Some(now))
        } else {
            None
        };
        let has_spread = self.next_trusted_since.is_some_and(|since| now >= since + SPREAD);
        let same_authority = |next: &Pair| next.pems.ca == self.served.pems.ca;
        if let Some(next) = self
            .next
            .take_if(|next| has_spread || !trust.served || (trust.next && same_authority(next)))
        {
            let old = std::mem::replace(&mut self.served, next);
            self.retired.insert(0, (old.pems.ca, now + OVERLAP));
            self.retired.truncate(MAX_RETIRED);
        }
    }

    /// The authorities to register, in PEM. Their order is fixed, so that a step of the handover changes nothing.
    pub fn bundle(&self, now: Instant) -> String {
        let retired = self
            .retired
            .iter()
            .filter(|(_, until)| now < *until)
            .map(|(ca, _)| ca.trim());
        let current = self.next.iter().chain([&self.served]).map(|pair| pair.pems.ca.trim());
        let authorities: std::collections::BTreeSet<_> = current.chain(retired).collect();
        authorities.into_iter().flat_map(|ca| [ca, "\n"]).collect()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::webhook::certs::pair::{Pems, YEAR};

    fn pair() -> Pair {
        Pair::check(
            Pems::issue(&["a".into()], Timestamp::now(), YEAR).unwrap(),
            None,
            Timestamp::now(),
        )
        .unwrap()
    }

    #[test]
    fn a_new_authority_is_offered_then_served_and_the_old_one_goes_last() {
        let old = pair();
        let new = pair();
        let start = Instant::now();
        let mut handover = Handover::new(old.clone());
        let mut step = |trusted, after| {
            handover.offer(new.clone());
            handover.advance(
                Trust {
                    served: true,
                    next: trusted,
                },
                start + after,
            );
            let bundle = handover.bundle(start + after);
            assert!(new.chain.is_trusted_by(bundle.as_bytes()));
            (
                handover.served.pems == new.pems,
                old.chain.is_trusted_by(bundle.as_bytes()),
            )
        };
        assert_eq!(step(false, Duration::ZERO), (false, true));
        assert_eq!(step(false, OVERLAP), (false, true));
        assert_eq!(step(true, OVERLAP), (false, true));
        assert_eq!(step(true, OVERLAP + SPREAD), (true, true));
        assert_eq!(step(true, OVERLAP * 3), (true, false));
    }

    #[test]
    fn a_certificate_that_nobody_trusts_is_dropped_at_once() {
        let mut handover = Handover::new(pair());
        let new = pair();
        handover.offer(new.clone());
        handover.advance(
            Trust {
                served: false,
                next: true,
            },
            Instant::now(),
        );
        assert!(handover.served.pems == new.pems);
    }
}
