"""Keeps a worker serving, and decides which GPUs it reads in each sample."""
