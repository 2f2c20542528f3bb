# Syft's settings for the image's bill of materials.
check-for-app-update: false # the check calls Syft's makers
# Packages only: a list of their files would make the signed document several times as large.
file:
  metadata:
    selection: none
relationships:
  package-file-ownership: false
