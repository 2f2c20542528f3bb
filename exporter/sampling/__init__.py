"""The main process's side of sampling: the schedule, the worker's supervision, and the making of snapshots."""
