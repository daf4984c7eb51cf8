# shellcheck shell=bash
# A systemd of the node's own, which the kubelet and runc ask for their cgroups.

# exec_systemd LOG CMD...: makes systemd this node's pid 1, with CMD as its only service.
exec_systemd() {
    # It must not read the machine's settings, take the machine's name or write to its console.
    mount -t tmpfs -o mode=755 tmpfs /etc/systemd
    hostname >/run/hostname
    [[ ! -e /etc/hostname ]] || mount --bind /run/hostname /etc/hostname
    [[ ! -e /dev/console ]] || mount --bind /dev/null /dev/console

    mkdir -p /run/systemd/system /run/no-generators
    printf '%q ' exec "${@:2}" >/run/node.sh
    printf '&>>%q\n' "$1" >>/run/node.sh
    cat >/run/systemd/system/node.service <<END
[Unit]
DefaultDependencies=no

[Service]
ExecStart=/bin/bash /run/node.sh
PassEnvironment=$(compgen -e | xargs)
StandardOutput=null
Delegate=yes
LimitNOFILE=$(ulimit -Hn)
TasksMax=infinity
OOMPolicy=continue
END
    # With `container` set, systemd leaves the kernel's modules, clock and security policy alone.
    container=gputrace-lab SYSTEMD_GENERATOR_PATH=/run/no-generators SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/no-generators \
        exec "$SYSTEMD" --system --unit=node.service --log-target=null --show-status=false
}
