from charts.other_names import dcgm, xpum

for module in (dcgm, xpum):
    module.FILE.write_text(module.generated())
