# Debian's OpenBLAS, for the tests of the blas backend.
if ! /sbin/ldconfig -p | grep libopenblas.so.0 >/dev/null; then
    as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq libopenblas0-pthread
fi
