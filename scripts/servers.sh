# shellcheck shell=bash disable=SC2154 # $target comes from environment.sh.
# Sourced after environment.sh: what the test servers need installed, and how one is run.
# A server keeps everything in one directory, $dir, which must appear on its command line.

fail() {
    echo "error: $*" >&2
    exit 1
}

has() {
    local program
    for program; do
        command -v "$program" >/dev/null || return 1
    done
}

# Kafka 4 needs Java 17. An older Java either lacks --version or prints a lower number.
has_java() {
    has java keytool && [[ $(java --version 2>/dev/null) =~ ^[a-z]+\ ([0-9]+) ]] &&
        ((BASH_REMATCH[1] >= 17))
}

find_weed() {
    PATH=$PATH:$target/seaweedfs/bin command -v weed
}

# Debian keeps the server off the PATH.
find_postgres() {
    PATH=$PATH:$target/postgres/bin$(printf ':%s' /usr/lib/postgresql/*/bin) command -v postgres
}

# conda_install PREFIX PACKAGE...
conda_install() {
    has micromamba && micromamba create --quiet --yes --prefix "$1" \
        --override-channels --channel conda-forge "${@:2}" >&2
}

# use_directory DIR: set $dir to its one absolute name, however the caller spelled it.
use_directory() {
    [[ -d $1 ]] || fail "$1 is not a directory; give the one that the server was started in"
    dir=$(CDPATH='' cd -- "$1" && pwd -P)
}

# free_ports COUNT: print that many on one line. They lie below the range given to outgoing
# connections, so that no client takes one while its server starts or restarts.
free_ports() {
    python3 - "$1" <<'PYTHON'
import contextlib, random, socket, sys

ports = set()
while len(ports) < int(sys.argv[1]):
    port = random.randrange(10000, 32768)
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.bind(("127.0.0.1", port))
        ports.add(port)
print(*ports)
PYTHON
}

# Looks at the command line too, because a stale pid may now be another program's.
is_running() {
    [[ -f $dir/pid && $(ps -ww -o args= -p "$(<"$dir/pid")") == *"$dir/"* ]]
}

# launch READY COMMAND...: run COMMAND in the background, and return once READY succeeds.
launch() {
    local deadline=$((SECONDS + 120))

    # Emptied first, so that READY never reads the lines of an earlier run.
    [[ ! -f $dir/log ]] || mv "$dir/log" "$dir/log.previous"
    : >"$dir/log"
    # Redirected, or a caller that reads our output would wait until the server ends.
    "${@:2}" </dev/null >>"$dir/log" 2>&1 &
    echo $! >"$dir/pid"

    until "$1"; do
        if ! kill -0 $! 2>/dev/null || ((SECONDS > deadline)); then
            stop_server KILL
            tail -n 30 "$dir/log" >&2
            fail "the server did not start; its whole log is $dir/log"
        fi
        sleep 0.1
    done
}

# stop_server SIGNAL: return once the server has gone, killing it if it takes ten seconds.
stop_server() {
    local deadline=$((SECONDS + 10))

    if is_running; then
        kill "-$1" "$(<"$dir/pid")" 2>/dev/null || true
    fi
    while is_running; do
        ((SECONDS < deadline)) || kill -KILL "$(<"$dir/pid")" 2>/dev/null || true
        sleep 0.05
    done
    rm -f "$dir/pid"
}
