"""A made-up node behind the same edges as a real one: the loader's functions, sysfs, procfs and the kubelet."""
