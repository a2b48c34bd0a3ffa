#!/bin/bash
# Packs the release build as a tarball and a .deb, in target/dist.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

binary=target/release/cuspy
version=$($binary --version | cut -d ' ' -f 2)
out=$PWD/target/dist
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# libelf is under the LGPL: a binary that held a copy would have to come with the means to relink it.
readelf --dynamic $binary | grep -F '[libelf.so' >/dev/null || {
    echo "dist.sh: $binary does not load libelf as a shared library, and must not be distributed like this" >&2
    exit 1
}

# The licence of every crate in the binary, and of the C libraries that they carry.
notices() {
    local linked name licence folder authors file
    linked=$(cargo tree --locked --package cuspy --edges normal,no-proc-macro --prefix none | cut -d ' ' -f 1,2)
    echo "cuspy contains the software below. Where a licence gives a choice, it is used under the permissive one."
    cargo metadata --locked --format-version 1 --filter-platform "$(rustc --print host-tuple)" |
        jq -r '.packages[] | select(.source) |
            ["\(.name) v\(.version)", .license // "see below", .manifest_path, (.authors | join(", "))] | @tsv' |
        while IFS=$'\t' read -r name licence folder authors; do
            grep -qxF "$name" <<<"$linked" || continue
            printf '\n======== %s: %s\n%s\n' "$name" "$licence" "$authors"
            folder=${folder%/*}
            find "$folder" -maxdepth 2 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) \
                ! -path '*/elfutils/*' ! -path '*/zlib/*' ! -name '*.rs' | sort |
                while read -r file; do
                    printf '\n---- %s\n\n' "${file#"$folder"/}"
                    cat "$file"
                done
        done
}

# Fills a prefix, such as /usr.
stage() {
    local share=$1/share doc=$1/share/doc/cuspy
    install -D --strip $binary "$1/bin/cuspy"
    install -D -m 644 -t "$1/lib/systemd/system" deploy/cuspy-watch.service
    install -D -m 644 -t "$doc" README.md LICENSE-*
    install -D -m 644 -t "$doc/docs" docs/*.*
    install -D -m 644 -t "$doc/docs/dev" docs/dev/*
    install -D -m 644 -t "$doc/deploy" deploy/*
    notices >"$doc/THIRD-PARTY"
    mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
    $binary man -o "$share/man/man1"
    chmod 644 "$share"/man/man1/*
    gzip -9 --no-name "$share"/man/man1/*
    $binary completions bash >"$share/bash-completion/completions/cuspy"
    $binary completions zsh >"$share/zsh/vendor-completions/_cuspy"
    $binary completions fish >"$share/fish/vendor_completions.d/cuspy.fish"
}

# deb PREFIX
deb() {
    local root=$work/debian/cuspy depends
    mkdir -p "$root/DEBIAN"
    cp -a "$1" "$root/usr"
    cat LICENSE-MIT >"$root/usr/share/doc/cuspy/copyright"
    # dpkg-shlibdeps wants to be in a source package.
    touch "$work/debian/control"
    depends=$(cd "$work" && dpkg-shlibdeps -O "$root/usr/bin/cuspy")
    cat >"$root/DEBIAN/control" <<CONTROL
Package: cuspy
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEB_MAINTAINER:-The cuspy project}
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Depends: ${depends#*=}
Section: devel
Priority: optional
Description: CUDA call tracer that says where a process blocks, and why
 cuspy attaches to a running GPU job by eBPF or ptrace, and names the stuck
 thread, its call and what it waits for. It needs no CUDA toolkit.
CONTROL
    dpkg-deb --root-owner-group -Zxz --build "$root" "$out" >/dev/null
}

name=cuspy-$version-$(uname -m)-linux
rm -rf "$out"
mkdir -p "$out"
stage "$work/$name"
tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -czf "$out/$name.tar.gz" "$name"
if command -v dpkg-deb >/dev/null; then
    deb "$work/$name"
else
    echo "dist.sh: there is no dpkg-deb, so no .deb was made" >&2
fi
cd "$out"
sha256sum cuspy* | tee SHA256SUMS
