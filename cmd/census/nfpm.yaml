# The Debian package that `make dist` builds from dist/stage.
name: census
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: science
maintainer: The census authors
license: Apache-2.0
description: |
  Measure whether a language model checkpoint is as good as the one you trust
  census runs perplexity, KL and retrieval stages in a pinned inference image
  under podman, and keeps the evidence as JSON.
depends: [libc6]
recommends: [podman, crun, uidmap, ca-certificates]
contents:
  - {src: dist/stage/census, dst: /usr/bin/census}
  - {src: dist/stage/man/*, dst: /usr/share/man/man1/}
  - {src: dist/stage/completions/census.bash, dst: /usr/share/bash-completion/completions/census}
  - {src: dist/stage/completions/census.zsh, dst: /usr/share/zsh/vendor-completions/_census}
  - {src: dist/stage/completions/census.fish, dst: /usr/share/fish/vendor_completions.d/census.fish}
  - {src: dist/stage/README.md, dst: /usr/share/doc/census/README.md}
  - {src: dist/stage/docs, dst: /usr/share/doc/census/docs, type: tree}
  - {src: dist/stage/LICENSE, dst: /usr/share/doc/census/copyright}
