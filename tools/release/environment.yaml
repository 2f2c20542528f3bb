# The programs that `make release` runs, besides git and Docker or buildah, at the versions that the tests run.
name: sysman-release
channels: [conda-forge]
dependencies:
  - cosign=3.0.4
  - crane=0.21.6
  - kubernetes-helm=4.2.0
  - syft=1.44.0
