"""Clients of the kubelet and the API server, and what they tell of this node's pods."""
