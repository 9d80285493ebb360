# Sourced by the other scripts. `use_environment EXTRAS` sets up .venv and activates it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
    local python=${PYTHON:-python3} stamp="$root/.venv/installed-${1:-core}"
    if [ ! -x "$root/.venv/bin/pip" ]; then
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
            echo "toccf needs Python 3.11 or later; set PYTHON to such an interpreter." >&2
            exit 1
        }
        "$python" -m venv "$root/.venv"
    fi
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Installing toccf into $root/.venv" >&2
        "$root/.venv/bin/pip" install --quiet --disable-pip-version-check \
            --editable "$root${1:+[$1]}" >&2
        cp "$root/pyproject.toml" "$stamp"
    fi
    export PATH="$root/.venv/bin:$PATH"
}
