# gfortran, for the example kernel in Fortran.
if ! command -v gfortran >/dev/null; then
    as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq gfortran
fi
