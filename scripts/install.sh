#!/bin/sh
# Usage: scripts/install.sh ARGUMENTS...
# Runs `uv pip install ARGUMENTS...` in .venv, which it first creates with the Python in .python-version.
set -eu
cd "$(dirname "$0")/.."
python_version=$(cat .python-version)

exit_with_error() {
    echo "error: $1" >&2
    exit 1
}

PATH="$PATH:$PWD/.tools/bin"
if ! command -v uv >/dev/null; then
    tools_directory="$PWD/.tools"
    # In this directory, pyenv's python3 fails unless pyenv has the version in .python-version.
    (cd / && python3 -m pip install --quiet --upgrade --target "$tools_directory" uv) ||
        exit_with_error "cannot install uv with 'python3 -m pip': install pip or uv, then run make again"
fi

version_check="import sys; sys.exit(not sys.version.startswith('$python_version.'))"
if ! .venv/bin/python -c "$version_check" 2>/dev/null; then
    echo "Creating .venv with Python $python_version"
    # uv finds or downloads the interpreter before it clears .venv. --seed installs pip.
    uv venv --quiet --clear --seed --python "$python_version" .venv ||
        exit_with_error "cannot create .venv: install Python $python_version from python.org, then run make again"
fi

# Unlike pip, uv compiles no bytecode by default.
exec uv pip install --quiet --compile-bytecode --python .venv "$@"
