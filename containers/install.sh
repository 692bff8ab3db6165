#!/bin/sh
# The installation steps of Dockerfile and Singularity.def. Run it from the source directory:
#
#   TORCH=cu126 install.sh dependencies     needs only setup.cfg and constraints.txt
#   ATLASES="CC200 AAL" install.sh app
#
# Files that the build puts in /mnt are used instead of downloads; see docs/containers.md.
set -eu
umask 022 # any user id must be able to read the result

PREFIX=/opt/asd-bidsapp
LOCAL_DIRECTORY=/mnt

export PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
export PIP_CONSTRAINT="$PWD/constraints.txt" PIP_FIND_LINKS=$LOCAL_DIRECTORY
if [ -f $LOCAL_DIRECTORY/ca.crt ]; then
    export PIP_CERT=$LOCAL_DIRECTORY/ca.crt REQUESTS_CA_BUNDLE=$LOCAL_DIRECTORY/ca.crt
fi

install_dependencies() {
    python3 -m venv $PREFIX
    set -- "$LOCAL_DIRECTORY"/torch-*.whl
    if [ -f "$1" ]; then
        $PREFIX/bin/pip install --no-deps --no-index torch
    elif [ "$TORCH" != cuda ]; then # PyPI has one build only, for a recent CUDA
        $PREFIX/bin/pip install --no-deps --index-url "https://download.pytorch.org/whl/$TORCH" torch
    fi
    $PREFIX/bin/python -c '
import configparser
setup = configparser.ConfigParser()
setup.read("setup.cfg")
print(setup["options"]["install_requires"])
' | $PREFIX/bin/pip install --requirement /dev/stdin setuptools
    # PyTorch's C++ headers and test programs are unused without a compiler.
    rm -rf $PREFIX/lib/python*/site-packages/torch/include $PREFIX/lib/python*/site-packages/torch/test
}

install_app() {
    $PREFIX/bin/pip install --no-deps --no-build-isolation .
    $PREFIX/bin/pip check
    # Singularity inherits the host's HOME and environment. `python -I` ignores packages from them.
    sed -i '1s/$/ -I/' $PREFIX/bin/asd-bidsapp $PREFIX/bin/asd-bidsapp-tools

    mkdir $PREFIX/atlases
    [ "$ATLASES" != none ] || return 0
    # shellcheck disable=SC2086 # a list of names
    set -- $ATLASES --atlas-dir $PREFIX/atlases
    [ ! -d $LOCAL_DIRECTORY/atlases ] || set -- "$@" --from $LOCAL_DIRECTORY/atlases
    # fetch-atlas prints each atlas's licence and citation to stderr. Store them with the atlases.
    licences=$PREFIX/atlases/LICENCES.txt
    $PREFIX/bin/asd-bidsapp-tools fetch-atlas "$@" 2>$licences || { cat $licences >&2 && false; }
    cat $licences
}

"install_$1"
