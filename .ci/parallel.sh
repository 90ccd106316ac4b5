# GNU parallel, for the test of the manual's sharding commands.
has_parallel() { [[ "$(parallel --version 2>/dev/null)" == "GNU parallel"* ]]; }
if ! has_parallel && command -v apt-get >/dev/null; then
    as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo --non-interactive)
    { "${as_root[@]}" apt-get update -qq && "${as_root[@]}" apt-get install -qq -y parallel; } || true
fi
if ! has_parallel; then
    echo "skipping the GNU parallel test: it could not be installed" >&2
    skipped+=(gnu_parallel)
fi
