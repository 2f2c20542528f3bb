"""Serves the GPUs' health to Intel's device plugin and DRA driver, in the place of xpumd."""
