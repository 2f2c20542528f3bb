"""The first step of a sample: what the worker, the kernel's log, the kubelet and the store have to say."""
