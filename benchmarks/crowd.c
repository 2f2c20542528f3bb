/* crowd PROCESSES DESCRIPTORS: idle processes that share one address space, so that thousands fit in memory.
 * Prints a line when they are all there. Run it in a PID namespace of its own, which takes them along when it ends. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { STACK = 8192 };

static int idle(void *unused) {
    (void)unused;
    for (;;) pause();
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    for (int open_now = 3; open_now < atoi(argv[2]); open_now++) open("/dev/null", O_RDONLY);
    for (int made = 0; made < atoi(argv[1]); made++)
        if (clone(idle, (char *)malloc(STACK) + STACK, CLONE_VM | SIGCHLD, NULL) < 0) return perror("clone"), 1;
    puts("ready");
    fflush(stdout);
    return getchar() != EOF;
}
