/* The ioctl call on a device node. */

static long drm_ioctl(int card, unsigned nr, void *arg) {
    int xe = param(card, "xe") != 0;
    char what[32];
    if (xe && nr == DRM_COMMAND_BASE + DRM_XE_DEVICE_QUERY)
        snprintf(what, sizeof what, "query%u", ((struct drm_xe_device_query *)arg)->query);
    else
        snprintf(what, sizeof what, "0x%02x", nr);
    int err = fault("ioctl", card, what);
    if (err) return -err;
    if (xe && param(card, "wedged")) return -ECANCELED;
    wake(card, what);
    if (nr == _IOC_NR(DRM_IOCTL_VERSION)) {
        struct drm_version *v = arg;
        const char *name = xe ? "xe" : "i915";
        if (v->name) memcpy(v->name, name, v->name_len < strlen(name) ? v->name_len : strlen(name));
        v->version_major = 1, v->name_len = strlen(name), v->date_len = v->desc_len = 0;
        return 0;
    }
    if (nr == _IOC_NR(DRM_IOCTL_GEM_CLOSE)) return 0;
    if (nr < DRM_COMMAND_BASE) return -EINVAL;
    return (xe ? xe_ioctl : i915_ioctl)(card, nr - DRM_COMMAND_BASE, arg);
}

int ioctl(int fd, unsigned long request, ...) {
    struct stat st;
    va_list ap;
    va_start(ap, request);
    void *arg = va_arg(ap, void *);
    va_end(ap);
    if (_IOC_TYPE(request) == DRM_IOCTL_BASE && !RAW(SYS_fstat, fd, &st, 0) && node_minor(&st) >= 0)
        return done(st.st_nlink ? drm_ioctl(node_minor(&st) % 128, _IOC_NR(request), arg) : -ENODEV);
    return done(RAW(SYS_ioctl, fd, request, arg));
}
