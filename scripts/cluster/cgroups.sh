# shellcheck shell=bash
# The cgroups that hold the test cluster's nodes.

# Every mounted cgroup hierarchy, as "MOUNTPOINT TYPE OPTIONS". With cgroup v2 there is only one.
hierarchies() { awk '$2 ~ "^/sys/fs/cgroup(/|$)" && $3 ~ /^cgroup2?$/ { print $2, $3, $4 }' /proc/mounts; }

# make_cgroups NODES. A starved pod misses the start of its trace, so the nodes get twice the weight of what runs beside them.
make_cgroups() {
    if has_cgroup_v2; then make_v2_cgroups "$1"; else make_v1_cgroups "$1"; fi
}

make_v2_cgroups() {
    local cluster=/sys/fs/cgroup/$CGROUP parent
    mkdir "$cluster" $(seq -f "$cluster/node%g" "$1")
    for parent in /sys/fs/cgroup "$cluster"; do echo '+cpu +cpuset +memory +pids' >"$parent/cgroup.subtree_control"; done
    echo "$NODES_MEMORY_LIMIT" >"$cluster/memory.max"
    echo 200 >"$cluster/cpu.weight"
}

make_v1_cgroups() {
    local root path
    while read -r root _; do
        for path in "$root/$CGROUP" $(seq -f "$root/$CGROUP/node%g" "$1"); do
            mkdir -p "$path"
            if [[ -f $path/cpuset.mems ]]; then # a new v1 cpuset is empty and accepts no process
                cat "$root/cpuset.cpus" >"$path/cpuset.cpus"
                cat "$root/cpuset.mems" >"$path/cpuset.mems"
            fi
        done
    done < <(hierarchies)
    echo "$NODES_MEMORY_LIMIT" >"/sys/fs/cgroup/memory/$CGROUP/memory.limit_in_bytes"
    echo 2048 >"/sys/fs/cgroup/cpu/$CGROUP/cpu.shares"
}

remove_cgroups() {
    local root
    while read -r root _; do
        [[ ! -d $root/$CGROUP ]] || find "$root/$CGROUP" -depth -type d -delete || return
    done < <(hierarchies)
}
