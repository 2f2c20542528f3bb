/* The fake kernel under Intel's user-space GPU driver.
 *
 * Preloaded into every process of a rig run. It answers the DRM ioctls of xe and i915 and
 * perf_event_open, and makes the plain files mounted on /sys behave like sysfs attributes.
 * All numbers come from one shared table, /dev/rig/table, which table.py writes.
 * The parts are compiled as one unit, so that the library exports only the calls that it replaces.
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/capability.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include <drm/i915_drm.h>
#include <drm/xe_drm.h>

#define STATE "/dev/rig"
#define NODE_SIZE 0xD1200 /* a device node is an empty sparse file of NODE_SIZE + minor bytes */
#define PMU_TYPE0 9000    /* perf event type of card 0 */
#define MAX_FD 65536
#define MAX_GROUP 256
#define NEXT(fn) ({ static __typeof__(&fn) p; if (!p) p = dlsym(RTLD_NEXT, #fn); p; })
#define PTR(x) ((void *)(uintptr_t)(x))

#include "table.c"
#include "sleep.c"
#include "nodes.c"
#include "procfs.c"
#include "sysfs.c"
#include "perf.c"
#include "io.c"
#include "drm.c"
#include "xe.c"
#include "i915.c"
#include "ioctl.c"
