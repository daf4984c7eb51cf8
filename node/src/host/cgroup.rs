//! What `/proc/PID/cgroup` says of a process's pod and container.

/// A pod's cgroup in a process's path, and the container's below it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub pod_uid: String,
    pub container_id: Option<String>,
}

impl Placement {
    /// Compares with a pod status's `runtime://id`.
    pub fn is_container(&self, status_id: &str) -> bool {
        self.container_id.as_deref() == status_id.rsplit('/').next()
    }
}

/// The controllers and the path of each line.
fn hierarchies(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

/// The pods in the path, outermost first. Empty outside any pod.
pub fn parse(text: &str) -> Vec<Placement> {
    // Under cgroup v1 a runtime may leave some hierarchies at their root.
    hierarchies(text).map(|(_, path)| in_path(path)).find(|found| !found.is_empty()).unwrap_or_default()
}

/// Seen from a private cgroup namespace a path begins with `/..`, so `kubepods` cannot be the anchor.
fn in_path(path: &str) -> Vec<Placement> {
    // With the systemd driver but no systemd, containerd writes `POD.slice:cri-containerd:ID`.
    let parts: Vec<_> = path.split(['/', ':']).collect();
    let placement = |(at, part): (usize, &&str)| {
        let container_id = parts[at + 1..].iter().take(2).find_map(|part| container_id(part));
        Some(Placement { pod_uid: pod_uid(part)?, container_id })
    };
    parts.iter().enumerate().filter_map(placement).collect()
}

/// From `podUID`, or systemd's `kubepods-burstable-podUID.slice` with underscores in the uid.
fn pod_uid(part: &str) -> Option<String> {
    let uid = match part.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1.replace('_', "-"),
        None => part.strip_prefix("pod")?.to_owned(),
    };
    // A static pod's is a hash with no dashes.
    let digits = uid.replace('-', "");
    (digits.len() == 32 && is_hex(&digits)).then_some(uid)
}

/// From `ID`, or `RUNTIME-ID` with or without `.scope`.
fn container_id(part: &str) -> Option<String> {
    let name = part.strip_suffix(".scope").unwrap_or(part);
    let id = name.rsplit('-').next()?;
    // CRI-O's monitor has the container's id, but is not in the container.
    (id.len() == 64 && is_hex(id) && !name.contains("conmon")).then(|| id.to_owned())
}

fn is_hex(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_hexdigit())
}

/// From the text of `/proc/PID/cgroup`: a controller's folder below `/sys/fs/cgroup`,
/// and the process's path in it.
pub fn controlling<'a>(text: &'a str, controller: &'static str) -> Option<(&'static str, &'a str)> {
    let find =
        |name| hierarchies(text).find(|(names, _)| names.split(',').any(|n| n == name)).map(|(_, path)| path);
    find(controller).map(|path| (controller, path)).or_else(|| find("").map(|path| ("", path)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const UID: &str = "2c48913c-b29f-11e7-9350-020968147796";

    fn expand(template: &str) -> String {
        template.replace("U_ID", &UID.replace('-', "_")).replace("UID", UID).replace("CID", &"9b".repeat(32))
    }

    #[test]
    fn every_runtime_driver_and_version_gives_the_pod_and_the_container() {
        let expected = [Placement { pod_uid: UID.into(), container_id: Some(expand("CID")) }];
        for template in [
            "12:rdma:/\n4:memory:/kubepods/besteffort/podUID/CID\n0::/",
            "4:cpu,cpuacct:/../../podUID/CID",
            "0::/kubepods/podUID/CID",
            "0::/kubepods/burstable/podUID/crio-CID",
            "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/cri-containerd-CID.scope",
            "0::/../../kubepods-podU_ID.slice/crio-CID.scope/container",
            "1:name=systemd:/kubepods.slice/kubepods-podU_ID.slice/docker-CID.scope",
            "0::/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort-podU_ID.slice/cri-containerd-CID.scope",
            "3:pids:/system.slice/containerd.service/kubepods-burstable-podU_ID.slice:cri-containerd:CID",
            "0::/docker/0123456789012345678901234567890123456789012345678901234567890123/kubepods/podUID/CID/init.scope",
        ] {
            assert_eq!(parse(&expand(template)), expected, "{template}");
        }
        assert!(
            expected[0].is_container(&expand("cri-o://CID")) && !expected[0].is_container("containerd://9b")
        );
    }

    #[test]
    fn processes_beside_containers_are_told_apart() {
        for template in
            ["0::/", "0::/system.slice/docker-CID.scope", "0::/user.slice/podman-12.scope", "0::/podcast"]
        {
            assert_eq!(parse(&expand(template)), [], "{template}");
        }
        let conmon = parse(&expand("0::/kubepods-podU_ID.slice/crio-conmon-CID.scope"));
        assert_eq!(conmon, [Placement { pod_uid: UID.into(), container_id: None }]);
        assert_eq!(
            parse(&format!("0::/kubepods/pod{}/x", "ab".repeat(16))).len(),
            1,
            "a static pod is a pod"
        );
    }

    #[test]
    fn a_hybrid_node_has_its_memory_in_version_1() {
        assert_eq!(controlling("0::/a\n4:memory:/b", "memory"), Some(("memory", "/b")));
        assert_eq!(controlling("3:cpuset:/c\n2:cpu,cpuacct:/b", "cpu"), Some(("cpu", "/b")));
        assert_eq!(controlling("0::/a", "memory"), Some(("", "/a")));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn cgroups_that_a_container_makes_do_not_hide_its_pod(below in "[^\n]{0,80}") {
            let found = parse(&format!("{}/{below}", expand("0::/kubepods/podUID/CID")));
            prop_assert_eq!(&found[0], &Placement { pod_uid: UID.into(), container_id: Some(expand("CID")) });
        }
    }
}
