"""The worker process, which calls the driver and reads the kernel, and the protocol by which it is asked."""
