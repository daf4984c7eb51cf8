//! Words for who holds a job up.

use gputrace_analysis::render::capitalized;
use itertools::Itertools;

use super::absence::Absence;
use super::blame::Blame;
use super::motion::Stall;
use super::rank::Rank;
use super::wait_wording::{MAX_LINES, origin_of, place_of, wait_lines};
use super::words::{doing, form, helper, names, names_with_node, numbered, subject_with_place, whereabouts};
use crate::digest::activity::Activity;
use crate::report::Culprit;

const ORDER_ADVICE: &str = "Make every rank call the same collectives in the same order. Look for a branch, a `continue` or an end of the data that only some ranks meet.";

/// What is said of the blame.
#[derive(Default)]
pub struct Account {
    /// A sentence without its full stop.
    pub accusation: String,
    /// What the one-line verdict adds to it.
    pub clause: String,
    pub details: Vec<String>,
    pub culprits: Vec<Culprit>,
    pub next_step: &'static str,
}

pub fn account(stall: &Stall<'_>, ranks: &[Rank<'_>], absence: &Absence<'_>) -> Account {
    match &stall.blame {
        Blame::Ranks(culprits) => of_ranks(stall, culprits, ranks),
        Blame::Absent(numbers) => of_absent(stall, numbers, absence, ranks.len()),
        Blame::Mismatch(sides) | Blame::Deadlock(sides) => of_sides(&stall.blame, sides),
        Blame::Astray(culprits) => of_astray(stall, culprits, ranks.len()),
        Blame::Devices(culprits) => of_devices(stall, culprits, ranks.len()),
        Blame::Nobody => of_nobody(stall, ranks, absence),
    }
}

fn culprit(rank: Rank<'_>, cause: String) -> Culprit {
    let (pod, node) = (rank.process.pod.clone(), rank.process.node.clone());
    Culprit { rank: rank.number(), pod, node, location: rank.usual().location.clone(), cause }
}

/// A rank whose fault is its call. Its location is the line of that call, where that is known.
fn caller(rank: Rank<'_>, cause: String) -> Culprit {
    let waiting = culprit(rank, cause);
    Culprit { location: rank.issuing_line().map_or(waiting.location, str::to_owned), ..waiting }
}

fn holds_it_up(who: &str, count: usize) -> String {
    format!("{} {} it up", capitalized(who), form(count, "holds", "hold"))
}

fn of_ranks(stall: &Stall<'_>, culprits: &[Rank<'_>], ranks: &[Rank<'_>]) -> Account {
    let all = ranks.len();
    let key = |rank: &Rank<'_>| (rank.usual().location.clone(), rank.usual().activity);
    let alike = culprits.iter().copied().into_group_map_by(key).into_values();
    let alike = alike
        .sorted_by_key(|ranks| (std::cmp::Reverse(ranks.len()), ranks[0].number(), ranks[0].process.pid))
        .collect_vec();
    let mut details = Vec::new();
    for ranks in alike.iter().take(MAX_LINES) {
        let (first, count) = (ranks[0], ranks.len());
        details.push(format!(
            "{} {} {}.",
            subject_with_place(ranks),
            form(count, "is", "are"),
            doing(first.usual(), count)
        ));
        let whose =
            if count == 1 { "Its".to_owned() } else { format!("{}'s", capitalized(&names(&[first]))) };
        details.extend(helper(&whose, first, first.usual()));
        details.extend(gpu_fault(first).filter(|_| count == 1));
    }
    details.extend(wait_lines(&stall.waits, culprits, all));
    let cause = |&rank: &Rank<'_>| {
        let own = format!("It is {}.", doing(rank.usual(), 1));
        culprit(
            rank,
            [Some(own), helper("Its", rank, rank.usual()), gpu_fault(rank)].into_iter().flatten().join(" "),
        )
    };
    let (most, count) = (&alike[0], culprits.len());
    let who = if alike.len() > 1 { names(most) } else { form(count, "it", "they").to_owned() };
    Account {
        accusation: if count == all && all > 1 {
            format!("All {all} ranks hold it up")
        } else {
            holds_it_up(&names_with_node(culprits, ranks), count)
        },
        clause: format!(": {who} {} {}", form(most.len(), "is", "are"), doing(most[0].usual(), most.len())),
        details,
        culprits: culprits.iter().map(cause).collect(),
        next_step: advice(most[0].usual().activity),
    }
}

fn advice(activity: Activity) -> &'static str {
    match activity {
        Activity::FileRead
        | Activity::FileWrite
        | Activity::Checkpoint
        | Activity::Loader
        | Activity::Importing
        | Activity::PageFault => "Check the storage that this line uses, and its mount on that node.",
        Activity::Socket | Activity::Requests => {
            "Check the service that this line waits for, and give the call a timeout."
        }
        Activity::Stopped => "Detach the debugger, or send the process SIGCONT.",
        Activity::Exiting => "See its log for an exception, and make the threads that keep it alive daemons.",
        Activity::Device | Activity::Backward => {
            "Check its GPU with nvidia-smi and its node's kernel log, or take a trace."
        }
        _ => "Look at that line, and at that rank's log.",
    }
}

fn gpu_fault(rank: Rank<'_>) -> Option<String> {
    rank.surroundings.gpus.iter().find_map(|gpu| match (&gpu.fault, gpu.last_xid) {
        (Some(fault), _) => {
            Some(format!("Its GPU {} has a fault: {}.", gpu.index, fault.trim_end_matches('.')))
        }
        (None, xid) => Some(format!("Its GPU {} has reported the XID error {}.", gpu.index, xid?)),
    })
}

fn of_absent(stall: &Stall<'_>, numbers: &[i32], absence: &Absence<'_>, all: usize) -> Account {
    let neighbours = numbers.iter().filter_map(|number| absence.gone.get(number).copied()).collect_vec();
    let state = |count| {
        let have = form(count, "has", "have");
        if neighbours.is_empty() {
            format!("{} in no running pod of the job", form(count, "is", "are"))
        } else {
            format!("{have} ended, or never started")
        }
    };
    let (who, count) = (numbered(numbers), numbers.len());
    let place = Some(whereabouts(&neighbours))
        .filter(|place| !place.is_empty())
        .map(|place| format!(", {place},"))
        .unwrap_or_default();
    let culprit = |&number: &i32| {
        let process =
            absence.gone.get(&number).map(|neighbour| neighbour.process.clone()).unwrap_or_default();
        Culprit {
            rank: Some(number),
            pod: process.pod,
            node: process.node,
            location: String::new(),
            cause: format!("It is gone: it {}.", state(1)),
        }
    };
    let first = format!(
        "{}{place} {} gone: {} {}.",
        capitalized(&who),
        form(count, "is", "are"),
        form(count, "it", "they"),
        state(count)
    );
    Account {
        accusation: holds_it_up(&who, count),
        clause: format!(": {} gone", form(count, "it is", "they are")),
        details: [first].into_iter().chain(wait_lines(&stall.waits, &[], all)).collect(),
        culprits: numbers.iter().map(culprit).collect(),
        next_step: "See the log and the events of its pod. A rank can also end because another one failed first.",
    }
}

fn of_sides(blame: &Blame<'_>, sides: &[Vec<Rank<'_>>]) -> Account {
    let is_mismatch = matches!(blame, Blame::Mismatch(_));
    let shapes_differ =
        is_mismatch && sides.iter().filter_map(|side| Some(&side[0].pending()?.kind.operation)).all_equal();
    let stands = |side: &[Rank<'_>]| {
        let (place, line) = origin_of(side);
        let shape = side[0]
            .pending()
            .filter(|_| shapes_differ)
            .map(|pending| format!(" with the shape {:?}", pending.kind.shape));
        format!("{} in {place}{}{line}", form(side.len(), "is", "are"), shape.unwrap_or_default())
    };
    let (culprits, smallest) = (blame.ranks(), &sides[sides.len() - 1]);
    let has_majority = culprits.len() < sides.iter().map(Vec::len).sum();
    let trouble = if is_mismatch {
        "the ranks' collectives do not match"
    } else {
        "the ranks wait for each other in different places"
    };
    let mut details = sides
        .iter()
        .rev()
        .take(MAX_LINES - 1)
        .filter(|side| side[0].id() != sides[0][0].id())
        .chain([&sides[0]])
        .map(|side| format!("{} {}.", subject_with_place(side), stands(side)))
        .collect_vec();
    details.push(format!("So {trouble}. A rank may have left the others' path at an earlier line or step."));
    let [largest, second] = [&sides[0], &sides[1]].map(|side| format!("{} {}", names(side), stands(side)));
    let cause = |side: &Vec<Rank<'_>>| {
        let other = if side[0].id() == sides[0][0].id() { &second } else { &largest };
        side.iter().map(|&rank| caller(rank, format!("It {}, while {other}.", stands(&[rank])))).collect_vec()
    };
    Account {
        accusation: if has_majority {
            holds_it_up(&names(&culprits), culprits.len())
        } else {
            capitalized(trouble)
        },
        clause: format!(
            ": {} {}, while {} {}",
            names(smallest),
            stands(smallest),
            names(&sides[0]),
            stands(&sides[0])
        ),
        details,
        culprits: sides[usize::from(has_majority)..]
            .iter()
            .flat_map(cause)
            .sorted_by_key(|culprit| culprit.rank)
            .collect(),
        next_step: ORDER_ADVICE,
    }
}

fn of_astray(stall: &Stall<'_>, culprits: &[Rank<'_>], all: usize) -> Account {
    let stands = |ranks: &[Rank<'_>]| {
        let (place, line) = origin_of(ranks);
        let (is, its) = (form(ranks.len(), "is", "are"), form(ranks.len(), "its", "their"));
        format!("{is} in {place}{line}, out of the order of {its} earlier steps")
    };
    let first = format!("{} {}.", subject_with_place(culprits), stands(culprits));
    Account {
        accusation: holds_it_up(&names(culprits), culprits.len()),
        clause: format!(": {} {}", form(culprits.len(), "it", "they"), stands(culprits)),
        details: [first].into_iter().chain(wait_lines(&stall.waits, &[], all)).collect(),
        culprits: culprits.iter().map(|&rank| caller(rank, format!("It {}.", stands(&[rank])))).collect(),
        next_step: ORDER_ADVICE,
    }
}

fn of_devices(stall: &Stall<'_>, culprits: &[Rank<'_>], all: usize) -> Account {
    let fault = |rank| gpu_fault(rank).unwrap_or_default();
    let lines = culprits
        .iter()
        .take(MAX_LINES)
        .map(|&rank| format!("{} waits like the others. {}", subject_with_place(&[rank]), fault(rank)));
    Account {
        accusation: holds_it_up(&names(culprits), culprits.len()),
        clause: format!(": {} a fault", form(culprits.len(), "its GPU has", "their GPUs have")),
        details: lines.chain(wait_lines(&stall.waits, &[], all)).collect(),
        culprits: culprits.iter().map(|&rank| culprit(rank, fault(rank))).collect(),
        next_step: "Take that node out of service, and restart the job from its last checkpoint.",
    }
}

fn of_nobody(stall: &Stall<'_>, ranks: &[Rank<'_>], absence: &Absence<'_>) -> Account {
    let mut details = wait_lines(&stall.waits, &[], ranks.len());
    let gpus = || ranks.iter().flat_map(|rank| &rank.digest().surroundings.gpus);
    let median = gputrace_analysis::statistics::median;
    let figures = |figure: fn(&crate::inspection::GpuState) -> Option<f64>| median(gpus().filter_map(figure));
    if let (Some(used), Some(watts)) =
        (figures(|gpu| gpu.utilization_percent), figures(|gpu| gpu.power_watts))
    {
        details.push(format!(
            "The GPUs show {used:.0}% use at {watts:.0} W. A kernel that waits shows full use at low power."
        ));
    }
    details.extend(
        ranks
            .iter()
            .filter_map(|&rank| Some(format!("{}: {}", capitalized(&names(&[rank])), gpu_fault(rank)?)))
            .take(MAX_LINES),
    );
    let mut account = Account {
        details,
        next_step: "Check the network between the nodes, and each GPU with nvidia-smi.",
        ..Account::default()
    };
    match &stall.waits[..] {
        _ if !absence.unseen.is_empty() => {
            "Every inspected rank waits".clone_into(&mut account.accusation);
            let (unseen, count) =
                (numbered(&absence.unseen.iter().copied().collect_vec()), absence.unseen.len());
            account.clause = format!(", perhaps for {unseen}");
            let (was, it) = (form(count, "was", "were"), form(count, "It", "They"));
            let missing = format!(
                "{} {was} not inspected. {it} may have ended, or run elsewhere.",
                capitalized(&unseen)
            );
            account.details.insert(0, missing);
            account.next_step = "Inspect the whole job.";
        }
        [waiters] if waiters.pending.is_some() => {
            account.accusation = format!(
                "Every rank has joined {}, so suspect a device or the network",
                place_of(&waiters.ranks).0
            );
        }
        [waiters] => {
            let (place, line) = place_of(&waiters.ranks);
            account.accusation = format!("Every rank waits in {place}{line}, and none stands out");
            account.next_step = "Check the network and the GPUs. Collectives that differ between the ranks can look the same.";
        }
        _ => {
            "Every rank waits for another, and none stands out".clone_into(&mut account.accusation);
            account.next_step =
                "Check that each send has its receive, in the same order, and then the network and the GPUs.";
        }
    }
    account
}
