# shellcheck shell=bash
# Container images made by hand.

# pack_image DIR TAG CONFIG_JSON: replaces the root file system DIR by the docker-archive DIR.tar.
pack_image() {
    local work=$1.work arch
    mkdir "$work"
    chmod -R go+rX "$1"
    tar -C "$1" --owner=0 --group=0 -cf "$work/layer.tar" .
    arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
    cat >"$work/config.json" <<END
{"architecture": "$arch", "os": "linux", "config": $3,
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -c1-64)"]}}
END
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$2\"], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
    tar -C "$work" -cf "$1.tar" manifest.json config.json layer.tar
    rm -rf "$1" "$work"
}

# add_program ROOTFS FILE DESTINATION: with the libraries that it loads.
add_program() {
    local library
    install -D "$2" "$1$3"
    for library in $(ldd "$2" 2>/dev/null | grep -o '/[^ ]*'); do install -D "$library" "$1$library"; done
}

# pack_gputrace DIR PROGRAMS TAG: makes DIR.tar from the agent and the operator in the folder PROGRAMS.
pack_gputrace() {
    local program
    install -D -m 644 -t "$1/etc/ssl/certs" /etc/ssl/certs/ca-certificates.crt
    for program in gputrace-agent gputrace-operator; do
        add_program "$1" "$2/$program" "/usr/local/bin/$program"
        strip "$1/usr/local/bin/$program"
    done
    pack_image "$1" "localhost/gputrace:$3" '{"User": "65532:65532"}'
}

# Builds the pause program (also pid 1 of the hub and the nodes) and wraps it as an image.
make_pause() {
    local dir=$STATE/pause
    mkdir "$dir"
    cc -Os -s -x c -o "$dir/pause" - <<'END'
#include <signal.h>
#include <sys/wait.h>
int main(void) {
    sigset_t set;
    int sig = SIGCHLD;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    sigprocmask(SIG_BLOCK, &set, 0);
    while (sig == SIGCHLD) {
        while (waitpid(-1, 0, WNOHANG) > 0) {}
        sigwait(&set, &sig);
    }
}
END
    chmod 755 "$dir/pause"
    add_program "$dir/image" "$dir/pause" /pause
    pack_image "$dir/image" "$PAUSE_IMAGE" '{"Entrypoint": ["/pause"], "User": "65535:65535"}'
}
