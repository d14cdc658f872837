# From the top of the repository: docker build -f docker/Dockerfile -t allocd .
ARG GO_IMAGE=golang:1.26.8

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# A new volume takes its owner from the image's directory, so the image has one for each mount point.
# The programs keep their symbols, since "allocd run" reads its own.
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-w -o /out/ ./cmd/allocd ./examples/skewedload \
 && mkdir -p /empty/mnt/disk1 /empty/mnt/disk2 /empty/mnt/disk3 /empty/mnt/disk4 /empty/var/lib/allocd /empty/run/allocd /empty/checkpoints

FROM scratch AS base
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /empty/ /
USER 65532:65532

FROM base AS skewedload
COPY --from=build /out/skewedload /usr/local/bin/
ENTRYPOINT ["skewedload"]

FROM base AS allocd
COPY --from=build /out/allocd /usr/local/bin/
ENV ALLOCD_DATA_DIR=/var/lib/allocd
EXPOSE 7420
ENTRYPOINT ["allocd"]
CMD ["serve"]
