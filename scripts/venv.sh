# Sourced by quickstart and test.

# With these set, pip would count another Python's packages as installed.
unset PYTHONHOME PYTHONPATH

say() { printf '==> %s\n' "$*" >&2; }

can_make_venv() { "$1" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; }

# make_venv FOLDER [PREFERRED_PYTHON]: keeps one that works.
make_venv() {
    local python
    "$1/bin/python" -c 'import pip' 2>/dev/null && return
    for python in "${@:2}" python3 python3.{14..9} /usr/bin/python3; do
        if can_make_venv "$python"; then
            say "Making a virtual environment in $1"
            "$python" -m venv --clear "$1"
            return
        fi
    done
    say "This needs Python 3.9 or later with its venv module (Debian: python3-venv; clusters: module load python)."
    return 1
}
