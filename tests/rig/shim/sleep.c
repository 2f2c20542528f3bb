/* Runtime power management. A card that is idle sleeps, unless something has lately woken it or holds it awake. */

static struct wakefulness { uint64_t since, until, before; } *W; /* in ns: the present spell, and the earlier ones */

/* What makes the kernel resume a card. The list is xe's, and i915's where its names differ. */
static const char *const WAKING[] = {
    "*/freq0/act_freq", "*/freq0/cur_freq", "*/freq0/m??_freq", "*/freq0/rp[ae]_freq", "*/freq0/throttle/*", "*/gtidle/*",
    "*/throttle_reason_*", "*/rc6_residency_ms", "*/hwmon/*_input", "*/hwmon/*/power?_[mcr]*", "*/hwmon/*/temp*_[mce]*",
    "*/current_link_*", "*/max_link_width", "*/config"};

static int is_idle(int card) { return card >= 0 && T->idle >> card & 1; }

static struct wakefulness *wakefulness(int card) {
    if (!W) {
        long fd = RAW(SYS_open, STATE "/wakefulness", O_RDWR | O_CLOEXEC, 0);
        W = PTR(raw(SYS_mmap, 0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
        RAW(SYS_close, fd, 0, 0);
    }
    return &W[card];
}

/* Each open engine event holds a shared lock on this file, which the real kernel drops when its process ends. */
static long open_counter_file(int card, int flags) {
    char path[64];
    snprintf(path, sizeof path, STATE "/counters/%d", card);
    return RAW(SYS_open, path, O_RDONLY | flags, 0);
}

static void stay_awake(int card) {
    struct wakefulness *w = wakefulness(card);
    uint64_t t = now();
    if (t > w->until) w->before += w->until - w->since, w->since = t;
    w->until = t + param(card, "autosuspend_ms") * 1000000;
}

static int is_asleep(int card) {
    if (!is_idle(card) || !param(card, "may_suspend")) return 0;
    long fd = open_counter_file(card, O_CLOEXEC);
    if (param(card, "xe") && RAW(SYS_flock, fd, LOCK_EX | LOCK_NB, 0)) stay_awake(card);
    RAW(SYS_close, fd, 0, 0);
    return now() > wakefulness(card)->until;
}

static void wake(int card, const char *what) {
    if (!is_idle(card)) return;
    if (T->trace) dprintf(2, "rig: %s card%d %s at %.3f\n", is_asleep(card) ? "wake" : "touch", card, what, now() / 1e9);
    stay_awake(card);
}

/* For a read of a sysfs file: an errno, or 0 and perhaps the file's text in `text`. */
static int read_while_idle(int fd, char *text, size_t size) {
    char path[512];
    if (!T->idle || !path_of(fd, path, sizeof path)) return 0;
    int card = card_of_path(path);
    if (!is_idle(card)) return 0;
    if (!fnmatch("*/power/runtime_status", path, 0)) snprintf(text, size, is_asleep(card) ? "suspended\n" : "active\n");
    if (!fnmatch("*/power/runtime_active_time", path, 0)) {
        struct wakefulness *w = wakefulness(card);
        uint64_t t = now();
        snprintf(text, size, "%lu\n", (w->before + (t < w->until ? t : w->until) - w->since) / 1000000);
    }
    if (!fnmatch("*/telem", path, 0) && param(card, "xe") && is_asleep(card)) return ENODATA;
    for (size_t i = 0; i < sizeof WAKING / sizeof *WAKING; i++)
        if (!fnmatch(WAKING[i], path, 0)) return wake(card, path), 0;
    return 0;
}
