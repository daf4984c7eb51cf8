//! The figures that a run's metrics show, and the counting of its stalls, verdicts and regressions.

use std::collections::{BTreeMap, HashMap, HashSet};

use gputrace_api::progress::ProgressState;
use gputrace_api::run::TrainingRunStatus;

use crate::pace::History;

/// The kinds whose counters start at 0, so that a rule sees the first one as an increase.
const USUAL_VERDICTS: [&str; 3] = ["Hang", "Straggler", "None"];

#[derive(Clone, Debug, Default)]
pub struct Figures {
    pub state: ProgressState,
    pub step_seconds: Option<f64>,
    pub baseline_seconds: Option<f64>,
    pub silent_seconds: Option<f64>,
    pub throttled_share: Option<f64>,
    pub stalls: u64,
    pub regressions: u64,
    /// By the kind of the first finding.
    pub verdicts: BTreeMap<String, u64>,
}

impl Figures {
    /// Sets the gauges. A run that has ended has no history.
    pub fn measure(&mut self, history: Option<&History>) {
        let watched = history.filter(|history| history.is_watched());
        self.step_seconds = watched.and_then(History::step_seconds);
        self.baseline_seconds = watched.and_then(History::baseline_seconds);
        self.silent_seconds = history.and_then(|history| history.reading().silent_seconds);
        self.throttled_share = history.and_then(|history| history.reading().throttled_share);
    }
}

/// What a run's status shows of the things that are counted.
#[derive(Default)]
pub struct Outcomes {
    state: ProgressState,
    /// The kind of each request's verdict, by the request's name.
    verdicts: HashMap<String, String>,
    regressed_requests: HashSet<String>,
}

impl Outcomes {
    /// `verdict` gives the kind of the verdict of the request with a name.
    pub fn of(status: &TrainingRunStatus, verdict: impl Fn(&str) -> Option<String>) -> Self {
        let regressed = status
            .captures
            .iter()
            .filter(|capture| capture.comparison.as_ref().is_some_and(|one| one.regression));
        Self {
            state: status.progress.as_ref().map(|progress| progress.state).unwrap_or_default(),
            verdicts: status.traces.iter().filter_map(|name| Some((name.clone(), verdict(name)?))).collect(),
            regressed_requests: regressed.map(|capture| capture.request.clone()).collect(),
        }
    }
}

/// The outcomes that the counters have.
#[derive(Default)]
pub struct Counted(Option<Outcomes>);

impl Counted {
    /// Takes what is there at the first look as counted, since an earlier leader has counted it.
    pub fn begin(&mut self, outcomes: impl FnOnce() -> Outcomes) {
        self.0.get_or_insert_with(outcomes);
    }

    pub fn add_new(&mut self, outcomes: Outcomes, figures: &mut Figures) {
        let before = self.0.take().unwrap_or_default();
        figures.state = outcomes.state;
        figures.stalls +=
            u64::from(outcomes.state == ProgressState::Stalled && before.state != outcomes.state);
        figures.regressions +=
            outcomes.regressed_requests.difference(&before.regressed_requests).count() as u64;
        for kind in USUAL_VERDICTS {
            figures.verdicts.entry(kind.to_owned()).or_default();
        }
        for (_, kind) in outcomes.verdicts.iter().filter(|(name, _)| !before.verdicts.contains_key(*name)) {
            *figures.verdicts.entry(kind.clone()).or_default() += 1;
        }
        self.0 = Some(outcomes);
    }
}

#[cfg(test)]
mod tests {
    use ProgressState::{Moving, Stalled};

    use super::*;

    #[test]
    fn each_stall_and_verdict_counts_once_and_those_of_an_earlier_leader_never() {
        let outcomes = |state, hangs: &[&str]| Outcomes {
            state,
            verdicts: hangs.iter().map(|&name| (name.into(), "Hang".into())).collect(),
            ..Outcomes::default()
        };
        let (mut counted, mut figures) = (Counted::default(), Figures::default());
        for (state, hangs) in [
            (Stalled, &["a"][..]),
            (Moving, &["a"]),
            (Stalled, &["a"]),
            (Stalled, &["a", "b"]),
            (Stalled, &["b"]),
        ] {
            counted.begin(|| outcomes(state, hangs));
            counted.add_new(outcomes(state, hangs), &mut figures);
        }
        assert_eq!((figures.stalls, figures.verdicts["Hang"], figures.verdicts["Straggler"]), (1, 1, 0));
    }
}
