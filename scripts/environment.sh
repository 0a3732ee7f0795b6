# shellcheck shell=bash
# Sourced by the other scripts: where things are, and the Python environments that they need.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Made absolute, so that it names the same place after a script changes directory.
target=${CARGO_TARGET_DIR:-$root/target}
[[ $target == /* ]] || target=$PWD/$target
export CARGO_TARGET_DIR=$target

# use_venv NAME: put the packages of scripts/requirements/NAME.txt first on the PATH.
# The environment is rebuilt when that file changes, or when its interpreter has gone.
use_venv() {
    local requirements=$root/scripts/requirements/$1.txt
    local venv=$target/venvs/$1

    if [[ ! -x $venv/bin/python ]] || ! cmp -s "$requirements" "$venv/installed.txt"; then
        if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "error: this script needs python3 to be Python 3.11 or later" >&2
            exit 1
        fi
        echo "Installing the packages of $requirements in $venv" >&2
        python3 -m venv --clear "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements" >&2
        # Written last, so that an interrupted install is done again.
        cp "$requirements" "$venv/installed.txt"
    fi
    export PATH=$venv/bin:$PATH
}

# use_package PROFILE: let Python import tidejoin from the sources, with the engine of that build.
use_package() {
    local package=$target/$1/package/tidejoin

    rm -rf "$package"
    mkdir -p "$package"
    ln -s "$root"/crates/tidejoin-python/python/tidejoin/* "$package"
    ln -s "$(find "$target/$1" -maxdepth 1 -name lib_native.so -o -name lib_native.dylib)" "$package/_native.abi3.so"
    export PYTHONPATH=${package%/*}
}
