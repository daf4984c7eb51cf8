//! Parses what users type: targets, names, ranks and lengths of time.

use gputrace_api::{Target, Workload};
use gputrace_protocol::limits::MAX_LISTED_PROCESSES;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::Duration as GoDuration;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Target")]
pub struct TargetFlags {
    /// `pod/NAME` or just `NAME`, `node/NAME`, or a workload such as `job/NAME` or `pytorchjob/NAME`.
    #[arg(value_name = "TARGET", value_parser = subject, conflicts_with = "selector")]
    subject: Option<Box<Target>>,

    /// The pods with these labels, such as `app=llama,role in (worker,master)`.
    #[arg(short = 'l', long, value_parser = selector)]
    selector: Option<LabelSelector>,

    /// Only on nodes with this type of GPU, such as A100. Alone, it names all pods on them.
    #[arg(long, value_name = "TYPE")]
    accelerator_type: Option<String>,

    /// Only this container.
    #[arg(short, long)]
    container: Option<String>,

    /// Only these global ranks, such as `0,4-7`.
    #[arg(long, value_parser = ranks)]
    ranks: Option<Ranks>,

    /// Only these processes and their descendants, as `ps` shows them.
    #[arg(long, value_delimiter = ',')]
    pids: Vec<i32>,

    /// Only this libkineto job id.
    #[arg(long)]
    job_id: Option<i64>,
}

impl TargetFlags {
    /// The target that the flags name.
    pub fn target(&self) -> Target {
        Target {
            selector: self.selector.clone(),
            accelerator_type: self.accelerator_type.clone(),
            container: self.container.clone(),
            ranks: self.ranks.clone().unwrap_or_default().0,
            pids: self.pids.clone(),
            job_id: self.job_id,
            ..*self.subject.clone().unwrap_or_default()
        }
    }
}

/// Parses a length of time, written as in a request's spec.
pub fn duration(text: &str) -> Result<GoDuration, &'static str> {
    let time = text.parse::<GoDuration>().ok().filter(|time| !time.is_negative());
    time.ok_or("write a time with its unit, such as 500ms, 1.5s, 2m or 1h30m")
}

/// Checks an object's name, which goes into a URL.
pub fn name(text: &str) -> Result<String, String> {
    if gputrace_protocol::storage::is_name(text)
        && !text.contains(|c: char| c == '_' || c.is_ascii_uppercase())
    {
        Ok(text.to_owned())
    } else {
        Err("write a name as `kubectl get` shows it: lower-case letters, digits, `-` and `.`".to_owned())
    }
}

/// Parses a request's name: `NAME`, or `gtr/NAME` as `kubectl get -o name` prints it.
pub fn request_name(text: &str) -> Result<String, String> {
    match text.split_once('/') {
        Some((kind, rest)) if kind == "gtr" || kind.to_lowercase().starts_with("gputracerequest") => {
            name(rest)
        }
        Some(_) => Err("write a request's name, as `kubectl gputrace list` shows it".to_owned()),
        None => name(text),
    }
}

/// Parses `TYPE/NAME`, or the bare name of a pod.
pub fn subject(text: &str) -> Result<Box<Target>, String> {
    let (kind, rest) = text.split_once('/').unwrap_or(("pod", text));
    let (name, mut target) = (name(rest)?, Box::<Target>::default());
    match kind.to_lowercase().as_str() {
        "" => return Err("write TYPE/NAME, such as job/train".to_owned()),
        "pod" | "pods" | "po" => target.pod = Some(name),
        "node" | "nodes" | "no" => target.node = Some(name),
        _ => target.workload = Some(Workload { kind: kind.to_owned(), name }),
    }
    Ok(target)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranks(pub Vec<i32>);

/// Parses ranks and ranges of them, such as `0,4-7`. `all` gives none, which a request reads as all.
pub fn ranks(text: &str) -> Result<Ranks, String> {
    if text.trim().eq_ignore_ascii_case("all") {
        return Ok(Ranks::default());
    }
    let mut all = std::collections::BTreeSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match [first, last].map(|number| number.trim().parse::<i32>()) {
            [Ok(first), Ok(last)] if first <= last => {
                all.extend((first..=last).take(MAX_LISTED_PROCESSES + 1));
            }
            _ => return Err(format!("{part:?} is no rank and no rising range: write them as in 0,4-7")),
        }
        if all.len() > MAX_LISTED_PROCESSES {
            return Err(format!("name at most {MAX_LISTED_PROCESSES} ranks"));
        }
    }
    Ok(Ranks(all.into_iter().collect()))
}

/// Parses a label selector. kube can print one, but not read one.
fn selector(text: &str) -> Result<LabelSelector, String> {
    let (mut selector, mut in_set) = (LabelSelector::default(), false);
    let is_separator = |c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    };
    for term in text.split(is_separator).map(str::trim) {
        let (key, operator, values) = if let Some((key, value)) = term.split_once("!=") {
            (key, "NotIn", vec![value])
        } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
            (key, "=", vec![value])
        } else if let Some((head, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
            match head.trim().rsplit_once(' ') {
                Some((key, "in")) => (key, "In", set.split(',').collect()),
                Some((key, "notin")) => (key, "NotIn", set.split(',').collect()),
                _ => ("", "", Vec::new()),
            }
        } else {
            term.strip_prefix('!')
                .map_or((term, "Exists", Vec::new()), |key| (key, "DoesNotExist", Vec::new()))
        };
        let (key, values) =
            (key.trim().to_owned(), values.iter().map(|v| v.trim().to_owned()).collect::<Vec<_>>());
        let is_plain = |word: &String| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        if key.is_empty() || !is_plain(&key) || !values.iter().all(is_plain) {
            return Err(format!(
                "cannot read {term:?}: write KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY or !KEY"
            ));
        }
        if operator == "=" && selector.match_labels.as_ref().is_none_or(|labels| !labels.contains_key(&key)) {
            selector.match_labels.get_or_insert_default().insert(key, values.concat());
        } else {
            let (operator, values) =
                (operator.replace('=', "In"), Some(values).filter(|values| !values.is_empty()));
            selector.match_expressions.get_or_insert_default().push(LabelSelectorRequirement {
                key,
                operator,
                values,
            });
        }
    }
    Ok(selector)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_target_reads_as_kubectl_reads_it() {
        let read = |text| json!(subject(text).unwrap());
        assert_eq!(
            [read("a"), read("po/a"), read("Node/n.1")],
            [json!({"pod": "a"}), json!({"pod": "a"}), json!({"node": "n.1"})]
        );
        assert_eq!(read("jobs.batch/a"), json!({"workload": {"kind": "jobs.batch", "name": "a"}}));
        assert!(["", "job/", "/a", "job/a/b", "pod/..", "pod/a?b"].iter().all(|text| subject(text).is_err()));
        assert_eq!(request_name("gputracerequest.gputrace.dev/a"), Ok("a".into()));
    }

    #[test]
    fn ranks_are_numbers_and_ranges() {
        assert_eq!(ranks("7, 0,4-7"), Ok(Ranks(vec![0, 4, 5, 6, 7])));
        assert_eq!(ranks(" All"), Ok(Ranks(vec![])));
        assert!(["", "1,", "-1", "7-4", "a", "0-2147483647", "1--2"].iter().all(|text| ranks(text).is_err()));
    }

    #[test]
    fn a_selector_has_kubectls_operators() {
        let expressions = json!([
            {"key": "b", "operator": "NotIn", "values": ["2"]}, {"key": "x.io/c", "operator": "In", "values": ["3", "4"]},
            {"key": "d", "operator": "Exists"}, {"key": "e", "operator": "DoesNotExist"}, {"key": "a", "operator": "In", "values": ["5"]},
        ]);
        assert_eq!(
            json!(selector("a==1, b!=2,x.io/c in (3, 4),d,!e,a=5").unwrap()),
            json!({"matchLabels": {"a": "1"}, "matchExpressions": expressions})
        );
        assert!(["", "a=1,", "a in (1", "a of (1)", "a>1"].iter().all(|text| selector(text).is_err()));
    }
}
