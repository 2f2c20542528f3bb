# Syft's settings for the image's bill of materials.
check-for-app-update: false # the check calls Syft's makers
# Packages only, and not each of their files.
file:
  metadata:
    selection: none
relationships:
  package-file-ownership: false
