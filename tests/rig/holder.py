"""The processes of one client, inside a run: holder.py NODE ID CGROUP UID DESCRIPTORS...

Each prints its PID once it holds the node, and lives until its input ends. See shim/procfs.c.
"""

import os
import sys

node, client_id, cgroup, user, *descriptors = sys.argv[1:]
os.setsid()
with open(f"/dev/rig/cgroups/{os.getpid()}", "w") as file:
    print(f"0::{cgroup}", file=file)
os.setgroups([])
os.setgid(int(user))
os.setuid(int(user))
held = os.open(node, os.O_RDWR)
os.lseek(held, int(client_id), os.SEEK_SET)
while len(descriptors) > 1 and not os.fork():
    del descriptors[0]
for _ in range(int(descriptors[0])):
    os.set_inheritable(os.dup(held), True)
os.execv("/bin/sh", ["sh", "-c", "echo $$; read line"])  # after setuid, only an exec lets the same user look into it
