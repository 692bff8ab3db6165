# The build arguments are described in docs/containers.md. Nothing here needs BuildKit.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm
ARG LOCAL_IMAGE=none
ARG ATLASES="CC200 AAL HarvardOxford Schaefer200"

# Local files that replace downloads. The default stage copies LICENSE, as it cannot be empty.
FROM scratch AS none
COPY LICENSE /
FROM ${LOCAL_IMAGE} AS local

FROM ${BASE_IMAGE} AS build
COPY --from=local / /mnt/
WORKDIR /src

# The dependencies are a separate layer, which stays cached when only the code changes.
ARG TORCH=cu126
COPY setup.cfg constraints.txt containers/install.sh ./
RUN sh install.sh dependencies

ARG ATLASES
COPY pyproject.toml README.md LICENSE ./
COPY asd_bidsapp asd_bidsapp
RUN sh install.sh app

# The final image contains only the installation, without the sources and the local files.
FROM ${BASE_IMAGE}
COPY --from=build /opt/asd-bidsapp /opt/asd-bidsapp

ARG ATLASES
ARG NAME=asd-bidsapp
ARG VERSION=0.2.0
ARG REVISION=unknown
ENV PATH=/opt/asd-bidsapp/bin:$PATH \
    ASD_BIDSAPP_ATLAS_DIR=/opt/asd-bidsapp/atlases \
    ASD_BIDSAPP_IMAGE=$NAME:$VERSION
LABEL org.opencontainers.image.title="asd-bidsapp" \
    org.opencontainers.image.description="Classifies autism against controls from resting-state fMRI. A research tool: it does not diagnose." \
    org.opencontainers.image.version="$VERSION" \
    org.opencontainers.image.revision="$REVISION" \
    org.opencontainers.image.licenses="Apache-2.0 AND LicenseRef-atlases" \
    asd-bidsapp.atlases="$ATLASES" \
    asd-bidsapp.atlas-licences="Where installed, CC200: CC BY-NC-SA; AAL: GPL; HarvardOxford: FSL's licence; Schaefer200: MIT. See /opt/asd-bidsapp/atlases/LICENCES.txt."

ENTRYPOINT ["asd-bidsapp"]
