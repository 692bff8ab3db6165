#!/usr/bin/env bash
# Build both recipes on a locally built Debian base image, with no image registry, and then run
#
#   "$@" --engine podman --image IMAGE --singularity APPTAINER --sif SANDBOX
#
# Requires root, debootstrap, podman, runc and apptainer. docs/containers.md lists the variables.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Outside the checkout, because an unprivileged user builds and runs the sandbox.
stage=${STAGE:-/var/tmp/asd-bidsapp-images}
image=localhost/asd-bidsapp-test
base_image=localhost/asd-bidsapp-base:bookworm
apptainer=$(command -v apptainer)
mkdir -p "$stage"
[ -O "$stage" ] || { echo "$stage belongs to another user. Change STAGE." && false; }

# podman's default runtime and limits fail on some virtual machines; these work on them too.
export CONTAINERS_CONF=$stage/containers.conf
cat >"$CONTAINERS_CONF" <<'CONF'
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
CONF

if ! podman image exists $base_image; then
    debootstrap --variant=minbase --include=python3,python3-pip,python3-venv,ca-certificates \
        bookworm "$stage/rootfs"
    rm "$stage"/rootfs/var/cache/apt/archives/*.deb
    tar -C "$stage/rootfs" -c . | podman import - $base_image
    rm -rf "$stage/rootfs" "$stage/base.tar"
fi
[ -f "$stage/base.tar" ] || podman save --output "$stage/base.tar" $base_image

make_args=(NAME="$image" TORCH=cpu LOCAL="${LOCAL:-}")
make image "${make_args[@]}" ENGINE=podman BASE_IMAGE=$base_image \
    BUILD_FLAGS="--network host --pull=never"

# Apptainer has no build cache, so the sandbox is reused until its sources change.
sources=$(podman image inspect --format '{{.RootFS.Layers}}' $image && cat Singularity.def)
if [ "$sources" != "$(cat "$stage/sources" 2>/dev/null)" ]; then
    rm -rf "$stage/user" "$stage/sources"
    install -d -o nobody "$stage/user"
    git ls-files -coz --exclude-standard | tar -c --null --ignore-failed-read -T - |
        tar -x -C "$stage/user"
    as_nobody="setpriv --reuid nobody --regid nogroup --clear-groups env -i PATH=$PATH"
    make -C "$stage/user" sif "${make_args[@]}" SIF=sandbox BASE_IMAGE="$stage/base.tar" \
        SINGULARITY="$as_nobody HOME=$stage/user APPTAINER_TMPDIR=$stage/user $apptainer" \
        BUILD_FLAGS="--sandbox --disable-cache --build-arg BOOTSTRAP=docker-archive"
    echo "$sources" >"$stage/sources"
fi

"$@" --engine podman --image $image --singularity "$apptainer" --sif "$stage/user/sandbox"
