//! Predicts one load's peak over one horizon, and learns from how each prediction turned out.
//!
//! Time is cut into steps, twelve to the horizon, and only each step's peak is kept. So the rate of
//! sampling changes neither the size of the state nor the meaning of a constant.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::record::{Appetite, RETAINED, Record, Terms};
use super::rhythm::{Echo, Rhythm};

const STEPS_AHEAD: u64 = 12;
const MOST_VIEWS: usize = 3;

/// In a guess, the weight of the last step against the last horizon.
const LATEST_SHARE: f32 = 0.75;
/// How far a guess rises toward a peak that only one earlier day had at this time.
const SINGLE_ECHO_SHARE: f32 = 0.6;
/// Jitter is the mean change from step to step, over this many.
const JITTER_STEPS: f32 = 2016.0;
/// As a share of the scale.
const LEAST_JITTER: f32 = 0.0015;

/// Each miss beyond those aimed at raises the price of the next by about this share.
const PRICE_PER_DEBT: f32 = 0.05;
const MOST_DEBT: f32 = 40.0;
const DEBT_RETAINED: f32 = 1.0 - 1.0 / 2016.0;

/// What differs between the horizons.
pub(super) struct Shape {
    pub step_seconds: u64,
    /// One for each view: how much of its guess is the old peak.
    pub old_peak_shares: &'static [f32],
    /// How slowly the old peak fades.
    pub old_peak_steps: f32,
    /// The earlier days that are expected to repeat.
    pub days_back: &'static [usize],
    pub caution: f32,
    pub caution_steps: f32,
}

pub(super) struct Now {
    pub seconds: u64,
    pub load: f32,
    pub ceiling: f32,
    pub scale: f32,
    pub newcomers: f32,
    /// The shorter horizon's prediction.
    pub at_least: f32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Forecaster {
    /// The steps whose horizon has not passed, oldest first. Those with no sample are left out.
    waiting: VecDeque<Step>,
    open: Option<Step>,
    last_sample_seconds: u64,
    /// The previous step's peak, and until when it counts as the present.
    lingering: (f32, u64),
    /// Of the last horizon, before the open step.
    recent_peak: f32,
    /// Rises with the load at once, and sinks slowly toward the recent peak.
    old_peak: f32,
    echo: Echo,
    /// And the number of steps in it.
    jitter: (f32, f32),
    /// The largest overshoot so far.
    precedent: f32,
    /// Misses beyond those aimed at.
    debt: f32,
    views: Vec<View>,
    /// At which the views' margins were chosen.
    #[serde(skip)]
    scale: f32,
}

/// Whether old peaks come back differs from host to host. So several views of that are kept, and
/// each counts by how well it has done.
#[derive(Debug, Default, Serialize, Deserialize)]
struct View {
    record: Record,
    /// What its predictions have cost, in misses.
    loss: f32,
    #[serde(skip)]
    weight: f32,
    #[serde(skip)]
    margin: f32,
}

/// A step, with the last prediction that was made in it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Step {
    number: u64,
    peak: f32,
    /// The peak, less what tasks that have left since used.
    remaining: f32,
    predicted: f32,
    ceiling: f32,
    scale: f32,
    /// The largest surprise that is taken at its word.
    credible: f32,
    guesses: [Guess; MOST_VIEWS],
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Guess {
    base: f32,
    predicted: f32,
}

impl Step {
    fn is_miss(&self, predicted: f32, peak: f32) -> bool {
        peak > predicted && predicted < self.ceiling
    }
}

impl Forecaster {
    pub fn observe(
        &mut self,
        shape: &Shape,
        now: &Now,
        rhythm: &Rhythm,
        appetite: Appetite,
    ) -> f32 {
        // Samples that come about a step apart fall mid-step, so none shares a step by chance.
        let number = now.seconds.saturating_add(shape.step_seconds / 2) / shape.step_seconds;
        let current = self.open.filter(|open| open.number == number);
        if current.is_none() {
            self.start_step(shape, number, now, appetite);
            self.echo = rhythm.echo(shape.days_back, STEPS_AHEAD * shape.step_seconds);
        }
        let mut step = current.unwrap_or(Step {
            number,
            credible: self.credible(now.scale, appetite),
            ..Step::default()
        });
        step.peak = step.peak.max(now.load);
        step.remaining = step.remaining.max(now.load);
        (step.ceiling, step.scale) = (now.ceiling, now.scale);
        self.old_peak = self.old_peak.max(now.load);
        self.last_sample_seconds = now.seconds;

        let (lingering, until) = self.lingering;
        let latest = step
            .remaining
            .max(if now.seconds < until { lingering } else { 0.0 });
        if current.is_none() || (now.scale - self.scale).abs() > now.scale / 8.0 {
            self.choose_margins(shape, now, latest, appetite);
        }
        let (mut blend, mut lowest) = (0.0, now.ceiling);
        for ((view, share), guess) in (self.views.iter())
            .zip(shape.old_peak_shares)
            .zip(&mut step.guesses)
        {
            let base = self.guess(*share, latest) + now.newcomers;
            *guess = Guess {
                base,
                predicted: (base + view.margin).min(now.ceiling),
            };
            blend += view.weight * guess.predicted;
            lowest = guess.predicted.min(lowest);
        }
        // Rounding must not make views that all lend nothing lend a little.
        step.predicted = blend.max(lowest).max(now.at_least);
        self.open = Some(step);
        step.predicted
    }

    /// Takes a departed task's use out of the peaks that guesses are made from.
    pub fn lower(&mut self, by: f32) {
        let steps = self.waiting.iter_mut().chain(&mut self.open);
        let others = [
            &mut self.old_peak,
            &mut self.recent_peak,
            &mut self.lingering.0,
        ];
        for peak in steps.map(|step| &mut step.remaining).chain(others) {
            *peak = (*peak - by).max(0.0);
        }
    }

    /// One freak must not set the margins, so a surprise counts in full only once something of its
    /// size has happened before.
    fn credible(&self, scale: f32, appetite: Appetite) -> f32 {
        let jitter = self.jitter.0 + LEAST_JITTER * scale;
        (2.0 * self.precedent).max(appetite.credible_jitters * jitter)
    }

    fn guess(&self, old_peak_share: f32, latest: f32) -> f32 {
        let toward = |from: f32, to: f32, share: f32| from + share * (to - from).max(0.0);
        let lately = toward(latest, self.recent_peak, 1.0 - LATEST_SHARE);
        let usual = toward(lately, self.old_peak, old_peak_share);
        toward(usual, self.echo.highest, SINGLE_ECHO_SHARE).max(self.echo.repeated)
    }

    fn start_step(&mut self, shape: &Shape, number: u64, now: &Now, appetite: Appetite) {
        self.views
            .resize_with(shape.old_peak_shares.len(), View::default);
        let Some(closed) = self.open.take() else {
            return;
        };
        if let (Some(oldest), Some(previous)) = (self.waiting.front(), self.waiting.back()) {
            let (mean, count) = self.jitter;
            let change = (closed.remaining - previous.remaining)
                .abs()
                .min(oldest.credible);
            let count = (count + 1.0).min(JITTER_STEPS);
            self.jitter = (mean + (change - mean) / count, count);
        }
        self.waiting.push_back(closed);
        self.judge_until(number, appetite);

        let lingers_for = shape.step_seconds * 3 / 4;
        self.lingering = (
            closed.remaining,
            self.last_sample_seconds.saturating_add(lingers_for),
        );
        self.recent_peak = (self.waiting.iter())
            .filter(|step| number.saturating_sub(step.number) < STEPS_AHEAD)
            .fold(0.0, |peak, step| step.remaining.max(peak));
        // A gap is no evidence of calm, so however long, it fades no more than one horizon does.
        let elapsed = number.saturating_sub(closed.number).min(STEPS_AHEAD) as f32;
        let fall = (self.old_peak - self.recent_peak.max(now.load)).max(0.0);
        self.old_peak -= fall * elapsed / (elapsed + shape.old_peak_steps);
    }

    /// A step with no sample in its horizon is judged by the next one that there was.
    fn judge_until(&mut self, number: u64, appetite: Appetite) {
        while self.waiting.len() > 1
            && let Some(step) =
                (self.waiting).pop_front_if(|step| number.saturating_sub(step.number) > STEPS_AHEAD)
        {
            let next = self.waiting.front().map_or(0.0, |next| next.peak);
            let peak = (self.waiting.iter())
                .take_while(|later| later.number.saturating_sub(step.number) <= STEPS_AHEAD)
                .fold(next, |peak, later| later.peak.max(peak));
            self.judge(&step, peak, appetite);
        }
    }

    fn judge(&mut self, step: &Step, peak: f32, appetite: Appetite) {
        let misses = |predicted| f32::from(step.is_miss(predicted, peak));
        for (view, guess) in self.views.iter_mut().zip(&step.guesses) {
            let overshoot = (peak - guess.base).min(step.credible);
            view.record.add(overshoot / step.scale);
            let held = guess.predicted / step.scale / appetite.price;
            view.loss = view.loss * RETAINED + held + misses(guess.predicted);
        }
        self.precedent = (self.precedent * RETAINED).max(peak - step.guesses[0].base);
        self.debt = (self.debt * DEBT_RETAINED + misses(step.predicted) - appetite.aimed_rate)
            .clamp(-MOST_DEBT, MOST_DEBT);
    }

    fn choose_margins(&mut self, shape: &Shape, now: &Now, latest: f32, appetite: Appetite) {
        let price = appetite.price * (PRICE_PER_DEBT * self.debt).exp();
        let least_loss =
            (self.views.iter()).fold(f32::INFINITY, |least, view| view.loss.min(least));
        let mut views = std::mem::take(&mut self.views);
        for (view, share) in views.iter_mut().zip(shape.old_peak_shares) {
            let base = self.guess(*share, latest);
            let terms = Terms {
                room: (now.ceiling - base).max(0.0) / now.scale,
                price,
                caution: shape.caution,
                caution_steps: shape.caution_steps,
            };
            view.margin = view.record.margin(&terms) * now.scale;
            // One surprise makes a horizon's worth of misses.
            view.weight = ((least_loss - view.loss) / STEPS_AHEAD as f32).exp();
        }
        let total: f32 = views.iter().map(|view| view.weight).sum();
        views.iter_mut().for_each(|view| view.weight /= total);
        (self.views, self.scale) = (views, now.scale);
    }
}
