"""One file a subject: each declares its metrics and reads them."""

from exporter.families import (
    bandwidth,
    clients,
    device,
    each_engine,
    ecc,
    engines,
    errors,
    eu,
    fabric,
    fans,
    frequency,
    health,
    memory,
    pcie,
    performance,
    power,
    stalls,
    temperature,
    throttle,
)

# In reading order: engines may fall back on clients, and health looks at how the others went.
FAMILIES = {
    module.FAMILY.name: module.FAMILY
    for module in (
        device,
        power,
        temperature,
        frequency,
        throttle,
        clients,
        engines,
        each_engine,
        memory,
        bandwidth,
        errors,
        pcie,
        fabric,
        fans,
        performance,
        ecc,
        eu,
        stalls,
        health,
    )
}
