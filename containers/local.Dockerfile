# `make image LOCAL=DIR` builds an image from DIR, because any builder can copy from an image.
FROM scratch
COPY . /
