"""`make release`: pushes a signed image and chart, and builds the wheel. docs/releasing.md is its guide."""
