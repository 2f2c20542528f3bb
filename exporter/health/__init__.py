"""One verdict a GPU, and its reports to Kubernetes."""
