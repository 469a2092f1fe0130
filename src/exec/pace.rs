//! Decides whether a call uses the workers. That never affects its results.
//!
//! Handing work over costs from a third of a microsecond to several, depending on where the system has put the threads
//! and on whether they are awake. No cost model can know that, so short calls are timed both ways now and then.

use std::time::Duration;

/// Sharing always pays for a call that takes longer than this.
const LONG_CALL: Duration = Duration::from_micros(150);
const SAMPLES: usize = 7;
/// These calls wake the workers and move the weights between caches, and so are not timed.
const SETTLING: usize = 9;
/// With so many calls from one trial to the next, the trials stay out of the 99th percentile.
const PERIOD: usize = 2048;
/// A worker's core is not spent for less than this gain.
const LEAST_GAIN: f32 = 1.04;
/// One call that finds a core free would wake a worker, which then spins on a core that a caller needs.
const CALLS_AFTER_A_CROWD: u8 = 16;

/// What one caller has learned, for each power of two in the number of elements that it feeds.
#[derive(Default)]
pub struct Pace {
    habits: [Habit; 24],
    calls_until_uncrowded: u8,
}

/// A period starts with timed calls in the usual way, and goes on with a trial of the other way.
#[derive(Default)]
struct Habit {
    is_alone: bool,
    position: usize,
    /// Seconds for each element, in the usual way and in the other.
    samples: [[f32; SAMPLES]; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub is_alone: bool,
    /// If so, its time goes to [`Pace::learn`].
    pub is_timed: bool,
}

const TRIAL: std::ops::Range<usize> = SAMPLES..SAMPLES + SETTLING + SAMPLES;

impl Pace {
    /// A call `is_crowded` if callers already occupy as many cores as the session may use.
    #[inline]
    pub fn next(&mut self, elements: usize, is_crowded: bool) -> Turn {
        let wait = &mut self.calls_until_uncrowded;
        *wait = if is_crowded { CALLS_AFTER_A_CROWD } else { wait.saturating_sub(1) };
        if *wait > 0 {
            return Turn { is_alone: true, is_timed: false };
        }
        let habit = self.habit(elements);
        let position = habit.position;
        habit.position = (position + 1) % PERIOD;
        Turn { is_alone: habit.is_alone != TRIAL.contains(&position), is_timed: sample_at(position).is_some() }
    }

    pub fn learn(&mut self, elements: usize, time: Duration) {
        let habit = self.habit(elements);
        let Some((way, index)) = habit.position.checked_sub(1).and_then(sample_at) else { return };
        let elements = elements.max(1) as f32;
        habit.samples[way][index] = time.as_secs_f32() / elements;
        if index + 1 < SAMPLES {
            return;
        }
        let [usual, other] = habit.samples.map(median);
        if way == 1 {
            let (alone, shared) = if habit.is_alone { (usual, other) } else { (other, usual) };
            habit.is_alone = alone < shared * LEAST_GAIN;
        } else if !habit.is_alone && usual * elements > LONG_CALL.as_secs_f32() {
            habit.position = TRIAL.end;
        }
    }

    fn habit(&mut self, elements: usize) -> &mut Habit {
        &mut self.habits[(elements.max(1).ilog2() as usize).min(self.habits.len() - 1)]
    }
}

fn sample_at(position: usize) -> Option<(usize, usize)> {
    match position.checked_sub(TRIAL.end - SAMPLES) {
        Some(index) => (index < SAMPLES).then_some((1, index)),
        None => (position < SAMPLES).then_some((0, position)),
    }
}

fn median(mut samples: [f32; SAMPLES]) -> f32 {
    *samples.select_nth_unstable_by(SAMPLES / 2, f32::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many calls of one period run alone, if each way takes so many microseconds.
    fn calls_alone(pace: &mut Pace, elements: usize, alone: u64, shared: u64) -> usize {
        let mut call = || {
            let turn = pace.next(elements, false);
            if turn.is_timed {
                pace.learn(elements, Duration::from_micros(if turn.is_alone { alone } else { shared }));
            }
            turn.is_alone
        };
        (0..PERIOD).filter(|_| call()).count()
    }

    #[test]
    fn short_calls_follow_the_faster_way_for_their_size() {
        let pace = &mut Pace::default();
        assert_eq!(calls_alone(pace, 100, 20, 30), PERIOD - SAMPLES);
        assert_eq!(calls_alone(pace, 1000, 100, 60), TRIAL.len());
        assert_eq!(calls_alone(pace, 100, 20, 30), PERIOD - TRIAL.len());
        assert_eq!(calls_alone(pace, 100, 20, 15), SAMPLES);
    }

    #[test]
    fn a_long_call_is_never_tried_alone() {
        assert_eq!(calls_alone(&mut Pace::default(), 100, 2000, 1000), 0);
    }

    #[test]
    fn a_crowd_is_remembered_for_a_while() {
        let pace = &mut Pace::default();
        assert!(pace.next(100, true).is_alone);
        assert_eq!(calls_alone(pace, 100, 2000, 1000), usize::from(CALLS_AFTER_A_CROWD) - 1);
    }
}
